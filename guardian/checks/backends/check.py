"""The check that traffic can reach a release's healthy pods, through its Services, APIServices and webhooks."""

from collections.abc import Collection, Iterator

from guardian.checks.dependencies.needs import (
    forbidden_objects,
    matches_a_template,
    selectors_of,
    templates_of,
    webhooks_of,
)
from guardian.checks.interface import Check, CheckContext, Question, Remembered
from guardian.checks.workloads.check import WORKLOAD_CHECKS
from guardian.core import ids
from guardian.core.finding import BROKEN_REFERENCE, Finding, FindingType, Subject
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory, Slot
from guardian.core.record import PENDING
from guardian.core.text import some
from guardian.core.view import ApiServiceSpec, LiveObject, ReleaseView, WebhooksSpec

_CALLERS = (ids.API_SERVICE, *ids.WEBHOOK_CONFIGURATIONS)
_ENDPOINT_SLICE = ids.Kind("discovery.k8s.io", "EndpointSlice")

BACKEND_MISSING = FindingType(
    "BackendMissing",
    Subject.OBJECT,
    "cannot be reached, although its pods are ready",
    causes=("selector", "api-service", "webhook", BROKEN_REFERENCE),
)

# The Services that have matched the release's pods, and the webhook configurations that have had their CA bundles.
WIRED: Slot[tuple[ObjectId, ...]] = Slot("backends", tuple[ObjectId, ...], ())


def _wired(before: Memory, memory: Memory, view: ReleaseView, now: float) -> tuple[ObjectId, ...]:
    """Returns the Services that have matched the release's pods, and the webhooks that have had a CA bundle.

    Some Services are for pods that the chart does not make, so selecting nothing is a fault only after a match.
    """
    wired = dict.fromkeys(obj for obj in WIRED.of(memory) if obj in view.declared)
    if others := [pair for pair in selectors_of(view) if pair[0] not in wired and pair[0] in view.declared]:
        # A Job's pods are meant to end, and its Service then selects nothing.
        templates = {obj: each for obj, each in templates_of(view, view.operated).items() if obj.type != ids.JOB}
        wired |= dict.fromkeys(
            service for service, selector in others if matches_a_template(service, selector, templates)
        )
    for obj, spec in webhooks_of(view):
        if spec.fail_closed and all(hook.has_ca for hook in spec.fail_closed) and obj in view.declared:
            wired[obj] = None
    return tuple(wired)


def step(context: CheckContext) -> None:
    view = context.view
    findings = (*context.found.values(), *context.carried.values())
    if view.status in PENDING or any(f.check in WORKLOAD_CHECKS or (f.object and f.down) for f in findings):
        # Helm is at work, or the workloads explain it. Whether the backend is at fault too cannot be told.
        context.carry(lambda f: f.check is BACKEND_MISSING and f.cause != BROKEN_REFERENCE and f.state != "waiting")
        return
    for service, selects in view.surroundings.selects_pods.items():
        if selects is None or (not selects and _has_unread_workload(view)):
            context.carry_object(service, [BACKEND_MISSING])
        elif not (selects or context.is_stale):
            message = f"{service} used to match the release's pods, and now selects no pod."
            _report(context, service, "selector", message)
    for obj in view.declared:
        seen = view.lookup(obj) if not obj.namespace else None
        if isinstance(seen, LiveObject) and isinstance(seen.spec, ApiServiceSpec) and not seen.spec.available:
            _api_service(context, obj, seen.spec)
        elif isinstance(seen, LiveObject) and isinstance(seen.spec, WebhooksSpec):
            _webhooks(context, obj, seen.spec)


def _has_unread_workload(view: ReleaseView) -> bool:
    """Such a workload may match a Service, and be scaled to zero."""
    return any(obj.type in ids.WORKLOADS and view.is_unread(obj) for obj in (*view.objects, *view.surroundings.objects))


def describe_callers(view: ReleaseView) -> str:
    """Returns a sentence on what still calls the Services of a release that has gone, if anything does."""
    callers = list(dict.fromkeys(caller.object for caller in view.surroundings.callers or ()))
    if not callers:
        return ""
    return f"Its Service is still the backend of {some(callers, 5)}, whose requests fail until that is deleted."


def check_callers(context: CheckContext) -> None:
    """Reports what a removal that was meant has left behind, since no other finding names it."""
    if context.view.surroundings.callers is None:
        context.carry(lambda finding: finding.check is BACKEND_MISSING)
    for caller in context.view.surroundings.callers or ():
        if caller.service_is_gone:
            message = f"{caller.object} still calls {caller.service}, which was deleted with the release."
            message += f" Delete {caller.object}."
            _report(
                context, caller.object, "api-service" if caller.object.type == ids.API_SERVICE else "webhook", message
            )


def _api_service(context: CheckContext, obj: ObjectId, spec: ApiServiceSpec) -> None:
    # An APIService that was down for as long as its pods were needs a moment after they are back.
    changes = (
        seen.health.changed for seen in context.view.objects.values() if isinstance(seen, LiveObject) and seen.health
    )
    since = max(filter(None, (spec.since, *changes)), default=None)
    message = (
        f"{obj} is not Available{spec.reason}, although the release's workloads look healthy."
        " Its API does not answer, and no namespace can finish terminating."
    )
    _report(context, obj, "api-service", message, None if context.memory.finding(BACKEND_MISSING, obj) else since)


def _webhooks(context: CheckContext, obj: ObjectId, spec: WebhooksSpec) -> None:
    # A webhook that is called by URL may have a public certificate, and then needs no bundle.
    had_ca, has_endpoints = obj in WIRED.of(context.memory), context.view.surroundings.has_endpoints
    for hook in spec.fail_closed:
        ready = has_endpoints.get(hook.service) if hook.service else True
        if not hook.has_ca and (hook.service or had_ca):
            problem = "has no CA bundle. A hook of the chart or a CA injector must fill that in"
        elif ready is False:
            problem = f"calls {hook.service}, which has no ready endpoints"
        else:
            if ready is None:
                context.carry_object(obj, [BACKEND_MISSING])
            continue
        message = (
            f"The webhook {hook.name} of {obj} {problem}. It fails closed, so every request that it covers is refused."
        )
        _report(context, obj, "webhook", message)
        return


def _report(context: CheckContext, obj: ObjectId, cause: str, message: str, since: float | None = None) -> None:
    context.report(BACKEND_MISSING, message, context.hints.kubectl("describe", obj), obj=obj, since=since, cause=cause)


def questions_on_callers(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    if memory.lifecycle.state is State.ACCEPTED and view.surroundings.callers is None:
        # Only a release that reached beyond its namespace can have left a webhook or an APIService behind.
        reached_out = any(not obj.id.namespace for obj in memory.observed.objects)
        if reached_out or any(finding.check is BACKEND_MISSING for finding in memory.findings):
            yield Question([BACKEND_MISSING], None, _CALLERS, "")


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    around = view.surroundings
    for obj in forbidden_objects(view, memory):
        if obj.type in (ids.SERVICE, *_CALLERS):
            yield Question.about(obj, [BACKEND_MISSING])
    for service in (service for service, selects in around.selects_pods.items() if selects is None):
        yield Question([BACKEND_MISSING], service, [ids.POD], service.namespace, "selector")
    for obj, spec in webhooks_of(view):
        for service in (hook.service for hook in spec.fail_closed if hook.service):
            if around.has_endpoints.get(service, True) is None:
                yield Question([BACKEND_MISSING], obj, [_ENDPOINT_SLICE], service.namespace, "webhook")


def _accept(wired: tuple[ObjectId, ...], accepted: Collection[Finding]) -> tuple[ObjectId, ...]:
    objects = {finding.object for finding in accepted}
    return tuple(obj for obj in wired if obj not in objects)


CHECK = Check(
    reports=(BACKEND_MISSING,),
    step=step,
    remembers=Remembered(WIRED, _wired, _accept, portable=lambda wired: wired),
    questions=_questions,
    # A pod's labels can change while none of the release's objects does.
    is_restless=lambda view, now: bool(view.surroundings.selects_pods),
    can_accept=lambda finding: finding.cause in ("selector", BROKEN_REFERENCE),
)
