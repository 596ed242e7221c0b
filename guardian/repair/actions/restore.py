"""Creates the missing objects of the last deployed revision again, with what they need.

The record is written last, so that Helm never shows a release as deployed too early, and so that an interrupted restore
can be planned again from what is still missing.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from guardian.checks.backends.check import WIRED
from guardian.checks.dependencies.needs import DEPENDENCY_MISSING, SEEN_DEPENDENCIES, matches_a_template
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.finding import BROKEN_REFERENCE
from guardian.core.ids import Kind, ObjectId, defined_kind, group_of
from guardian.core.record import LEAVING
from guardian.core.repair import Intent
from guardian.core.text import counted, some
from guardian.core.view import Need, PodTemplate, ReleaseView, is_gone
from guardian.health.specs import TEMPLATE_PATHS, pod_template
from guardian.helm.document import BadManifest
from guardian.helm.effects import Manifest, Operation
from guardian.helm.manifest import declared_objects
from guardian.helm.objects import as_helm_sends, crd_files, install_rank, manifest_objects
from guardian.kube.api import CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS, Resource
from guardian.kube.errors import Forbidden
from guardian.repair.actions.create import Creator, create_declared, create_undeclared, lost_namespaces
from guardian.repair.actions.inventory import CLAIMS, Inventory, Origin, choose_source
from guardian.repair.plan import Plan, Progress, RepairContext, Step


def take_inventory(context: RepairContext) -> Inventory:
    """Returns what a restore would create, and what it would leave out."""
    inventory = Inventory(context, choose_source(context))
    add_chart_crds(inventory)
    add_dependencies(inventory)
    withhold_broken_callers(inventory)
    inventory.withhold_unusable()
    return inventory


def plan(context: RepairContext) -> Plan:
    inventory = take_inventory(context)
    source, view = inventory.source, context.view
    creator = Creator(context, server_side=text(source.release, "apply_method") == "ssa")
    missing = sorted(inventory.missing, key=_order)
    terminating = [obj for obj in missing if obj in inventory.terminating]
    namespaces = lost_namespaces(
        context, {view.release.namespace, *(obj.namespace for obj in missing)} - {""}, terminating
    )
    steps = [create_undeclared(context, creator, each) for each in namespaces if each not in inventory.missing]
    for obj in missing:
        body, origin = inventory.missing[obj]
        if origin is Origin.MANIFEST:
            body = as_helm_sends(body, obj.namespace, view.release.name, inventory.target)
        if obj.type == ids.NAMESPACE:
            steps.append(create_declared(context, creator, obj, body))
        else:
            create = partial(creator.create, obj, body, as_helm=origin is not Origin.BACKUP)
            steps.append(Step(f"Create {obj}{origin.value}", create))
    back = [*([counted(len(missing), "object")] if missing else []), *(["its record"] if source.record_steps else [])]
    lost_instances = [
        f"the instances of {obj} that the manifest does not list: they were deleted with it, and are lost"
        for obj in missing
        if obj.type == ids.CRD
    ]
    # A StatefulSet adopts the pods that are left of it, and may scale them down.
    stateful_sets = {obj: inventory.missing[obj].body for obj in missing if obj.type == ids.STATEFUL_SET}
    is_partial = bool(inventory.left.keys() - inventory.unneeded)
    summary = f"Revision {source.revision} is restored{' in part' if is_partial else ''}"
    return Plan(
        (*steps, *source.record_steps),
        summary + (f": {' and '.join(back)} came back." if back else "."),
        touches=tuple(dict.fromkeys([*namespaces, *missing])),
        left=(*(f"{obj}: {why}" for obj, why in inventory.left.items()), *lost_instances),
        waits_for=tuple(terminating),
        verify=creator.verify,
        remedies=tuple(inventory.remedies.passages()),
        needs_permits=tuple(inventory.needs_permits),
        links=inventory.links(),
        is_partial=is_partial,
        needs_volumes=tuple(inventory.needs_volumes),
        effects=context.effects(Operation.UPGRADE, Manifest(), Manifest(stateful_sets)),
        source=source.release,
    )


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    """A restore is never DONE: a new plan finds what is still missing, even if that is nothing."""
    same_record = (view.records[-1].uid if view.records else "") == intent.record_uid
    restored = view.status == "deployed" and view.body is not None and view.body.restored
    uninstalled_since = intent.request.only is not None and view.status in LEAVING
    return Progress.UNFINISHED if (same_record or restored) and not uninstalled_since else Progress.OVERTAKEN


def _order(obj: ObjectId) -> tuple[bool, int]:
    """This is Helm's order, but webhooks come last: until their pods are ready, they could refuse the other objects."""
    return obj.type in ids.WEBHOOK_CONFIGURATIONS, install_rank(obj.kind)


_PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", ids.PRIORITY_CLASS.kind, "priorityclasses", namespaced=False)
RESOURCES = {each.kind: each for each in (SECRETS, CONFIG_MAPS, SERVICE_ACCOUNTS, CLAIMS, _PRIORITY_CLASSES)}
# The kinds from which a controller makes a Secret, and the paths of that Secret's name. The first that is set counts.
_SECRET_SOURCES: dict[Kind, list[tuple[str, ...]]] = {
    Kind("cert-manager.io", "Certificate"): [("spec", "secretName")],
    Kind("external-secrets.io", "ExternalSecret"): [("spec", "target", "name"), ("metadata", "name")],
    Kind("bitnami.com", "SealedSecret"): [("metadata", "name")],
    ids.SERVICE: [("metadata", "annotations", "service.beta.openshift.io/serving-cert-secret-name")],
}
_CRDS = Resource("apiextensions.k8s.io/v1", ids.CRD.kind, "customresourcedefinitions", namespaced=False)
# With one of these annotations, a controller fills in the CA bundle.
_INJECTED = (
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
)
_NO_BUNDLE = ("", "Cg==")  # Many charts use an encoded newline as a placeholder.


def add_dependencies(inventory: Inventory) -> None:
    context, templates = inventory.context, dict(pod_templates(inventory))
    note = context.memory.backup
    gone = _gone(inventory, templates)
    backup = context.backup() if gone and note and note.dependencies else None
    copies = {copy.id: copy.body for copy in backup.dependencies} if backup else {}
    sources = _secret_sources(inventory)
    for obj, users in gone.items():
        needed = f"the pods of {some(users)} need it"
        if obj in copies:
            inventory.add(obj, copies[obj], Origin.BACKUP)
        elif obj in sources:
            inventory.leave_out(obj, f"{needed}, and a controller must make it again from {sources[obj]}", needed=False)
        elif obj.type == ids.CLAIM:
            inventory.leave_out(obj, f"{needed}, and no backup holds a claim; create it again with its data")
        elif obj.type == ids.PRIORITY_CLASS:
            inventory.leave_out(obj, f"{needed}, and no backup holds a PriorityClass; create it again")
        else:
            maker = inventory.remedies.for_dependency(obj)
            inventory.leave_out(obj, f"{needed}, and neither the manifest nor a backup has it; {maker}")
    blocking = inventory.left.keys() - sources.keys()
    inventory.stalled.update(user for user, each in templates.items() if blocking & {user, *each.required})
    _name_the_rest(inventory)


def pod_templates(inventory: Inventory) -> Iterator[tuple[ObjectId, PodTemplate]]:
    for obj, body in inventory.manifest.items():
        if obj.type in TEMPLATE_PATHS and (template := pod_template(obj.type, body, obj.namespace)):
            yield obj, template


def _gone(inventory: Inventory, templates: dict[ObjectId, PodTemplate]) -> dict[ObjectId, list[ObjectId]]:
    """Returns each missing dependency with its users: those that are to be created, and those that were seen."""
    memory = inventory.context.memory
    users: dict[ObjectId, list[ObjectId]] = defaultdict(list)
    for user in sorted(templates.keys() & inventory.missing.keys()):
        for obj in templates[user].required:
            users[obj].append(user)
    for seen in SEEN_DEPENDENCIES.of(memory):
        wanted = seen.user in inventory.missing or inventory.is_asked_for(seen.id)
        if seen.need is Need.REFERENCED and seen.user and wanted and seen.id not in users:
            users[seen.id].append(seen.user)
    # Accepting a removal clears what was seen, and the backup still holds the pull secrets.
    for copied in memory.backup.dependencies if memory.backup and inventory.source.record_steps else ():
        for user in (user for user, template in templates.items() if copied.id in template.pull_secrets):
            users.setdefault(copied.id, [user])
    gone = {}
    for obj in sorted(users.keys() - inventory.manifest.keys()):
        with suppress(Forbidden):  # An object that may not be read is not known to be gone.
            if inventory.lacks(RESOURCES[obj.kind], obj):
                gone[obj] = users[obj]
    return gone


def _secret_sources(inventory: Inventory) -> dict[ObjectId, ObjectId]:
    def secret(obj: ObjectId, body: Json) -> ObjectId:
        names = (text(body, *path) for path in _SECRET_SOURCES[obj.type])
        return ObjectId("", SECRETS.kind, obj.namespace, next(filter(None, names), ""))

    serves = inventory.context.discovery.serves
    return {
        secret(obj, body): obj
        for obj, body in inventory.manifest.items()
        if obj.type in _SECRET_SOURCES and serves(text(body, "apiVersion"), obj.kind)
    }


def _name_the_rest(inventory: Inventory) -> None:
    """Names the workloads that operators had made, and any other dependency that has a finding."""
    memory, view = inventory.context.memory, inventory.context.view
    for seen in SEEN_DEPENDENCIES.of(memory):
        lost = seen.user in inventory.missing or is_gone(view.lookup(seen.id))
        if seen.need is Need.OPERATOR_MADE and lost and inventory.is_asked_for(seen.id):
            why = f"the operator of {seen.user} must make it again, so check that it is running"
            inventory.leave_out(seen.id, why, needed=seen.user not in inventory.missing)
    for finding in memory.all_findings:
        obj = finding.object if finding.check is DEPENDENCY_MISSING and finding.cause != BROKEN_REFERENCE else None
        if obj and obj not in inventory.missing and inventory.is_asked_for(obj):
            inventory.left.setdefault(obj, "the record has no copy of it that can be used; create it again yourself")


def add_chart_crds(inventory: Inventory) -> None:
    """A record has no mark of --skip-crds. So a CRD comes back only if it was seen, or if a missing object needs it."""
    dependencies = SEEN_DEPENDENCIES.of(inventory.context.memory)
    seen = {each.id for each in dependencies if each.need is Need.CRD and inventory.is_asked_for(each.id)}
    needed = {obj.type for obj in inventory.missing if obj.type.custom}
    groups = {kind.group for kind in needed}
    for obj, body in inventory.manifest.items():  # A rule for ApiRemoved names only an instance of such a CRD.
        asked = inventory.is_asked_for(obj)
        if obj.type == ids.CRD and not asked and defined_kind(body) in needed and inventory.lacks(_CRDS, obj):
            inventory.add(obj, body, Origin.MANIFEST)
    for file in crd_files(mappings(inventory.source.release, "chart", "files")) if seen or needed else ():
        with suppress(BadManifest, Forbidden):  # A CRD that may not be read is not known to be gone.
            listed = [ObjectId(*ids.CRD, "", each.name) for each in declared_objects(file) if each.kind == _CRDS.kind]
            wanted = [crd for crd in listed if crd in seen or crd.name.partition(".")[2] in groups]
            gone = {crd for crd in wanted if crd not in inventory.manifest and inventory.lacks(_CRDS, crd)}
            for declared, body in manifest_objects(file) if gone else ():  # Parsing a whole CRD is slow.
                crd = ObjectId(group_of(declared.api_version), declared.kind, "", declared.name)
                if crd in gone and (crd in seen or defined_kind(body) in needed):
                    inventory.add(crd, body, Origin.CRDS)


def withhold_broken_callers(inventory: Inventory) -> None:
    """Leaves out the webhooks that could not be called.

    Such a webhook refuses every request that it covers, in the whole cluster. Such an APIService breaks discovery and
    keeps namespaces from terminating, and such a conversion webhook stalls the garbage collector.
    """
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
    return bool(mapping(client, "service")) or obj in WIRED.of(inventory.context.memory)


def _stalled_backends(inventory: Inventory, client: Json) -> list[ObjectId]:
    """Returns the workloads behind the client's Service, if none of them has a ready pod or can start one."""
    service = ObjectId(*ids.SERVICE, text(client, "service", "namespace"), text(client, "service", "name"))
    if not (selector := mapping(inventory.manifest.get(service), "spec", "selector")):
        return []
    backends = [obj for obj, each in pod_templates(inventory) if matches_a_template(service, selector, {obj: each})]
    return backends if all(obj in inventory.stalled and not _is_up(inventory, obj) for obj in backends) else []


def _is_up(inventory: Inventory, workload: ObjectId) -> bool:
    health = inventory.context.view.health(workload)
    is_there = workload not in inventory.missing and workload not in inventory.left
    return is_there and health is not None and not health.down
