"""Decides whether an upgrade or a rollback of a protected release is forbidden.

Both create their pending record before they touch any object, so denying that one request leaves the release as it was.
"""

from collections.abc import Sequence
from dataclasses import replace

from guardian.admission.protection import DeployedRelease
from guardian.admission.request import AdmissionRequest
from guardian.checks.upgrades import replaced_workloads
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory
from guardian.core.record import Body, DeclaredObject
from guardian.core.repair import ABANDONED, Action
from guardian.core.text import some
from guardian.helm.codec import inflate, unwrap
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.effects import Manifest, Operation, read_manifest
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.errors import ApiError
from guardian.read.forecast import forecast
from guardian.read.reader import Reader
from guardian.rules.match import fits
from guardian.rules.schema import ProtectEntry


def may_refuse(request: AdmissionRequest, entries: Sequence[ProtectEntry]) -> bool:
    """Whether `refuse` or `deployers` could forbid this upgrade or rollback. This reads nothing from the cluster."""
    status = request.record.status if request.record else ""
    if status not in ("pending-upgrade", "pending-rollback"):
        return False
    return any(entry.refused for entry in entries) or not _is_deployer(request, entries)


def why_refused(
    request: AdmissionRequest, entries: Sequence[ProtectEntry], deployed: DeployedRelease, reader: Reader, now: float
) -> str | None:
    """Returns the reason to deny a request for which `may_refuse` holds, or None. Any doubt allows the request."""
    assert request.read_body
    memory = deployed.memory
    if _is_own_rollback(request, memory, now):
        return None
    if not _is_deployer(request, entries):
        return f"{request.actor.user} is not one of the release's deployers"
    body, refused = request.read_body(), {word for entry in entries for word in entry.refused}
    if body.problem or (_is_rollback(request) and _undoes_failure(body, deployed)):
        return None
    body = replace(body, namespace=body.namespace or memory.release.namespace)
    # The daemon may not have judged the deployed revision yet, so the records that were just read count.
    if "replace" in refused and (workloads := replaced_workloads(deployed.as_remembered(), body)):
        old = deployed.last_deployed_body.chart
        return f"it would replace the chart {old} with {body.chart}, and delete {some(workloads)}"
    if "data-loss" in refused and (lost := _deleted_data(request, deployed, reader.api)):
        return f"it would delete {some(lost)}, and the data there"
    return None


def _is_deployer(request: AdmissionRequest, entries: Sequence[ProtectEntry]) -> bool:
    return all(fits(entry.deployers, request.actor.user) for entry in entries if entry.deployers)


def _is_own_rollback(request: AdmissionRequest, memory: Memory, now: float) -> bool:
    """Whether a repair has announced this rollback. The gate saves its intent before it runs Helm."""
    assert request.read_body
    intent = memory.repairs.intent
    if intent is None or intent.request.action is not Action.ROLLBACK or now - intent.began >= ABANDONED:
        return False
    return _is_rollback(request) and request.read_body().rollback_to in (None, intent.revision)


def _is_rollback(request: AdmissionRequest) -> bool:
    return request.record is not None and request.record.status == "pending-rollback"


def _undoes_failure(rollback: Body, deployed: DeployedRelease) -> bool:
    """Whether the rollback only returns from failed or stuck revisions to the deployed one, as `--atomic` does."""
    good = deployed.last_deployed.revision
    return deployed.newest.revision != good and rollback.rollback_to in (None, good)


def _deleted_data(request: AdmissionRequest, deployed: DeployedRelease, api: Api) -> list[ObjectId]:
    """Returns the objects that hold data and that the revision would delete. What cannot be read is left out."""
    assert request.record
    operation, earlier = Operation.UPGRADE, deployed.last_deployed_body
    if _is_rollback(request):  # Helm rolls back from the newest revision, even if that one failed.
        operation, earlier = Operation.ROLLBACK, deployed.body
    try:
        discovery, record = Discovery(api), inflate(unwrap(request.stored, request.record.driver))

        def locate(declared: DeclaredObject) -> ObjectId:
            return discovery.locate(declared, earlier.namespace or deployed.memory.release.namespace)[0]

        current = Manifest({locate(declared): {} for declared in earlier.objects})
        effects = forecast(api, discovery, operation, current, read_manifest(record, locate))
    except (ApiError, BadRecord, BadManifest):
        return []
    return [each.object for each in effects.data_deleted if not each.unbound]
