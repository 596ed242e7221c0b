"""The health of custom resources, by the conditions with which each operator says that they work."""

import re
from collections.abc import Iterator
from dataclasses import replace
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


class Convention(NamedTuple):
    """One type of condition, and how to read it. Any status besides `good` and `bad` proves nothing."""

    type: str
    good: str = "True"
    bad: tuple[str, ...] = ("False",)
    starting: tuple[str, ...] = ()  # With these reasons, a bad status is normal.
    lists: tuple[str, ...] = ()  # the lists in the status whose entries have this condition too
    needs_replicas: bool = False  # A bad status is normal while the resource is meant to run no pods.


READY = Convention("Ready", bad=("False", "Unknown"))  # It applies to every kind.
_AVAILABLE = Convention("Available", needs_replicas=True)
_GATEWAY_API = tuple(
    Convention(name, starting=("Pending", "Waiting", "NotReconciled"), lists=("listeners", "parents", "ancestors"))
    for name in ("Accepted", "Programmed", "ResolvedRefs")
)

# A key is an API group, or KIND.GROUP, which wins. The same type means other things elsewhere, so none is guessed.
_CONVENTIONS: dict[str, tuple[Convention, ...]] = {
    "gateway.networking.k8s.io": _GATEWAY_API,
    "gateway.networking.x-k8s.io": _GATEWAY_API,
    "monitoring.coreos.com": (_AVAILABLE,),
    "DeploymentConfig.apps.openshift.io": (_AVAILABLE,),
    "IngressController.operator.openshift.io": (_AVAILABLE,),
    "Route.route.openshift.io": (Convention("Admitted", lists=("ingress",)),),
    "kafka.strimzi.io": (Convention("NotReady", good="False", bad=("True",), starting=("Creating",)),),
    "KafkaRebalance.kafka.strimzi.io": (),  # A rebalance that failed is no outage.
    "RabbitmqCluster.rabbitmq.com": (Convention("ClusterAvailable", needs_replicas=True),),
    "Provider.pkg.crossplane.io": (Convention("Healthy"),),
    "SealedSecret.bitnami.com": (Convention("Synced"),),
}

# For each list: what an entry is called, and the path of its name.
_ENTRIES = {
    "listeners": ("listener", ("name",)),
    "parents": ("parent", ("parentRef", "name")),
    "ancestors": ("ancestor", ("ancestorRef", "name")),
    "ingress": ("router", ("routerName",)),
}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class KnownCondition(NamedTuple):
    convention: Convention
    condition: Json
    part: str  # such as "its listener https", or empty for the resource itself


def known_conditions(obj: Json) -> Iterator[KnownCondition]:
    """Yields the resource's conditions that the table explains, in the table's order, after Ready."""
    group, status = group_of(text(obj, "apiVersion")), mapping(obj, "status")
    for convention in (READY, *_CONVENTIONS.get(f"{text(obj, 'kind')}.{group}", _CONVENTIONS.get(group, ()))):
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


def custom_resource(obj: Json) -> Health | None:
    """Returns a custom resource's health, or None if its status has nothing that the guardian understands."""
    known, stalled = list(known_conditions(obj)), condition(obj, "Stalled", "True")
    phase, observed = text(obj, "status", "phase"), number(obj, "status", "observedGeneration")
    has_failed, is_early = phase.lower() in _FAILED_PHASES, phase.lower() in _EARLY_PHASES
    if not (known or stalled or has_failed or is_early or observed is not None):
        return None
    if any(dig(obj, "spec", switch) is True for switch in ("suspend", "paused")):
        return Health(note="suspended", unproven=not known)
    health = Health(changed=last_written(obj), unproven=True)
    if has_failed and not _is_outdated(obj, observed):
        trouble = Diagnosis("not-ready", f"its phase is {phase}", _SEE_STATUS, since=health.changed)
        return replace(health, trouble=trouble, finished=True)
    if stalled and not _is_outdated(obj, number(stalled, "observedGeneration")):
        stall = Diagnosis("stalled", f"it reports Stalled{reason(stalled)}", _SEE_STATUS, since=changed_at(stalled))
        return replace(health, stall=stall)
    current = [each for each in known if not _is_outdated(obj, _generation_of(obj, each))]
    if fault := next((each for each in current if _is_fault(obj, each)), None):
        return replace(health, trouble=_diagnose(fault))
    health = replace(health, stall=_unobserved(obj, health))
    if (known or stalled) and not current:
        return replace(health, note="its conditions are for an older generation", outdated=True)
    if current and all(text(each.condition, "status") == each.convention.good for each in current):
        return replace(health, note="ready", unproven=False)
    wanted = (each for each in current if not _is_moot(obj, each))
    unknown = next(
        (each.convention.type for each in wanted if text(each.condition, "status") != each.convention.good), ""
    )
    early = f"its phase is {phase}" if is_early else ""
    return replace(health, unfinished=f"its condition {unknown} is not settled" if unknown else early)


def _generation_of(obj: Json, known: KnownCondition) -> int | None:
    """Returns the generation that a condition describes, if the status tells."""
    own = number(known.condition, "observedGeneration")
    # Some controllers raise the status's own number only after a success, while Ready already reports the failure.
    return own if own or known.convention is READY else number(obj, "status", "observedGeneration")


def _is_outdated(obj: Json, observed: int | None) -> bool:
    """Whether a condition describes an older spec. Zero stands for a number that the controller never sets."""
    behind = count(obj, "metadata", "generation") - observed if observed else 0
    return behind > 0 and behind > _normal_lag(obj)


def _is_fault(obj: Json, known: KnownCondition) -> bool:
    convention, found = known.convention, known.condition
    if text(found, "status") not in convention.bad or text(found, "reason") in convention.starting:
        return False
    return not _is_moot(obj, known)


def _is_moot(obj: Json, known: KnownCondition) -> bool:
    """Whether the condition needs pods, and the object asks for none."""
    # A DeploymentConfig with `test` runs pods only during a deployment.
    idle = number(obj, "spec", "replicas") == 0 or dig(obj, "spec", "test") is True
    return known.convention.needs_replicas and idle


def _diagnose(fault: KnownCondition) -> Diagnosis:
    convention, found, part = fault
    state = "is not Ready" if convention is READY else f"reports {convention.type}={text(found, 'status')}"
    problem = f"it {state}{reason(found)}" + (f" for {part}" if part else "")
    return Diagnosis("not-ready", problem, _SEE_STATUS, since=changed_at(found))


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
    if number(obj, "status", "observedGeneration") is None:
        return None
    return unobserved(obj, health.changed, slack=_normal_lag(obj))


def _normal_lag(obj: Json) -> int:
    # Where the status is no subresource, writing it raises the generation, so a controller is always one behind.
    return 0 if has_status_subresource(obj) else 1
