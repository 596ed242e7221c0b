"""Withholds from a restore each object that would make the API server call a backend that cannot answer.

Such a webhook refuses every request that it covers, in the whole cluster. Such an APIService breaks discovery and keeps
namespaces from terminating, and such a conversion webhook stalls the garbage collector.
"""

from guardian.detect.needs import matches_a_template
from guardian.model import ids
from guardian.model.fields import Json, mapping, mappings, text
from guardian.model.ids import ObjectId
from guardian.model.snapshot import LiveObject
from guardian.model.text import some
from guardian.repair.dependencies import pod_templates
from guardian.repair.inventory import Inventory, Origin

# With one of these annotations, a controller fills in the CA bundle.
_INJECTED = (
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
)
_NO_BUNDLE = ("", "Cg==")  # Many charts use an encoded newline as a placeholder.


def withhold_broken_callers(inventory: Inventory) -> None:
    for obj, (body, origin) in list(inventory.missing.items()):
        clients = _client_configs(obj, body)
        if any(_lacks_bundle(inventory, obj, body, client) for client in clients):
            how = inventory.remedies.for_bundle(obj, in_manifest=origin is Origin.MANIFEST)
            inventory.leave_out(
                obj, f"the record lacks its CA bundle, so the requests that it covers would fail; {how}"
            )
        elif stalled := [workload for client in clients for workload in _stalled_backends(inventory, client)]:
            why = f"its backend {some(dict.fromkeys(stalled))} cannot start, so the requests that it covers would fail"
            inventory.leave_out(obj, f"{why}; repair again once those pods have what they need")


def _client_configs(obj: ObjectId, body: Json) -> list[Json]:
    """Returns how the API server reaches each backend that it cannot do without."""
    spec = mapping(body, "spec")
    if obj.type in ids.WEBHOOK_CONFIGURATIONS:
        webhooks = mappings(body, "webhooks")
        return [mapping(each, "clientConfig") for each in webhooks if each.get("failurePolicy") != "Ignore"]
    if obj.type == ids.API_SERVICE:
        return [spec]
    # With one version, nothing is ever converted.
    if obj.type == ids.CRD and text(spec, "conversion", "strategy") == "Webhook" and mappings(spec, "versions")[1:]:
        return [mapping(spec, "conversion", "webhook", "clientConfig")]
    return []


def _lacks_bundle(inventory: Inventory, obj: ObjectId, body: Json, client: Json) -> bool:
    if text(client, "caBundle") not in _NO_BUNDLE or client.get("insecureSkipTLSVerify") is True:
        return False
    if any(text(body, "metadata", "annotations", key) not in ("", "false") for key in _INJECTED):
        return False
    # A backend that is called by URL may have a public certificate, unless it was seen with a bundle.
    return bool(mapping(client, "service")) or obj in inventory.context.memory.dependencies.wired


def _stalled_backends(inventory: Inventory, client: Json) -> list[ObjectId]:
    """Returns the workloads behind the client's Service, if none of them has a ready pod or can start one."""
    service = ObjectId(*ids.SERVICE, text(client, "service", "namespace"), text(client, "service", "name"))
    if not (selector := mapping(inventory.manifest.get(service), "spec", "selector")):
        return []
    backends = [obj for obj, each in pod_templates(inventory) if matches_a_template(service, selector, {obj: each})]
    return backends if all(obj in inventory.stalled and not _is_up(inventory, obj) for obj in backends) else []


def _is_up(inventory: Inventory, workload: ObjectId) -> bool:
    live = inventory.context.view.lookup(workload)
    is_there = workload not in inventory.missing and workload not in inventory.left
    return is_there and isinstance(live, LiveObject) and live.health is not None and not live.health.down
