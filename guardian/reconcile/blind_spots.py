"""Finds what could not be read of a release, and could hide a finding that the rules would report. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from guardian.checks.dependencies.needs import custom_resources, webhooks_of
from guardian.core import ids
from guardian.core.dependencies import Need
from guardian.core.finding import WORKLOAD_CHECKS, Check, Finding, Subject
from guardian.core.ids import Kind, ObjectId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.view import Gap, LiveObject, ReleaseView, Unseen
from guardian.health.workloads import has_health
from guardian.rules.decide import deciding_rule, ignores_path
from guardian.rules.match import matches_release
from guardian.rules.schema import Rules

_OF_ANY_OBJECT = (Check.OBJECT_MISSING, Check.OBJECT_TERMINATING, Check.OBJECT_RECREATED, Check.OBJECT_DRIFTED)
_CALLERS = (ids.API_SERVICE, *ids.WEBHOOK_CONFIGURATIONS)
_EVENT, _ENDPOINT_SLICE = Kind("", "Event"), Kind("discovery.k8s.io", "EndpointSlice")


class _Question(NamedTuple):
    """What some checks could not tell about an object, and the lists that would have told them."""

    checks: Iterable[Check]
    object: ObjectId | None
    kinds: Sequence[Kind]
    namespace: str
    cause: str | None = None  # if the checks could find only this one


def blind_spots(view: ReleaseView, memory: Memory, rules: Rules, unread: Sequence[Gap]) -> tuple[Gap, ...]:
    """Returns the gaps that leave the view incomplete, and those among `unread` that a check needs."""
    gaps: list[Gap] = []
    if not view.complete:
        gaps += view.gaps or [Gap(f"the release {view.release}", "it changed while it was read; try again")]
    for obj, (gap, path) in view.uncompared.items():
        if _reports(rules, memory, Check.OBJECT_DRIFTED, obj) and not (path and ignores_path(rules, memory, obj, path)):
            gaps.append(gap._replace(checks=(Check.OBJECT_DRIFTED,)))
    for question in _open_questions(view, memory, rules) if unread and view.known else ():
        checks = tuple(c for c in question.checks if _reports(rules, memory, c, question.object, question.cause))
        gaps += [
            gap._replace(checks=checks)
            for gap in unread
            if checks and gap.read and gap.read.kind in question.kinds
            if gap.read.namespace in (None, question.namespace)
        ]
    return tuple(dict.fromkeys(gaps))


def _reports(rules: Rules, memory: Memory, check: Check, obj: ObjectId | None, cause: str | None = None) -> bool:
    """Whether the rules would report some finding of this check on this object."""
    findings = (
        Finding(check, memory.release, "", "", 0, 0, object=obj, cause=each, down=down)
        for each in ([cause] if cause else [None, *check.spec.causes])
        for down in (False, True)
    )
    return any(not deciding_rule(rules, finding, memory).ignore for finding in findings)


def _open_questions(view: ReleaseView, memory: Memory, rules: Rules) -> Iterator[_Question]:
    if view.is_present and not memory.lifecycle.removal:
        yield from _about_objects(view, memory)
        yield from _about_backends(view)
        if memory.observed.namespace_labels is None:
            yield from _about_namespace_labels(memory, rules)
    elif memory.lifecycle.state is State.ACCEPTED and view.surroundings.callers is None:
        # Only a release that reached beyond its namespace can have left a webhook or an APIService behind.
        reached_out = any(not obj.id.namespace for obj in memory.observed.objects)
        if reached_out or any(finding.check is Check.BACKEND_MISSING for finding in memory.findings):
            yield _Question([Check.BACKEND_MISSING], None, _CALLERS, "")


def _about_objects(view: ReleaseView, memory: Memory) -> Iterator[_Question]:
    around, remembered = view.surroundings, memory.dependencies
    needs = {holder.id: Need.REFERENCED for holder in remembered.data}
    needs |= {seen.id: seen.need for seen in remembered.seen}
    needs |= {obj: dependency.need for obj, dependency in around.dependencies.items()}
    for obj in {**view.last_deployed_declared, **view.declared, **needs}:
        seen = view.lookup(obj)
        if isinstance(seen, LiveObject) and seen.health and seen.health.diagnoses is None:
            yield _Question(WORKLOAD_CHECKS, obj, (ids.POD, _EVENT), obj.namespace)
        if seen is not Unseen.SKIPPED:
            continue
        about = _Question((), obj, [obj.type], obj.namespace)
        if obj in view.declared:
            yield about._replace(checks=_OF_ANY_OBJECT)
        elif need := needs.get(obj):
            cause = Need.REFERENCED if need is Need.STATEFUL_CLAIM else need
            yield about._replace(checks=[Check.DEPENDENCY_MISSING], cause=cause)
        if obj.type in ids.HOLD_DATA and needs.get(obj) is not Need.CRD:
            yield about._replace(checks=[Check.DATA_LOST])
        if has_health(obj.type) and (obj not in needs or obj.type in ids.WORKLOADS):
            yield about._replace(checks=WORKLOAD_CHECKS)
        if obj.type in (ids.SERVICE, *_CALLERS):
            yield about._replace(checks=[Check.BACKEND_MISSING])
    for owner in () if around.owners_searched else custom_resources(view).values():
        namespace = owner.namespace or view.release.namespace
        for kind in ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET:
            checks = Check.DEPENDENCY_MISSING, *WORKLOAD_CHECKS
            yield _Question(checks, ObjectId(*kind, namespace, ""), [kind], namespace)


def _about_backends(view: ReleaseView) -> Iterator[_Question]:
    around = view.surroundings
    for service in (service for service, selects in around.selects_pods.items() if selects is None):
        yield _Question([Check.BACKEND_MISSING], service, [ids.POD], service.namespace, "selector")
    for obj, spec in webhooks_of(view):
        for service in (hook.service for hook in spec.fail_closed if hook.service):
            if around.has_endpoints.get(service, True) is None:
                yield _Question([Check.BACKEND_MISSING], obj, [_ENDPOINT_SLICE], service.namespace, "webhook")


def _about_namespace_labels(memory: Memory, rules: Rules) -> Iterator[_Question]:
    """A rule that selects namespaces by their labels may make a finding fire that would otherwise pass."""
    for rule in rules.rules:
        if rule.ignore or rule.match is None or rule.match.namespace_selector is None:
            continue
        if matches_release(rule.match.model_copy(update={"namespace_selector": None}), memory):
            checks = rule.check or [check for check in Check if check.spec.subject is not Subject.GUARDIAN]
            yield _Question(checks, None, [ids.NAMESPACE], memory.release.namespace)
