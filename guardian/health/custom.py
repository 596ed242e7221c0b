"""The health of custom resources: Argo Rollouts, and any that follow the common conventions."""

from dataclasses import replace

from guardian.health.conditions import changed_at, condition, count, reason, selector_of, unobserved
from guardian.model.fields import Json, dig, last_written, mapping, mappings, moment, number, text
from guardian.model.health import Diagnosis, Health

_SEE_STATUS = "Its status says more."


def custom_resource(obj: Json) -> Health | None:
    ready, stalled = condition(obj, "Ready"), condition(obj, "Stalled", "True")
    observes = number(obj, "status", "observedGeneration") is not None
    if not (ready or stalled or observes):
        return None
    if any(dig(obj, "spec", switch) is True for switch in ("suspend", "paused")):
        return Health(note="suspended")
    health = Health(changed=last_written(obj), note="ready" if text(ready, "status") == "True" else "")
    if stalled:
        stall = Diagnosis("stalled", f"it reports Stalled{reason(stalled)}", _SEE_STATUS, since=changed_at(stalled))
        return replace(health, stall=stall)
    if text(ready, "status") in ("False", "Unknown"):
        trouble = Diagnosis("not-ready", f"it is not Ready{reason(ready)}", _SEE_STATUS, since=changed_at(ready))
        return replace(health, trouble=trouble)
    return replace(health, stall=_unobserved(obj, health))


def argo_rollout(obj: Json) -> Health:
    status, progressing = mapping(obj, "status"), condition(obj, "Progressing")
    wanted, updated = count(obj, "spec", "replicas", default=1), count(status, "updatedReplicas")
    health = Health(
        wanted,
        max(count(status, "readyReplicas"), count(status, "availableReplicas")),
        last_written(obj),
        changed_at(condition(obj, "Available", "False")),
        stage=f"{count(obj, 'metadata', 'generation')}/{updated}/{count(status, 'currentStepIndex')}",
        selector=selector_of(obj),
    )
    moved = moment(progressing, "lastUpdateTime") or health.changed
    if stall := _unobserved(obj, health) or _argo_stall(status, progressing, health):
        return replace(health, stall=stall)
    if dig(obj, "spec", "paused") is True or mappings(status, "pauseConditions") or text(status, "phase") == "Paused":
        return replace(health, note="paused")
    if text(status, "phase") == "Progressing" and wanted:
        far = f"{updated} of {wanted} pods updated"
        return replace(health, rolling=far, progress=moved, deadline=_is_analysing(status))
    return health


def _argo_stall(status: Json, progressing: Json, health: Health) -> Diagnosis | None:
    if status.get("abort") is True:
        advice = "The stable version still serves. Upgrade to a fixed version, or retry the rollout."
        return Diagnosis(
            "aborted", "its rollout was aborted", advice, since=moment(status, "abortedAt") or health.changed
        )
    if text(status, "phase") == "Degraded":
        why = condition({"status": status}, "InvalidSpec", "True") or progressing
        return Diagnosis(
            "degraded", f"it is Degraded{reason(why)}", _SEE_STATUS, since=changed_at(why) or health.changed
        )
    # With dynamicStableScale, Argo divides by the replica count in each reconcile, and so never says Degraded.
    unfinished = text(status, "stableRS") != text(status, "currentPodHash")
    if status.get("promoteFull") is True and unfinished and not health.wanted:
        problem = "it was fully promoted at zero replicas, and the new version has not become stable"
        return Diagnosis("promotion-stuck", problem, "Scale it above zero to let it finish.", since=health.changed)
    return None


def _is_analysing(status: Json) -> bool:
    """Whether an analysis or experiment is running. Either can take any time, so the rollout is not stalled."""
    runs = [run for strategy in ("canary", "blueGreen") for run in mapping(status, strategy).values()]
    return bool(text(status, "canary", "currentExperiment")) or any(text(run, "status") == "Running" for run in runs)


def _unobserved(obj: Json, health: Health) -> Diagnosis | None:
    if number(obj, "status", "observedGeneration") is None:
        return None
    # Where the status is no subresource, writing it raises the generation, so a controller is always one behind.
    apart = any(entry.get("subresource") == "status" for entry in mappings(obj, "metadata", "managedFields"))
    return unobserved(obj, health.changed, slack=0 if apart else 1)
