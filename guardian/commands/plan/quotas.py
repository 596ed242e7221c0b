"""Counts a whole operation against the ResourceQuotas. A dry run is charged alone, so each may fit. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from guardian.checks.drift.values import quantity
from guardian.commands.plan.model import Result, Risk, Unknown
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, number, text
from guardian.core.ids import Kind, ObjectId
from guardian.core.text import some

QUOTA = Kind("", "ResourceQuota")
REPLICATED = (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.REPLICA_SET)
Usage = Mapping[str, Decimal | int]


class Step(NamedTuple):
    """One write, with the object before and after it. An object that does not exist is empty."""

    object: ObjectId
    resource: str  # such as deployments.apps
    before: Json
    after: Json
    claims: Sequence[Json] = ()  # those that a StatefulSet's controller would then create


def over_quota(obj: ObjectId, quota: str, resources: str = "") -> Risk:
    message = f"{obj} would exceed the quota {quota}{f' for {resources}' if resources else ''}."
    return Risk("quota", obj, message, "Raise the quota, or free some of it.")


def exceeded(quota: ObjectId, live: Json, wanted: Json, steps: Sequence[Step]) -> Iterator[Result]:
    """Yields what does not fit. `live` is empty for a new quota, and `wanted` for one that the manifest lacks."""
    if mapping(wanted or live, "spec").keys() & {"scopes", "scopeSelector"}:
        return  # Only the API server knows which pods it covers.
    hard = _amounts(mapping(live, "status", "hard"))
    planned = _amounts(mapping(wanted, "spec", "hard")) if wanted else hard
    used = defaultdict(Decimal, _amounts(mapping(live, "status", "used")))
    steps = [step for step in steps if step.object.namespace == quota.namespace]
    for step in steps:
        added = _difference(_usage(step, step.before), _usage(step, step.after))
        # A changed quota holds only once its controller has seen it, so only what exceeds both is sure to fail.
        limited = (name for name in hard.keys() & planned.keys() if added.get(name, 0) > 0)
        if over := sorted(name for name in limited if used[name] + added[name] > max(hard[name], planned[name])):
            yield over_quota(step.object, quota.name, some(over))
            continue
        if any(added.get(name, 0) > 0 and used[name] + added[name] > planned[name] for name in planned):
            yield Unknown(f"{step.object} exceeds the new limits of the quota {quota.name}, which may hold by then.")
        for name, amount in added.items():
            used[name] += amount

    workloads = [step for step in steps if step.object.type in REPLICATED]
    growth = list(map(_growth, workloads))
    room = {name: planned[name] - used[name] - sum(each.get(name, 0) for each in growth) for name in planned}
    for step, added in zip(workloads, growth, strict=True):
        surge = _pod(mapping(_template(step.before), "spec")) if _must_surge(step) else {}
        takes = (name for name in room if added.get(name, 0) > 0 or surge.get(name))
        if over := [name for name in takes if surge.get(name, 0) > room[name]]:
            why = "but not all its pods fit" if any(room[name] < 0 for name in over) else "but no extra pod fits"
            message = f"{step.object} would be accepted, {why} the quota {quota.name} for {some(over)}."
            yield over_quota(step.object, quota.name)._replace(cause="pods-refused", message=message)


def _must_surge(step: Step) -> bool:
    """Whether a rollout may stop no old pod before a new one runs. The default of 25% of 3 pods is none."""
    replicas = number(step.after, "spec", "replicas") or 0
    allowed = str(mapping(step.after, "spec", "strategy", "rollingUpdate").get("maxUnavailable", 1))
    pods = int(allowed[:-1]) * replicas // 100 if allowed.endswith("%") and allowed[:-1].isdecimal() else allowed
    rolls = number(step.before, "spec", "replicas") and _template(step.before) != _template(step.after)
    return bool(rolls and replicas) and pods in (0, "0")


def _template(workload: Json) -> Json:
    return mapping(workload, "spec", "template")


def _amounts(written: Json) -> dict[str, Decimal]:
    return {name: amount for name, value in written.items() if (amount := quantity(value)) is not None}


def _difference(before: Usage, after: Usage) -> Usage:
    return {name: after.get(name, 0) - before.get(name, 0) for name in {*before, *after}}


def _usage(step: Step, body: Json) -> Usage:
    """Returns what the API server charges for the object itself."""
    if not body:
        return {}
    usage: dict[str, Decimal | int] = {f"count/{step.resource}": 1, step.resource: 1}
    spec = mapping(body, "spec")
    if step.object.type == ids.POD:
        usage |= _pod(spec)
    elif step.object.type == ids.SERVICE and spec.get("type") in ("NodePort", "LoadBalancer"):
        is_automatic = spec.get("allocateLoadBalancerNodePorts") is not False
        usage["services.nodeports"] = sum(is_automatic or "nodePort" in port for port in mappings(spec, "ports"))
        usage["services.loadbalancers"] = int(spec["type"] == "LoadBalancer")
    elif step.object.type == ids.CLAIM:
        usage |= _claim(spec)
    return usage


def _claim(spec: Json) -> Usage:
    size = _amounts(mapping(spec, "resources", "requests")).get("storage", 0)
    usage: Usage = {"requests.storage": size, "persistentvolumeclaims": 1}
    of_class = {f"{text(spec, 'storageClassName')}.storageclass.storage.k8s.io/{name}": usage[name] for name in usage}
    return {**usage, **of_class, "count/persistentvolumeclaims": 1}


def _growth(step: Step) -> Usage:
    """Returns what the workload's controller would add."""
    added = dict(_difference(_pods(step.before), _pods(step.after)))
    for claim in step.claims:
        for name, amount in _claim(mapping(claim, "spec")).items():
            added[name] = added.get(name, 0) + amount
    return added


def _pods(workload: Json) -> Usage:
    replicas = number(workload, "spec", "replicas")
    one = _pod(mapping(_template(workload), "spec")) if workload else {}
    return {name: amount * (1 if replicas is None else replicas) for name, amount in one.items()}


def _pod(spec: Json) -> Usage:
    """A pod takes the sum of what runs together, or what one init container takes if that is more."""
    usage: dict[str, Decimal | int] = {"pods": 1, "count/pods": 1}
    starters = mappings(spec, "initContainers")
    for container in (*mappings(spec, "containers"), *(c for c in starters if c.get("restartPolicy") == "Always")):
        for name, amount in _container(container).items():
            usage[name] = usage.get(name, 0) + amount
    for container in starters:
        usage |= {name: max(amount, usage.get(name, 0)) for name, amount in _container(container).items()}
    return usage


def _container(container: Json) -> Usage:
    limits = _amounts(mapping(container, "resources", "limits"))
    requests = limits | _amounts(mapping(container, "resources", "requests"))
    usage = {f"limits.{name}": amount for name, amount in limits.items()}
    return usage | requests | {f"requests.{name}": amount for name, amount in requests.items()}
