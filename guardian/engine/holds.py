"""The reasons to hold a repair. A reason contains no time or count, because each new reason is announced."""

from collections.abc import Iterator

from guardian.detect.records import has_stopped_at_a_hook, running_hooks
from guardian.helm.effects import Effects
from guardian.model.memory import Memory
from guardian.model.repair import ABANDONED, RepairRequest
from guardian.model.snapshot import ReleaseView
from guardian.model.text import some
from guardian.model.times import format_duration
from guardian.repair.plan import Plan


def by_state(request: RepairRequest, memory: Memory, view: ReleaseView, now: float) -> Iterator[str]:
    """Yields the reasons to hold a repair that are known before it is planned."""
    if not view.complete:
        yield _why_incomplete(request, view)
    if request.rule and not memory.lifecycle.seen_deployed and (not view.records or view.status == "uninstalling"):
        yield "it was never seen deployed"
    if request.force:
        return
    override = "" if request.rule else "; --force overrides that"
    # A repair that was interrupted is finished by running it again, as the same rule or by hand again.
    intent = memory.repairs.intent
    running = intent.request if intent and now - intent.began < ABANDONED else request
    if (running.action, running.rule) != (request.action, request.rule):
        yield f"a {running.action} of it is under way{override}"
    if manager := view.manager or memory.observed.manager:
        yield f"it is managed by {manager}{override}"
    elif view.manager is None and view.body and not view.body.problem:
        yield f"the guardian could not read whether k3s or RKE2 manages the release{override}"
    if hooks := running_hooks(view):
        yield f"the hook {some(hooks)} is still running{override}"


def by_age(view: ReleaseView, older_than: float, now: float) -> Iterator[str]:
    """Yields a reason if Helm's operation is so young that its Helm may still be at work."""
    began = view.operation_began
    if began is not None and now - began < older_than and not has_stopped_at_a_hook(view):
        yield (
            f"it has been {view.status} for less than {format_duration(older_than)}, so its Helm may still be at work;"
            " if you know that it is not, pass --older-than 0s"
        )


def by_plan(request: RepairRequest, view: ReleaseView, plan: Plan) -> Iterator[str]:
    """Yields the reasons to hold a repair because of what its plan would do.

    Anyone who can write a Secret in a namespace can forge a record there, and must not gain the guardian's rights in
    other namespaces.
    """
    outside = [obj for obj in plan.touches if obj.namespace != view.release.namespace]
    if outside and not request.outside_namespace:
        permit = "'outsideNamespace: true'" if request.rule else "--outside-namespace"
        home = view.release.namespace
        yield f"it would touch {some(outside, 10)}, outside the namespace {home}; {permit} allows that"
    if not request.volumes:
        yield from (f"{risk} (allow it with --volumes, or 'volumes: true')" for risk in _risks_to_data(plan.effects))
    if request.rule and plan.waits_for:
        yield f"it waits for the old {plan.waits_for[-1]} to go"


def _risks_to_data(effects: Effects) -> Iterator[str]:
    """A claim that is not bound counts too, since it may bind at any moment."""
    if lost := [each.object for each in effects.data_deleted]:
        yield f"it would delete {some(lost, 10)}, and the data there"
    if effects.up_to_operator:
        yield f"it would change or delete {some(effects.up_to_operator, 10)}, whose operator may then delete data"
    if effects.unread:
        yield f"this user may not list {some(effects.unread)}, so the guardian cannot tell whether it would delete data"


def _why_incomplete(request: RepairRequest, view: ReleaseView) -> str:
    """Says which read failed. A rule's hold omits the error, which can differ at each try and would be announced."""
    if not view.gaps:
        problem = "Helm's records changed while they were read"
    elif request.rule:
        problem = f"{min(view.gaps).what} could not be read"
    else:
        problem = some(f"{gap.what} could not be read ({gap.reason})" for gap in sorted(view.gaps))
    return f"{problem}, so the check was incomplete; {'the guardian will try' if request.rule else 'try'} again"
