"""The health of custom resources, by the conditions with which each operator says that they work."""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from guardian.core.fields import Json, dig, last_written, mapping, mappings, moment, number, text
from guardian.core.health import Diagnosis, Health
from guardian.core.ids import group_of
from guardian.health.conditions import (
    changed_at,
    condition,
    count,
    has_status_subresource,
    lacks_probe,
    reason,
    selector_of,
    unobserved,
)


class Cause(StrEnum):
    """What a bad condition means. The value is the finding's cause."""

    NOT_READY = "not-ready"  # The resource, or a part of it, does not work.
    RECONCILE_FAILED = "reconcile-failed"  # The operator could not apply the spec, and tries again.
    STALLED = "stalled"  # The operator has given up on this spec.


class Convention(NamedTuple):
    """One type of condition, and how to read it. Any status besides `good` and `bad` proves nothing."""

    type: str
    good: str = "True"
    bad: tuple[str, ...] = ("False",)
    cause: Cause = Cause.NOT_READY
    undecided: tuple[str, ...] = ()  # With these reasons, no status proves anything.
    lists: tuple[str, ...] = ()  # the lists in the status whose entries have this condition too
    needs_replicas: bool = False  # A bad status is normal while the resource is meant to run no pods.


_READY = Convention("Ready", bad=("False", "Unknown"))  # It applies to every kind.
_AVAILABLE = Convention("Available", needs_replicas=True)
_GATEWAY_API = (
    *(
        Convention(name, undecided=("Pending", "Waiting", "NotReconciled"), lists=("listeners", "parents", "ancestors"))
        for name in ("Accepted", "Programmed", "ResolvedRefs")
    ),
    Convention("Conflicted", good="False", bad=("True",), lists=("listeners",)),
    Convention("PartiallyInvalid", good="False", bad=("True",), lists=("parents",)),
)
_CROSSPLANE_SYNCED = Convention("Synced", cause=Cause.RECONCILE_FAILED, undecided=("ReconcilePaused",))

# A key is KIND.GROUP, an API group, or the last two labels of one, and the most exact key wins.
# The same type means other things elsewhere, so none is guessed.
_CONVENTIONS: dict[str, tuple[Convention, ...]] = {
    "gateway.networking.k8s.io": _GATEWAY_API,
    "gateway.networking.x-k8s.io": _GATEWAY_API,
    "monitoring.coreos.com": (
        _AVAILABLE,
        Convention("Reconciled", cause=Cause.RECONCILE_FAILED),
        Convention("Accepted", lists=("bindings",)),
    ),
    "DeploymentConfig.apps.openshift.io": (
        _AVAILABLE,
        Convention(
            "Progressing",
            cause=Cause.STALLED,
            undecided=("NewReplicationControllerCreated", "ReplicationControllerUpdated", "RolloutCancelled"),
            needs_replicas=True,
        ),
    ),
    "IngressController.operator.openshift.io": (
        Convention("Admitted"),
        _AVAILABLE,
        Convention("Degraded", good="False", bad=("True",), needs_replicas=True),
        Convention("Progressing", good="False", bad=()),
    ),
    "Route.route.openshift.io": (Convention("Admitted", lists=("ingress",)),),
    "kafka.strimzi.io": (Convention("NotReady", good="False", bad=("True",), undecided=("Creating",)),),
    "KafkaRebalance.kafka.strimzi.io": (),  # A rebalance that failed is no outage.
    "RabbitmqCluster.rabbitmq.com": (
        Convention("ClusterAvailable", needs_replicas=True),
        Convention("ReconcileSuccess", cause=Cause.RECONCILE_FAILED),
    ),
    "pkg.crossplane.io": (
        Convention("Healthy"),
        # A package is inactive only while it waits to be activated by hand.
        Convention("Installed", cause=Cause.RECONCILE_FAILED, undecided=("InactivePackageRevision",)),
    ),
    "crossplane.io": (_CROSSPLANE_SYNCED,),
    "upbound.io": (_CROSSPLANE_SYNCED,),
    "SealedSecret.bitnami.com": (Convention("Synced"),),
}

# The path and the value of each field which says that a resource is paused or stopped on purpose.
_SUSPENSIONS: tuple[tuple[tuple[str, ...], object], ...] = (
    (("spec", "suspend"), True),
    (("spec", "paused"), True),
    (("metadata", "annotations", "strimzi.io/pause-reconciliation"), "true"),
    (("metadata", "annotations", "crossplane.io/paused"), "true"),
    (("metadata", "annotations", "cnpg.io/hibernation"), "on"),
    (("metadata", "annotations", "eck.k8s.elastic.co/managed"), "false"),
    (("metadata", "labels", "rabbitmq.com/pauseReconciliation"), "true"),
    (("status", "printableStatus"), "Stopped"),  # KubeVirt
    (("status", "printableStatus"), "Stopping"),
)

# For each list: what an entry is called, and the path of its name.
_ENTRIES = {
    "listeners": ("listener", ("name",)),
    "parents": ("parent", ("parentRef", "name")),
    "ancestors": ("ancestor", ("ancestorRef", "name")),
    "ingress": ("router", ("routerName",)),
    "bindings": ("binding", ("name",)),
}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class KnownCondition(NamedTuple):
    convention: Convention
    condition: Json
    part: str  # such as "its listener https", or empty for the resource itself

    @property
    def status(self) -> str:
        """The condition's status, or nothing if its reason leaves it undecided."""
        return "" if text(self.condition, "reason") in self.convention.undecided else text(self.condition, "status")


def _known_conditions(obj: Json) -> Iterator[KnownCondition]:
    """Yields the resource's conditions that the table explains, in the table's order, after Ready."""
    group, status = group_of(text(obj, "apiVersion")), mapping(obj, "status")
    keys = f"{text(obj, 'kind')}.{group}", group, ".".join(group.split(".")[-2:])
    for convention in (_READY, *next((_CONVENTIONS[key] for key in keys if key in _CONVENTIONS), ())):
        entries = ((entry, _describe_entry(key, entry)) for key in convention.lists for entry in mappings(status, key))
        for holder, part in ((status, ""), *entries):
            for found in mappings(holder, "conditions"):
                if found.get("type") == convention.type:
                    yield KnownCondition(convention, found, part)


def _describe_entry(key: str, entry: Json) -> str:
    noun, path = _ENTRIES[key]
    name = text(entry, *path)
    return f"its {noun} {name}" if _NAME.fullmatch(name) else f"one {noun}"


_SEE_STATUS = "Its status says more."
_FAILED_PHASES = ("failed", "failure", "error")
_EARLY_PHASES = ("pending", "creating", "provisioning", "initializing", "deploying", "progressing", "updating")
_ENDINGS = ("Complete", "Completed", "Succeeded", "Finished")  # as a phase, or as the type of a condition


def custom_resource(obj: Json) -> Health | None:
    """Returns a custom resource's health, or None if its status has nothing that the guardian understands."""
    if _is_suspended(obj):
        return Health(note="suspended", unproven=True, idle=True)
    if not mapping(obj, "status"):
        return None
    known, phase = list(_known_conditions(obj)), text(obj, "status", "phase")
    health, is_behind = Health(changed=last_written(obj), unproven=True), _is_outdated(obj, _observed(obj))
    if phase.lower() in _FAILED_PHASES:
        trouble = Diagnosis(Cause.NOT_READY.value, f"its phase is {phase}", _SEE_STATUS, since=health.changed)
        return replace(health, trouble=trouble, finished=not is_behind)
    if stalled := _holds(obj, "Stalled"):
        problem = f"it reports Stalled{reason(stalled)}"
        return replace(health, stall=Diagnosis(Cause.STALLED.value, problem, _SEE_STATUS, since=changed_at(stalled)))
    if not is_behind and (phase.capitalize() in _ENDINGS or any(_holds(obj, ending) for ending in _ENDINGS)):
        # Not `finished`, which would let it be deleted unnoticed. A DataVolume that has succeeded still holds a disk.
        return replace(health, note="complete", unproven=False, idle=True)
    current = [each for each in known if not _is_outdated(obj, number(each.condition, "observedGeneration"))]
    # Some operators raise the status's own generation only after a success, so a fault counts while that is behind.
    faults = [each for each in current if each.status in each.convention.bad and not _is_moot(obj, each)]
    if outage := next((each for each in faults if each.convention.cause is Cause.NOT_READY), None):
        return replace(health, trouble=_diagnose(outage))
    if faults and not (is_behind and faults[0].convention.cause is Cause.STALLED):  # A new spec gets a new try.
        return replace(health, stall=_diagnose(faults[0]))
    health = replace(health, stall=_unobserved(obj, health))
    if (known or condition(obj, "Stalled", "True")) and not current:
        return replace(health, note="its conditions are for an older generation", outdated=True)
    if _holds(obj, "Reconciling"):
        return replace(health, unfinished="it reports Reconciling")
    unsettled = [each for each in current if each.status != each.convention.good]
    if not unsettled and (current or phase.lower() == "ready"):
        counts_pods = any(count(obj, "status", key) > 0 for key in ("readyReplicas", "availableReplicas"))
        return replace(health, note="ready", unproven=False, counts_pods=counts_pods)
    if awaited := next((each for each in unsettled if not _is_moot(obj, each)), None):
        return replace(health, unfinished=f"its condition {awaited.convention.type} is not settled")
    if phase.lower() in _EARLY_PHASES:
        return replace(health, unfinished=f"its phase is {phase}")
    return health if known or _observed(obj) is not None else None


def _is_suspended(obj: Json) -> bool:
    paused = condition(obj, "Paused", "True") or condition(obj, "ReconciliationPaused", "True")
    if text(paused, "reason") == "PausedIOError":  # KubeVirt pauses a machine whose disk fails.
        return False
    return bool(paused) or any(dig(obj, *path) == value for path, value in _SUSPENSIONS)


def _holds(obj: Json, kind: str) -> Json:
    """Returns the condition of this type if it is true of the current spec, and else an empty mapping."""
    found = condition(obj, kind, "True")
    return {} if _is_outdated(obj, number(found, "observedGeneration")) else found


def _observed(obj: Json) -> int | None:
    """Returns the newest generation that the operator has reported on, if the status tells."""
    # A KubeVirt machine's observedGeneration is the one that it booted with.
    is_machine = group_of(text(obj, "apiVersion")) == "kubevirt.io" and text(obj, "kind") == "VirtualMachine"
    return number(obj, "status", "desiredGeneration" if is_machine else "observedGeneration")


def _is_outdated(obj: Json, observed: int | None) -> bool:
    """Whether a condition describes an older spec. Zero stands for a number that the controller never sets."""
    behind = count(obj, "metadata", "generation") - observed if observed else 0
    return behind > 0 and behind > _normal_lag(obj)


def _is_moot(obj: Json, known: KnownCondition) -> bool:
    """Whether the condition needs pods, and the object asks for none."""
    # A DeploymentConfig with `test` runs pods only during a deployment.
    idle = number(obj, "spec", "replicas") == 0 or dig(obj, "spec", "test") is True
    return known.convention.needs_replicas and idle


def _diagnose(fault: KnownCondition) -> Diagnosis:
    convention, found, part = fault
    state = "is not Ready" if convention is _READY else f"reports {convention.type}={text(found, 'status')}"
    problem = f"it {state}{reason(found)}" + (f" for {part}" if part else "")
    return Diagnosis(convention.cause.value, problem, _SEE_STATUS, since=changed_at(found))


def argo_rollout(obj: Json) -> Health:
    status, progressing = mapping(obj, "status"), condition(obj, "Progressing")
    wanted, updated = count(obj, "spec", "replicas", default=1), count(status, "updatedReplicas")
    health = Health(
        wanted,
        max(count(status, "readyReplicas"), count(status, "availableReplicas")),
        last_written(obj),
        changed_at(condition(obj, "Available", "False")),
        generation=count(obj, "metadata", "generation"),
        stage=f"{count(obj, 'metadata', 'generation')}/{updated}/{count(status, 'currentStepIndex')}",
        selector=selector_of(obj),
        unprobed=wanted > 0 and lacks_probe(mapping(obj, "spec", "template", "spec")),
        template_label=("rollouts-pod-template-hash", text(status, "currentPodHash")),
        unfinished="" if text(status, "phase") == "Healthy" else "not Healthy yet",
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
    observed = _observed(obj)
    if observed is None or observed + _normal_lag(obj) >= count(obj, "metadata", "generation"):
        return None
    return unobserved(obj, health.changed)


def _normal_lag(obj: Json) -> int:
    # Where the status is no subresource, writing it raises the generation, so a controller is always one behind.
    return 0 if has_status_subresource(obj) else 1
