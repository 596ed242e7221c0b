"""Decides whether `refuse` or `deployers` forbids an upgrade or a rollback.

Helm creates the pending record before it touches any object, so denying that one request leaves the release as it was.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardian.admission.protection import DeployedRelease
from guardian.admission.request import AdmissionRequest
from guardian.collect.reader import Reader
from guardian.detect.upgrades import listed_ids, replaced_workloads
from guardian.kube.api import NAMESPACES, Resource, named
from guardian.model import ids
from guardian.model.actions import Action
from guardian.model.ids import ObjectId, group_of, survives_rollback
from guardian.model.memory import Memory
from guardian.model.record import Body
from guardian.model.repair import ABANDONED
from guardian.model.snapshot import Unseen
from guardian.model.text import some
from guardian.rules.keys import fits
from guardian.rules.schema import ProtectEntry

_HOLD_DATA = {
    ids.CLAIM: Resource("v1", ids.CLAIM.kind, "persistentvolumeclaims"),
    ids.VOLUME: Resource("v1", ids.VOLUME.kind, "persistentvolumes", namespaced=False),
    ids.CRD: Resource("apiextensions.k8s.io/v1", ids.CRD.kind, "customresourcedefinitions", namespaced=False),
    ids.NAMESPACE: NAMESPACES,
}


def may_refuse(request: AdmissionRequest, entries: Sequence[ProtectEntry]) -> bool:
    """Whether these entries could forbid the request. This reads nothing from the cluster."""
    status = request.record.status if request.record else ""
    if status == "pending-upgrade" and any(entry.refuse for entry in entries):
        return True
    return status in ("pending-upgrade", "pending-rollback") and not _is_deployer(request, entries)


def why_refused(
    request: AdmissionRequest, entries: Sequence[ProtectEntry], deployed: DeployedRelease, reader: Reader, now: float
) -> str | None:
    """Returns the reason to deny a request for which `may_refuse` holds, or None. Any doubt allows the request."""
    assert request.read_body
    memory = deployed.memory
    if not _is_deployer(request, entries):
        if _is_own_rollback(request, memory, now):
            return None
        return f"{request.actor.user} is not one of the release's deployers"
    body, refused = request.read_body(), {word for entry in entries for word in entry.refuse or ()}
    if body.problem:
        return None
    body = replace(body, namespace=body.namespace or memory.release.namespace)
    # The daemon may not have judged the deployed revision yet, so the records that were just read count.
    if "replace" in refused and (workloads := replaced_workloads(deployed.as_remembered(), body)):
        old = deployed.last_deployed_body.chart
        return f"it would replace the chart {old} with {body.chart}, and delete {some(workloads)}"
    if "data-loss" in refused and (lost := list(_deleted_data(deployed, body, reader))):
        return f"it would delete {some(lost)}, and the data there"
    return None


def _is_deployer(request: AdmissionRequest, entries: Sequence[ProtectEntry]) -> bool:
    return all(fits(entry.deployers, request.actor.user) for entry in entries if entry.deployers)


def _is_own_rollback(request: AdmissionRequest, memory: Memory, now: float) -> bool:
    """Whether a repair has announced this rollback. The gate saves its intent before it runs Helm."""
    assert request.record and request.read_body
    intent = memory.repairs.intent
    if intent is None or intent.request.action is not Action.ROLLBACK or now - intent.began >= ABANDONED:
        return False
    return request.record.status == "pending-rollback" and request.read_body().rollback_to in (None, intent.revision)


def _deleted_data(deployed: DeployedRelease, body: Body, reader: Reader) -> Iterator[ObjectId]:
    """Yields the objects that hold data and that Helm would delete. An object that cannot be read is left out."""
    earlier, staying = deployed.last_deployed_body, listed_ids(body)
    unused = {holder.id for holder in deployed.memory.dependencies.data if not holder.used}
    for each in earlier.objects:
        kind = ids.Kind(group_of(each.api_version), each.kind)
        if (resource := _HOLD_DATA.get(kind)) is None:
            continue
        obj = ObjectId(*kind, each.namespace or earlier.namespace if resource.namespaced else "", each.name)
        if obj not in staying and obj not in unused:
            spared = reader.read(resource, obj.namespace or None, survives_rollback, fields=named(obj.name))
            if not isinstance(spared, Unseen) and spared == [False]:
                yield obj
