"""Reads an object's health from its own status, with one function for each kind."""

import re
from collections.abc import Callable
from dataclasses import replace

from guardian.core import ids
from guardian.core.fields import Json, dig, last_written, mapping, moment, text
from guardian.core.health import Diagnosis, Health
from guardian.core.ids import Kind
from guardian.core.text import counted
from guardian.health.conditions import changed_at, condition, count, lacks_probe, reason, selector_of, unobserved
from guardian.health.custom import argo_rollout, custom_resource
from guardian.health.pods import UNBOUND, last_restart, refusal, was_displaced

_NEWEST_REPLICA_SET = re.compile(r'-(\w+)"')  # The Progressing condition quotes its name, which ends with its hash.
_SETTLED = 5  # seconds; the conditions that end a rollout are not all written at once


def has_health(kind: Kind) -> bool:
    return kind in _BY_KIND or kind.custom


def assess(kind: Kind, obj: Json) -> Health | None:
    """Returns the object's health, or None if its status reports none."""
    return _BY_KIND.get(kind, custom_resource)(obj)


def _replicated(
    obj: Json, wanted: int, ready: int, updated: int, due: int, unfinished: str, label: tuple[str, str] | None = None
) -> Health:
    """Returns the health of a workload with replicas. `due` is how many pods a rollout must update."""
    changed, refused = last_written(obj), condition(obj, "ReplicaFailure", "True")
    creating, generation = text(refused, "reason") == "FailedCreate", count(obj, "metadata", "generation")
    return Health(
        wanted,
        ready,
        changed,
        generation=generation,
        stage=f"{generation}/{updated}",
        rolling=f"{updated} of {due} pods updated" if updated < due else "",
        unfinished=unfinished,
        progress=changed,
        trouble=refusal(text(refused, "message"), changed_at(refused)) if creating and wanted else None,
        stall=unobserved(obj, changed),
        selector=selector_of(obj),
        template_label=label,
        unprobed=wanted > 0 and lacks_probe(mapping(obj, "spec", "template", "spec")),
    )


def _replicas(obj: Json) -> tuple[int, int, int]:
    wanted = count(obj, "spec", "replicas", default=1)
    return wanted, count(obj, "status", "readyReplicas"), count(obj, "status", "updatedReplicas")


def _replica_set(obj: Json) -> Health:
    wanted, ready, updated = _replicas(obj)
    return _replicated(obj, wanted, ready, updated, due=0, unfinished=_unfinished(obj, wanted, wanted))


def _unfinished(obj: Json, wanted: int, updated: int) -> str:
    """Goes by the counts. After a rollback, the Progressing condition can still say that the rollout is complete."""
    if updated < wanted:
        return f"{updated} of {wanted} pods updated"
    if (surplus := count(obj, "status", "replicas") - wanted) > 0:
        return f"{counted(surplus, 'old pod')} left"
    return _unavailable(count(obj, "status", "readyReplicas"), count(obj, "status", "availableReplicas"))


def _unavailable(ready: int, available: int) -> str:
    return f"{counted(ready - available, 'pod')} within minReadySeconds" if available < ready else ""


def _deployment(obj: Json) -> Health:
    wanted, ready, updated = _replicas(obj)
    progressing, available = condition(obj, "Progressing"), condition(obj, "Available")
    newest = _NEWEST_REPLICA_SET.search(text(progressing, "message"))
    label = ("pod-template-hash", newest[1]) if newest else None
    health = _replicated(obj, wanted, ready, updated, due=0, unfinished=_unfinished(obj, wanted, updated), label=label)
    moved, flipped = moment(progressing, "lastUpdateTime"), changed_at(available)
    if text(available, "status") == "False":
        health = replace(health, short_since=flipped, flapped=flipped)
    elif flipped and moved and flipped > moved + _SETTLED:
        health = replace(health, flapped=flipped)
    if dig(obj, "spec", "paused") is True:
        return replace(health, note="paused")
    state, far = text(progressing, "reason"), f"{updated} of {wanted} pods updated"
    if wanted and state == "ProgressDeadlineExceeded" and not health.stall:
        since = moved and moved - count(obj, "spec", "progressDeadlineSeconds")
        stall = Diagnosis("deadline-exceeded", f"its rollout has passed its deadline, with {far}", since=since)
        return replace(health, stall=stall)
    if wanted and text(progressing, "status") == "True" and state != "NewReplicaSetAvailable":
        return replace(health, rolling=far, progress=moved or health.changed, deadline=True)
    return health


def _stateful_set(obj: Json) -> Health:
    wanted, ready, updated = _replicas(obj)
    strategy = mapping(obj, "spec", "updateStrategy")
    updating = text(obj, "status", "currentRevision") != text(obj, "status", "updateRevision")
    due = wanted - count(strategy, "rollingUpdate", "partition") if updating else 0
    due = 0 if strategy.get("type") == "OnDelete" else due
    label = "controller-revision-hash", text(obj, "status", "updateRevision")
    health = _replicated(obj, wanted, ready, updated, due, _unfinished(obj, wanted, wanted), label)
    return replace(health, note=_left_behind(health, updated)) if updating else health


def _daemon_set(obj: Json) -> Health:
    wanted, ready = count(obj, "status", "desiredNumberScheduled"), count(obj, "status", "numberReady")
    by_hand = text(obj, "spec", "updateStrategy", "type") == "OnDelete"
    updated = count(obj, "status", "updatedNumberScheduled")
    label = "pod-template-generation", text(obj, "metadata", "annotations", "deprecated.daemonset.template.generation")
    unfinished = _unavailable(ready, count(obj, "status", "numberAvailable"))
    health = _replicated(obj, wanted, ready, updated, 0 if by_hand else wanted, unfinished, label)
    return replace(health, note=_left_behind(health, updated))


def _left_behind(health: Health, updated: int) -> str:
    """A partition or OnDelete ends a rollout while pods of an earlier template still run."""
    is_over = updated < health.wanted and not (health.rolling or health.short or health.stall)
    return f"its update strategy leaves {counted(health.wanted - updated, 'old pod')}" if is_over else ""


def _job(obj: Json) -> Health:
    health = Health(changed=last_written(obj), selector=selector_of(obj))
    if failed := condition(obj, "Failed", "True"):
        trouble = Diagnosis("job-failed", f"it has failed{reason(failed)}", fatal=True, since=changed_at(failed))
        return replace(health, finished=True, trouble=trouble)
    if condition(obj, "Complete", "True"):
        return replace(health, finished=True, note="complete")
    if dig(obj, "spec", "suspend") is True:
        return replace(health, note="suspended")
    active = count(obj, "status", "active")
    return replace(
        health,
        note="running",
        unfinished="not complete yet",
        suspect=not active or count(obj, "status", "ready") < active,
    )


def _pod(obj: Json) -> Health:
    phase, unready = text(obj, "status", "phase"), condition(obj, "Ready", "False", "Unknown")
    if phase == "Succeeded":
        return Health(finished=True, note="complete")
    health = Health(1, int(bool(condition(obj, "Ready", "True"))), last_written(obj), changed_at(unready))
    if phase == "Failed":
        trouble = Diagnosis("pod-failed", "it has failed", fatal=True, since=health.short_since)
        if was_displaced(obj):
            trouble = trouble._replace(cause="evicted", text="it was evicted, and nothing replaces it", fatal=False)
        return replace(health, finished=True, trouble=trouble)
    unfinished = "not complete yet" if text(obj, "spec", "restartPolicy") in ("Never", "OnFailure") else ""
    return replace(health, flapped=last_restart(obj), unfinished=unfinished, unprobed=lacks_probe(mapping(obj, "spec")))


def _claim(obj: Json) -> Health:
    phase = text(obj, "status", "phase")
    if phase == "Lost":
        advice = "Bring the PersistentVolume back, or restore its data from a backup."
        return Health(trouble=Diagnosis("claim-lost", "it has lost its volume", advice, True, last_written(obj)))
    health = Health(changed=last_written(obj), note=phase.lower(), suspect=phase == "Pending")
    consumed = "volume.kubernetes.io/selected-node" in mapping(obj, "metadata", "annotations")
    if phase == "Pending" and (consumed or text(obj, "spec", "volumeName")):
        return replace(health, trouble=UNBOUND._replace(since=health.changed))
    return health


_BY_KIND: dict[Kind, Callable[[Json], Health | None]] = {
    ids.DEPLOYMENT: _deployment,
    ids.STATEFUL_SET: _stateful_set,
    ids.DAEMON_SET: _daemon_set,
    ids.REPLICA_SET: _replica_set,
    ids.JOB: _job,
    ids.POD: _pod,
    ids.CLAIM: _claim,
    ids.ROLLOUT: argo_rollout,
}
