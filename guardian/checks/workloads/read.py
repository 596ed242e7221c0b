"""Reads pods, Events and nodes, and only for workloads that look unhealthy."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from guardian.checks.workloads.check import WORKLOAD_FAILING, looks_unhealthy
from guardian.core import ids
from guardian.core.fields import Json, controller, dig, mapping, moment, text
from guardian.core.health import Diagnosis, Health
from guardian.core.ids import ObjectId
from guardian.core.record import LEAVING
from guardian.core.selector import parse_selector, selects
from guardian.core.times import MINUTE
from guardian.core.view import LiveObject, Unseen
from guardian.health.conditions import condition
from guardian.health.pods import (
    Event,
    diagnose_claim,
    diagnose_pod,
    is_relevant,
    latest,
    read_event,
    refusal,
    unready_since,
)
from guardian.kube.api import EVENTS, Resource, named
from guardian.read.reader import Reader
from guardian.read.round import Round, Stage

PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
_ONE_BY_ONE = 25  # a namespace can hold thousands of pods and Events, so this many are still worth a request each
_LONGEST_RETRY = 20 * MINUTE  # A controller whose pods are still refused repeats its Event within this time.


class PodStage(Stage):
    def refine(self, batch: Round) -> None:
        unhealthy: dict[ObjectId, LiveObject] = {}
        now = batch.reader.api.clock.now()
        for view in batch.known():
            memory, wanted = batch.memories.get(view.release), batch.wanted[view.release]
            declared = () if view.status in LEAVING else {**wanted.last_deployed_declared, **wanted.declared}
            for obj in (*wanted.hooks, *declared):
                seen = batch.objects.live.get(obj) if obj in wanted.objects else None
                if seen and seen.health and not seen.deleting:
                    was_failing = bool(memory and memory.finding(WORKLOAD_FAILING, obj))
                    if looks_unhealthy(obj, seen.health, now, was_failing=was_failing):
                        unhealthy[obj] = seen
        batch.objects.live.update(examine(batch.reader, unhealthy))


def examine(reader: Reader, workloads: Mapping[ObjectId, LiveObject]) -> dict[ObjectId, LiveObject]:
    """Returns the same workloads, with diagnoses from their pods and Events."""
    pods = _read_pods(reader, workloads)
    unhealthy = {
        obj: [pod for pod in found if unready_since(pod) or diagnose_pod(pod, ())] for obj, found in pods.items()
    }
    subjects = {(obj.namespace, text(pod, "metadata", "uid")) for obj, found in unhealthy.items() for pod in found}
    lacking = {obj for obj in pods if _lacks_pods(obj, workloads[obj], pods[obj])}
    events = _read_events(reader, subjects | {(obj.namespace, workloads[obj].uid) for obj in lacking})
    examined = {}
    for obj, live in workloads.items():
        assert live.health
        namespace_events = events.get(obj.namespace, {})
        own = namespace_events or {}
        if obj not in pods:
            examined[obj] = live._replace(health=replace(live.health, diagnoses=None))
            continue
        # A controller replaces a failed pod, so such a pod is the cause only if the whole workload has failed.
        current = [pod for pod in unhealthy[obj] if live.health.failed or text(pod, "status", "phase") != "Failed"]
        found = [(pod, d) for pod in current if (d := diagnose_pod(pod, own.get(text(pod, "metadata", "uid"), ())))]
        found = [(pod, d._replace(outdated=_is_outdated(pod, live.health))) for pod, d in found]
        diagnoses = _on_ready_nodes(reader, found) if obj.type == ids.DAEMON_SET else [d for _, d in found]
        more = _from_events(obj, own.get(live.uid, []), reader.api.clock.now()) if obj in lacking else None
        if diagnoses is not None and more:
            diagnoses.append(more)
        if namespace_events is None and not any(diagnosis.fatal for diagnosis in diagnoses or ()):
            diagnoses = None
        times = [live.health.short_since, *(unready_since(pod) for pod in current)]
        since = min(filter(None, times), default=None)
        newest = max((moment(pod, "metadata", "creationTimestamp") or 0 for pod in pods[obj]), default=None)
        health = replace(
            live.health, short_since=since, newest_pod=newest, diagnoses=None if diagnoses is None else tuple(diagnoses)
        )
        examined[obj] = live._replace(health=health)
    return examined


def _is_outdated(pod: Json, health: Health) -> bool:
    key, value = health.template_label or ("", "")
    return bool(value) and text(pod, "metadata", "labels", key) not in ("", value)


def _read_pods(reader: Reader, workloads: Mapping[ObjectId, LiveObject]) -> dict[ObjectId, list[Json]]:
    """Returns each workload's pods. A workload whose pods could not be read is left out."""
    pods: dict[ObjectId, list[Json]] = {obj: [] for obj in workloads}
    selectors = {obj: _selector(live) for obj, live in workloads.items() if obj.type == ids.POD or _selector(live)}
    by_namespace: dict[str, list[ObjectId]] = defaultdict(list)
    for obj in selectors:
        by_namespace[obj.namespace].append(obj)

    def read(among: Collection[ObjectId], namespace: str | None, labels: str = "", fields: str = "") -> None:
        def sort(pod: Json) -> None:
            for obj in by_namespace.get(text(pod, "metadata", "namespace"), ()):
                if obj in among and _belongs(pod, obj, selectors[obj]) and is_relevant(pod):
                    pod["metadata"].pop("managedFields", None)
                    pods[obj].append(pod)

        if isinstance(reader.read(PODS, namespace, sort, labels=labels, fields=fields, whole=True), Unseen):
            for obj in among:
                del pods[obj]

    if len(selectors) <= _ONE_BY_ONE:
        for obj, selector in selectors.items():
            read([obj], obj.namespace, selector, "" if selector else named(obj.name))
    else:
        for namespace in reader.namespaces_to_list(by_namespace):
            read({obj for obj in selectors if namespace in (None, obj.namespace)}, namespace)
    return pods


def _selector(live: LiveObject) -> str:
    try:
        return live.health.selector if live.health and parse_selector(live.health.selector) else ""
    except ValueError:
        return ""  # a custom resource can hold anything


def _belongs(pod: Json, obj: ObjectId, selector: str) -> bool:
    """Whether the workload owns the pod. A selector is not enough: a Job often has its Deployment's labels."""
    if obj.type == ids.POD:
        return text(pod, "metadata", "name") == obj.name
    owner = controller(pod)
    kind, name = text(owner, "kind"), text(owner, "name")
    if obj.type in (ids.DEPLOYMENT, ids.ROLLOUT):
        owned = kind == "ReplicaSet" and (stem := name.rpartition("-")[0]) == obj.name[: max(len(stem), 240)]
        owned = owned or (obj.type == ids.ROLLOUT and not owner)
    else:
        owned = (kind, name) == (obj.kind, obj.name)
    return owned and selects(selector, mapping(pod, "metadata", "labels"))


def _lacks_pods(obj: ObjectId, live: LiveObject, pods: list[Json]) -> bool:
    """Whether the workload's own Events must be read to learn why it has too few pods.

    Deployments and ReplicaSets say in their status that pods are refused. Other kinds say so only in Events.
    """
    if live.health is None or live.health.finished:
        return False
    if obj.type in (ids.STATEFUL_SET, ids.DAEMON_SET):
        return len(pods) < live.health.wanted and not any(map(unready_since, pods))
    return obj.type in (ids.JOB, ids.CLAIM) and not pods


def _from_events(obj: ObjectId, events: list[Event], now: float) -> Diagnosis | None:
    if obj.type == ids.CLAIM:
        return diagnose_claim(events)
    event = latest(events, "FailedCreate", "SuccessfulCreate")
    refused = event and event.reason == "FailedCreate" and now - event.last < _LONGEST_RETRY
    return refusal(event.message, event.first) if event and refused else None


def _read_events(reader: Reader, subjects: Collection[tuple[str, str]]) -> dict[str, dict[str, list[Event]] | None]:
    """Returns Events by namespace and by their object's UID. A namespace that could not be read has None."""
    events: dict[str, dict[str, list[Event]] | None] = {namespace: {} for namespace, _ in subjects}

    def sort(event: Json) -> None:
        namespace, uid = text(event, "metadata", "namespace"), text(event, "involvedObject", "uid")
        if (namespace, uid) in subjects and (found := events[namespace]) is not None:
            found.setdefault(uid, []).append(read_event(event))

    lists: list[tuple[str | None, str]] = [(namespace, f"involvedObject.uid={uid}") for namespace, uid in subjects]
    if len(lists) > _ONE_BY_ONE:
        lists = [(namespace, "") for namespace in reader.namespaces_to_list(events)]
    for namespace, fields in lists:
        if isinstance(reader.read(EVENTS, namespace, sort, fields=fields, whole=True), Unseen):
            events.update({name: None for name in events if namespace in (None, name)})
    return events


def _on_ready_nodes(reader: Reader, found: list[tuple[Json, Diagnosis]]) -> list[Diagnosis] | None:
    """Drops the diagnoses of DaemonSet pods on cordoned or unready nodes, where the node is at fault."""
    names = {text(pod, "spec", "nodeName") for pod, _ in found} - {""}
    if not names:
        return [diagnosis for _, diagnosis in found]

    def name_if_ready(node: Json) -> str | None:
        ready = dig(node, "spec", "unschedulable") is not True and condition(node, "Ready", "True")
        return text(node, "metadata", "name") if ready else None

    nodes = reader.read(
        NODES, None, name_if_ready, fields=named(min(names)) if len(names) == 1 else "", whole=True, cached=True
    )
    if nodes is Unseen.UNKNOWN:
        return None
    usable = {"", *(names if isinstance(nodes, Unseen) else nodes)}
    return [diagnosis for pod, diagnosis in found if text(pod, "spec", "nodeName") in usable]
