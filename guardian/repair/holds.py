"""The reasons to hold a repair. A reason contains no time or count, because each new reason is announced."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES
from guardian.checks.drift.compare import mismatches
from guardian.checks.records import has_stopped_at_a_hook, running_hooks
from guardian.core import ids
from guardian.core.drift import Change
from guardian.core.fields import Json, moment, number
from guardian.core.ids import ObjectId, ReleaseId, annotated_release
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.record import record_name
from guardian.core.repair import ABANDONED, Action, Permit, Proof, RepairRequest
from guardian.core.text import Passage, printable, some
from guardian.core.times import format_duration
from guardian.core.view import Need, ReleaseView, is_gone
from guardian.health.specs import TEMPLATE_PATHS, pod_template
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.effects import Effects, is_kept
from guardian.helm.objects import hook_manifests, require_one_reading
from guardian.repair.plan import Plan, RepairContext
from guardian.repair.proof import (
    REPLICAS,
    ROLLBACK_HOOKS,
    Document,
    checksum_of,
    documents_of,
    helms_writes,
    proven_documents,
    read_live,
    removes,
)
from guardian.repair.records import open_record
from guardian.rules.decide import open_window, repair_rule
from guardian.rules.schema import Rules

_LONGEST_MESSAGE = 1900


class Hold(NamedTuple):
    """Why a repair is held, and what would lift that in a repair by hand."""

    reason: str
    lifted_by: tuple[Permit, ...] = ()
    remedies: tuple[Passage, ...] = ()  # what a person can do instead
    refuses: bool = False  # No flag or wait lifts it, so users are told that the repair is refused.

    def __str__(self) -> str:
        return printable(with_remedies(self.reason, self.remedies))


def with_remedies(text: str, remedies: tuple[Passage, ...]) -> str:
    """A text that is too long for an outcome is cut before the commands, which are of no use in part."""
    if not remedies:
        return text
    commands = f". To finish, {' ; then '.join(map(str, remedies))} "
    return printable(text, max(_LONGEST_MESSAGE - len(commands), 300)) + commands


def by_state(request: RepairRequest, memory: Memory, view: ReleaseView, now: float) -> Iterator[Hold]:
    """Yields the reasons to hold a repair that are known before it is planned."""
    if not view.complete:
        yield Hold(_why_incomplete(request, view))
    if request.rule and not memory.lifecycle.seen_deployed and (not view.records or view.status == "uninstalling"):
        yield Hold("it was never seen deployed")
    if request.force:
        return
    override = "" if request.rule else "; --force overrides that"
    # A repair that was interrupted is finished by running it again, as the same rule or by hand again.
    intent = memory.repairs.intent
    running = intent.request if intent and now - intent.began < ABANDONED else request
    if (running.action, running.rule) != (request.action, request.rule):
        yield Hold(f"a {running.action} of it is under way{override}")
    if manager := view.manager or memory.observed.manager:
        yield Hold(f"it is managed by {manager}{override}", (Permit.FORCE,))
    elif view.manager is None and view.body and not view.body.problem:
        yield Hold(f"the guardian could not read whether k3s or RKE2 manages the release{override}")
    if hooks := running_hooks(view):
        yield Hold(f"the hook {some(hooks)} is still running{override}")


def by_age(view: ReleaseView, older_than: float, now: float) -> Iterator[Hold]:
    """Yields a reason if Helm's operation is so young that its Helm may still be at work."""
    began = view.operation_began
    if began is not None and now - began < older_than and not has_stopped_at_a_hook(view):
        yield Hold(
            f"it has been {view.status} for less than {format_duration(older_than)}, so its Helm may still be at work;"
            " if you know that it is not, pass --older-than 0s"
        )


def by_plan(request: RepairRequest, view: ReleaseView, plan: Plan) -> Iterator[Hold]:
    """Yields the reasons to hold a repair because of what its plan would do.

    Anyone who can write a Secret in a namespace can forge a record there, and must not gain the guardian's rights in
    other namespaces.
    """
    outside = [obj for obj in plan.touches if obj.namespace != view.release.namespace]
    if outside and not request.outside_namespace:
        reason = f"it would touch {some(outside, 10)}, outside the namespace {view.release.namespace}"
        yield Hold(f"{reason}; {request.outside_permit} allows that", (Permit.OUTSIDE_NAMESPACE,))
    if not request.volumes:
        for risk in _risks_to_data(plan.effects):
            yield Hold(f"{risk} (allow it with --volumes, or 'volumes: true')", (Permit.VOLUMES,))
    if request.rule and plan.waits_for:
        yield Hold(f"it waits for the old {plan.waits_for[-1]} to go")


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


class RepairLimits:
    """Keeps the counts current as memories change, so that a question costs the same in a fleet of any size.

    A reason holds no time or count, since each new reason is announced.
    """

    def __init__(self, rules: Callable[[], Rules], own_release: ReleaseId | None, memories: Iterable[Memory]) -> None:
        self._rules, self._own_release = rules, own_release
        self._lock = threading.Lock()
        self._with_findings: dict[ReleaseId, Memory] = {}
        self._needing: set[ReleaseId] = set()
        self._counted_by = rules()
        self._started: dict[ReleaseId, tuple[float, ...]] = {}
        self._reserved: dict[ReleaseId, float] = {}
        for memory in memories:
            self.track(memory)

    def track(self, memory: Memory) -> None:
        release = memory.release
        with self._lock:
            self._with_findings.pop(release, None)
            self._started.pop(release, None)
            if memory.findings:
                self._with_findings[release] = memory
            if memory.repairs.started:
                self._started[release] = memory.repairs.started
            if _needs_repair(memory, self._counted_by):
                self._needing.add(release)
            else:
                self._needing.discard(release)
            if release not in self._needing or self._reserved.get(release) in memory.repairs.started:
                self._reserved.pop(release, None)

    def holds(self, memory: Memory, now: float) -> list[str]:
        """Returns the reasons why no rule may repair this release now."""
        with self._lock:
            return list(self._holds(memory, now))

    def reserve(self, memory: Memory, now: float) -> list[str]:
        """Like `holds`. If there is no reason, the repair counts from this moment, before its intent is saved."""
        with self._lock:
            reasons = list(self._holds(memory, now))
            if not reasons and not memory.repairs.intent:
                self._reserved[memory.release] = now
            return reasons

    def release(self, release: ReleaseId) -> None:
        """Ends a reservation, once it is certain whether the intent was saved."""
        with self._lock:
            self._reserved.pop(release, None)

    def _holds(self, memory: Memory, now: float) -> Iterator[str]:
        rules, intent = self._rules(), memory.repairs.intent
        settings = rules.repairs
        if memory.lifecycle.imported:  # This reason stands alone, so that it is announced only once.
            yield "it was imported from an export, so a person must start its restore, with 'guardian repair'"
            return
        if settings.mode == "disabled":
            yield "repairs are disabled"
        if memory.release == self._own_release or memory.observed.chart == "helm-guardian":
            yield "it is the guardian's own release"
        if memory.lifecycle.state is State.ACCEPTED:
            yield "its removal was accepted"
        if memory.silenced(now):
            yield "it is silenced"
        elif window := open_window(rules, memory, now):
            yield f"it is silenced by the window {window.name}"
        if intent and intent.request.rule:
            return  # an interrupted repair was counted when it began
        if intent:
            yield "another repair of it is under way"
        if rules is not self._counted_by:
            self._counted_by = rules
            self._needing = {release for release, other in self._with_findings.items() if _needs_repair(other, rules)}
        if len(self._needing) > settings.halt_above:
            yield f"more than {settings.halt_above} releases need repair at once (haltAbove)"
        everyones = [time for times in self._started.values() for time in times]
        everyones += [time for release, time in self._reserved.items() if release != memory.release]
        limits = ("perRelease", settings.per_release, memory.repairs.started), ("total", settings.total, everyones)
        for name, limit, times in limits:
            if sum(now - time < limit.seconds for time in times) >= limit.number:
                yield f"the limit '{name}' on repairs is reached"


def _needs_repair(memory: Memory, rules: Rules) -> bool:
    """An imported release waits for a person, and must not halt the repairs of the others meanwhile."""
    firing = (finding for finding in memory.all_findings if finding.state == "firing")
    return not memory.lifecycle.imported and any(repair_rule(rules, finding, memory) for finding in firing)


def holds_by_proof(context: RepairContext, plan: Plan) -> Iterator[str]:
    """Yields a reason if a rule's plan rests on what only a record says."""
    proof = context.memory.proof
    if not context.request.rule or plan.source is None or not plan.touches:
        return
    if proof and proof.forbidden and context.rules.repairs.mode != "enforce":
        return  # A daemon that only plans needs no right to write, and then cannot prove anything.
    if why := next(_doubts(context, plan, plan.source, proof), ""):
        yield f"{why}, and a record can be forged; read the plan of 'guardian repair', which can do it by hand"


def _doubts(context: RepairContext, plan: Plan, source: Json, proof: Proof | None) -> Iterator[str]:
    view = context.view
    from_backup = not view.records or view.status == "superseded" or is_gone(view.namespace)
    is_a_copy = proof and not from_backup and all(record.uid != proof.uid for record in view.records)
    if proof is None or is_a_copy or checksum_of(source) != proof.checksum:
        yield f"the guardian has not seen revision {number(source, 'version')} take effect as its record has it now"
        return
    proven = proven_documents(view.release, source, proof)
    if context.request.action is Action.ROLLBACK:
        unproven = [each.id for each in documents_of(view.release, source, crds=False) if each.id in proof.unproven]
    else:
        # If the record lists what a proven object needs, the repair writes the record's document for it.
        doubted = {each for obj in proof.unproven for each in (obj, obj._replace(namespace=""))}
        allowed = set(_restorable(context, proven)) - doubted
        unproven = [obj for obj in plan.touches if obj not in allowed]
    if unproven:
        lack = " (it lacks the right to update, which that check needs)" if proof.forbidden else ""
        yield f"the guardian has not seen {some(unproven)} live as the record has it{lack}"
    if context.request.action is Action.ROLLBACK:
        if hook_manifests(source, *ROLLBACK_HOOKS):
            yield "Helm would run a rollback hook, which only the record vouches for"
        yield from _rollback_doubts(context, source, proof)


def _restorable(context: RepairContext, proven: list[Document]) -> Iterator[ObjectId]:
    """Yields the proven objects, and what they need. Anyone who can forge a record can also make its Secrets live."""
    is_real = any(not each.in_crds and each.id.kind != "Secret" for each in proven)
    for obj, body, in_crds in proven:
        if is_real or not in_crds:
            yield from (obj, obj._replace(namespace=""))
        if is_real:
            yield from map(ids.namespace_id, (obj.namespace, context.view.release.namespace))
        if obj.type in TEMPLATE_PATHS and (template := pod_template(obj.type, body, obj.namespace)):
            yield from _copied(context.memory, (*template.required, *template.pull_secrets))
    users, seen = {each.id for each in proven}, SEEN_DEPENDENCIES.of(context.memory)
    yield from _copied(
        context.memory, (each.id for each in seen if each.need is Need.REFERENCED and each.user in users)
    )


def _copied(memory: Memory, needed: Iterable[ObjectId]) -> set[ObjectId]:
    return {each.id for each in (memory.backup.dependencies if memory.backup else ())}.intersection(needed)


def _rollback_doubts(context: RepairContext, target: Json, proof: Proof) -> Iterator[str]:
    """Helm deletes the objects and fields that a failed record lists and the target lacks. That record has no proof."""
    api, view = context.api, context.view
    failed: list[Document] = []
    for record in view.records:
        try:
            release = open_record(api, record)
            if record.revision > (number(target, "version") or 0):
                require_one_reading(release)
                failed += documents_of(view.release, release, crds=False)
        except (BadRecord, BadManifest):
            if record is view.records[-1]:
                raise
            continue  # The plan does not use such a record either.
        # Helm takes the newest record by the number in its body, and the target by its name.
        if (number(release, "version"), record.name) != (record.revision, record_name(view.release, record.revision)):
            yield f"the record {record.name} is not numbered as Helm numbers one"
    wanted = {each.id: each for each in documents_of(view.release, target, crds=False)}
    live = {each.id: read_live(api, context.discovery, each)[1] for each in [*failed, *wanted.values()]}
    own = [each for each in live.values() if each and annotated_release(each) == view.release]
    for obj, body, _ in failed:
        if (now := live[obj]) is None:
            continue
        if obj in wanted:
            if removes(body, wanted[obj].body, now):
                yield f"Helm would remove fields of {obj} that it did not set, because a failed record lists them"
        elif not is_kept(now):
            is_new = (moment(now, "metadata", "creationTimestamp") or 0) >= int(proof.time)
            if not (is_new and now in own):
                yield f"Helm would delete {obj}, which no failed revision was seen to create"
    if not any(time > proof.time for each in own for time in helms_writes(each)):
        edited = [obj for obj, each in wanted.items() if _was_edited(each.body, live[obj])]
        if edited:
            yield f"Helm would undo changes to {some(edited)}, although no failed revision was seen to change anything"


def _was_edited(document: Json, live: Json | None) -> bool:
    return live is None or any(
        each.change is not Change.ADDED and each.steps != REPLICAS for each in mismatches(document, live)
    )
