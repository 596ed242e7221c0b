"""The check on what a release needs and its manifest does not list."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from guardian.checks.data.state import HELD_DATA, last_uid
from guardian.checks.dependencies.needs import (
    DEPENDENCY_MISSING,
    SEEN_DEPENDENCIES,
    SeenDependency,
    forbidden_objects,
    operated_places,
    pull_account,
    pull_secrets,
)
from guardian.checks.evidence import Evidence
from guardian.checks.interface import Check, CheckContext, Question, Remembered
from guardian.checks.objects import API_REMOVED
from guardian.checks.presence import RELEASE_VANISHED
from guardian.checks.workloads.check import WORKLOAD_FAILING
from guardian.core import ids
from guardian.core.finding import BROKEN_REFERENCE, Actor, Finding
from guardian.core.ids import ObjectId, defines
from guardian.core.memory import Memory
from guardian.core.text import some
from guardian.core.times import MINUTE
from guardian.core.view import CustomSpec, Dependency, LiveObject, Need, PodTemplate, ReleaseView, Unseen, is_gone

_OPERATOR_REACTS = 2 * MINUTE  # A workload that goes this soon after its owner's spec changed was meant to go.
_DEFAULT_WAIT = MINUTE  # the default rule's `for`
_POD_CAUSES = ("missing-config", "volume", "pods-refused", "image-pull")


def _update(previous: Memory, memory: Memory, view: ReleaseView, now: float) -> tuple[SeenDependency, ...]:
    """Returns the dependencies that have been seen to exist, and that the release still needs."""
    current, before = view.surroundings.dependencies, SEEN_DEPENDENCIES.of(memory)
    if not (current or before):
        return ()
    known, held = {seen.id for seen in before}, HELD_DATA.of(memory)
    # An upgrade that moves a CRD from the manifest to crds/ deletes it, so it is never seen as a dependency.
    known.update(each.id for each in (*held.holders, *(loss.holder for loss in held.losses)) if each.id.type == ids.CRD)
    kept = {
        obj: SeenDependency(obj, dependency.need, next(iter(dependency.users), None))
        for obj, dependency in current.items()
        if dependency.need in (Need.REFERENCED, Need.CRD)
        and (obj in known or dependency.proven or isinstance(view.lookup(obj), LiveObject))
    }
    # A workload that is missing or could not be read has not stopped needing what it needed.
    for seen in before:
        if seen.need is Need.REFERENCED and not all(map(view.is_settled, _named_by(seen, view))):
            kept.setdefault(seen.id, seen)
    return (*kept.values(), *_operated(memory, view, now))


def _named_by(seen: SeenDependency, view: ReleaseView) -> list[ObjectId]:
    """Returns the objects that tell whether the dependency is still needed: its user, and that user's account."""
    if seen.user is None:
        return []
    template = _template(seen.user, view) if seen.id.kind == "Secret" else None
    account = pull_account(seen.user, template) if template else None
    return [seen.user, account] if account and view.lookup(account) is not Unseen.SKIPPED else [seen.user]


def _template(user: ObjectId | None, view: ReleaseView) -> PodTemplate | None:
    seen = view.lookup(user) if user else None
    return seen.spec if isinstance(seen, LiveObject) and isinstance(seen.spec, PodTemplate) else None


def _operated(memory: Memory, view: ReleaseView, now: float) -> Iterator[SeenDependency]:
    before, current = _by_owner(SEEN_DEPENDENCIES.of(memory)), _owned_now(view)
    for owner in (owner for owner in {**before, **current} if owner in view.declared):
        live, earlier = view.lookup(owner), before.get(owner, [])
        if not isinstance(live, LiveObject) or not view.surroundings.owners_searched:
            yield from earlier
            continue
        generation = live.spec.generation if isinstance(live.spec, CustomSpec) else 0
        changed = earlier and generation and earlier[0].generation not in (0, generation)
        changed_at = now if changed else earlier[0].changed_at if earlier else 0
        if owner in current:
            yield from (
                SeenDependency(obj, Need.OPERATOR_MADE, owner, generation, changed_at) for obj in current[owner]
            )
            continue
        if live.health and live.health.idle:
            continue
        if now - changed_at >= _OPERATOR_REACTS or memory.finding(DEPENDENCY_MISSING, earlier[0].id):
            yield from earlier


def step(context: CheckContext) -> None:
    view, seen_ids = context.view, {seen.id for seen in SEEN_DEPENDENCIES.of(context.memory)}
    for obj, dependency in view.surroundings.dependencies.items():
        seen = view.lookup(obj)
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED):
            context.carry_object(obj, [DEPENDENCY_MISSING])
        elif not is_gone(seen) or obj.type in ids.WORKLOADS or obj not in seen_ids:
            continue
        elif dependency.need is Need.CRD:
            _crd(context, obj)
        elif dependency.need is Need.REFERENCED and (obj.type != ids.CLAIM or seen is Unseen.ABSENT):
            _reference(context, obj, dependency)
    for seen_before in SEEN_DEPENDENCIES.of(context.memory):
        sources = _named_by(seen_before, view) or [seen_before.id]
        if seen_before.id not in view.surroundings.dependencies and any(map(view.is_unread, sources)):
            context.carry_object(seen_before.id, [DEPENDENCY_MISSING])
    current = _owned_now(view)
    for owner, earlier in _by_owner(SEEN_DEPENDENCIES.of(context.memory)).items():
        # The workloads of a cluster-scoped owner can be in a namespace whose list has failed.
        unread = any(view.lookup(each.id) in (Unseen.UNKNOWN, Unseen.SKIPPED) for each in earlier)
        if not view.surroundings.owners_searched or (unread and owner not in current):
            for each in earlier:
                context.carry_object(each.id, [DEPENDENCY_MISSING])
        elif owner not in current and view.is_settled(owner) and not _is_well(view, owner):
            _operator_made(context, owner, [each.id for each in earlier])


def without_explained(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops a missing reference once pods fail for it, and a missing CRD whose instances have ApiRemoved."""
    failing = {f.object: f for f in findings if f.check is WORKLOAD_FAILING and f.cause in _POD_CAUSES}

    unserved = [f.object.type for f in findings if f.check is API_REMOVED and f.object]

    def is_explained(finding: Finding) -> bool:
        dependency = view.surroundings.dependencies.get(finding.object) if finding.object else None
        if finding.check is not DEPENDENCY_MISSING or dependency is None or finding.object is None:
            return False
        if dependency.need is Need.CRD:
            return any(defines(finding.object, kind) for kind in unserved)
        if finding.object.type == ids.CLAIM and isinstance(view.lookup(finding.object), LiveObject):
            return False  # Only this finding says how to keep the data.
        by_pods = (failing[user] for user in dependency.users if user in failing)
        return any(
            _fail_for(pods, finding.object, view) and (pods.state != "waiting" or finding.state == "waiting")
            for pods in by_pods
        )

    return [finding for finding in findings if not is_explained(finding)] if failing or unserved else findings


def _fail_for(pods: Finding, obj: ObjectId, view: ReleaseView) -> bool:
    if pods.cause != "image-pull":
        return (obj.kind, obj.name) in pods.lacks
    template = _template(pods.object, view)
    return bool(pods.object and template and obj in pull_secrets(pods.object, template, view.lookup))


def _consequence(obj: ObjectId, users: tuple[ObjectId, ...], view: ReleaseView) -> str:
    pulling = [user for user in users if (template := _template(user, view)) and obj not in template.required]
    if blocked := [user for user in users if user not in pulling]:
        return f"the next pod of {some(blocked)} cannot start without it."
    return (
        f"{some(pulling)} pulled images with it. The kubelet goes on without it,"
        " so the next pod fails only if it must pull an image that needs this login."
    )


def _reference(context: CheckContext, obj: ObjectId, dependency: Dependency) -> None:
    memory, seen = context.memory, context.view.lookup(obj)
    state = "is being deleted" if isinstance(seen, LiveObject) else "is gone"
    maker = " If one of the chart's hooks made it, that hook must run again." if context.view.hooks else ""
    # After a restore the release is not whole yet, so the alarm of its removal must pass to this finding with no gap.
    after_restore = memory.finding(RELEASE_VANISHED) or memory.repairs.restoring
    is_new = not memory.finding(DEPENDENCY_MISSING, obj)
    explain = context.hints.guardian("explain", memory.release)
    outside = ["--outside-namespace"] * (obj.namespace not in ("", memory.release.namespace))
    context.report(
        DEPENDENCY_MISSING,
        f"{obj} {state}, and {_consequence(obj, dependency.users, context.view)}"
        f" The manifest does not list it, so Helm will not bring it back.{maker}",
        context.restoring(explain, *outside) if memory.backup else explain,
        obj=obj,
        since=context.now - _DEFAULT_WAIT if after_restore and is_new else None,
        cause=Need.REFERENCED.value,
        down=context.is_down(dependency.users),
    )


def _crd(context: CheckContext, crd: ObjectId) -> None:
    if context.is_stale:
        return
    context.report(
        DEPENDENCY_MISSING,
        f"{crd} is gone or being deleted, and all its instances with it."
        " The chart has it in crds/, which no upgrade installs.",
        context.restoring(context.hints.guardian("explain", context.memory.release), "--outside-namespace"),
        obj=crd,
        cause=Need.CRD.value,
    )


def _is_well(view: ReleaseView, owner: ObjectId) -> bool:
    """Whether a custom resource says that it works. Its operator may have scaled it to nothing.

    A status that still counts ready pods was written before the last workload went, so it proves nothing.
    """
    health = view.health(owner)
    return health is not None and health.is_current and not (health.unproven or health.counts_pods)


def _operator_made(context: CheckContext, owner: ObjectId, workloads: list[ObjectId]) -> None:
    context.report(
        DEPENDENCY_MISSING,
        f"{owner} owned {some(workloads)}, and now owns no workload. Check that its operator is running.",
        context.hints.kubectl("describe", owner),
        obj=workloads[0],
        cause=Need.OPERATOR_MADE.value,
        down=True,
    )


def _by_owner(remembered: tuple[SeenDependency, ...]) -> dict[ObjectId, list[SeenDependency]]:
    found = defaultdict(list)
    for seen in remembered:
        if seen.need is Need.OPERATOR_MADE and seen.user:
            found[seen.user].append(seen)
    return found


def _owned_now(view: ReleaseView) -> dict[ObjectId, list[ObjectId]]:
    found = defaultdict(list)
    for obj in sorted(view.operated):
        if not is_gone(view.lookup(obj)):
            found[view.surroundings.dependencies[obj].users[0]].append(obj)
    return found


def _accept(seen: tuple[SeenDependency, ...], accepted: Collection[Finding]) -> tuple[SeenDependency, ...]:
    objects = {finding.object for finding in accepted}
    owners = {owner for owner, owned in _by_owner(seen).items() if owned[0].id in objects}
    return tuple(each for each in seen if each.id not in objects and each.user not in owners)


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    for obj, need in forbidden_objects(view, memory).items():
        if need and obj not in view.declared:
            yield Question.about(obj, [DEPENDENCY_MISSING], Need.REFERENCED if need is Need.STATEFUL_CLAIM else need)
    for place in () if view.surroundings.owners_searched else operated_places(view):
        yield Question.about(place, [DEPENDENCY_MISSING])


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    return evidence.deleter(finding.object, last_uid(memory, finding.object)) if finding.object else None


CHECK = Check(
    reports=(DEPENDENCY_MISSING,),
    step=step,
    remembers=Remembered(SEEN_DEPENDENCIES, _update, _accept, portable=lambda seen: seen),
    questions=_questions,
    without_explained=without_explained,
    can_accept=lambda finding: finding.cause in (Need.CRD, Need.OPERATOR_MADE, BROKEN_REFERENCE),
    blame=_blame,
)
