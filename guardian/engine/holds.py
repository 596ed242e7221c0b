"""Why a repair must not go ahead. Pure. A reason holds no time or count, since each new reason is announced."""

from collections.abc import Collection, Iterator

from guardian.detect.records import running_hooks
from guardian.model.finding import Finding
from guardian.model.memory import Memory
from guardian.model.repair import RepairRequest
from guardian.model.snapshot import ReleaseView
from guardian.model.text import some
from guardian.model.times import MINUTE
from guardian.repair.plan import Plan
from guardian.rules.repairs import repair_rule
from guardian.rules.schema import Rules

ABANDONED = 10 * MINUTE  # longer than any repair takes


def by_policy(
    memory: Memory, everyone: Collection[Memory], rules: Rules, now: float, *, own: bool, resuming: bool
) -> Iterator[str]:
    """What holds only a rule's repair."""
    settings = rules.repairs
    if settings.mode == "disabled":
        yield "repairs are disabled"
    if own:
        yield "it is the guardian's own release"
    if memory.accepted:
        yield "its removal was accepted"
    if memory.silenced(now):
        yield "it is silenced"
    if resuming:
        return  # it was counted when it began
    if memory.repair:
        yield "another repair of it is under way"
    if sum(any(_needs_repair(f, other, rules) for f in other.findings) for other in everyone) > settings.halt_above:
        yield f"more than {settings.halt_above} releases need repair at once (haltAbove)"
    limits = (("perRelease", settings.per_release, [memory]), ("total", settings.total, everyone))
    for name, limit, counted in limits:
        if sum(now - time < limit.seconds for other in counted for time in other.repaired) >= limit.number:
            yield f"the limit '{name}' is spent"


def by_state(request: RepairRequest, memory: Memory, view: ReleaseView, now: float) -> Iterator[str]:
    if not view.complete:
        yield "the look at it was incomplete"
    if request.rule and not memory.seen_deployed and (not view.records or view.status == "uninstalling"):
        yield "it was never seen deployed"
    if request.force:
        return
    override = "" if request.rule else "; --force overrides that"
    # The same repair twice is harmless, and is how one that was cut off is finished.
    if memory.repair and memory.repair.request.action is not request.action and now - memory.repair.began < ABANDONED:
        yield f"a {memory.repair.request.action} of it is under way{override}"
    if manager := view.manager or memory.manager:
        yield f"it is managed by {manager}{override}"
    elif view.manager is None and view.body and not view.body.problem:
        yield f"whether k3s or RKE2 manages it could not be read{override}"
    if hooks := running_hooks(view):
        yield f"the hook {some(hooks)} is still running{override}"


def by_plan(request: RepairRequest, view: ReleaseView, plan: Plan) -> Iterator[str]:
    """Whoever can write a Secret in a namespace can forge a record there, and must not gain our rights elsewhere."""
    outside = [obj for obj in plan.touches if obj.namespace != view.release.namespace]
    if outside and not request.outside_namespace:
        permit = "'outsideNamespace: true'" if request.rule else "--outside-namespace"
        home = view.release.namespace
        yield f"it would touch {some(outside, 10)}, outside the namespace {home}; {permit} allows that"
    if request.rule and plan.waits_for:
        yield f"it waits for the old {plan.waits_for[-1]} to go"


def _needs_repair(finding: Finding, memory: Memory, rules: Rules) -> bool:
    return finding.state == "firing" and repair_rule(rules, finding, memory) is not None
