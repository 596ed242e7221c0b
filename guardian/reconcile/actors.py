"""Names the user behind a change, once a read shows that the user's request took effect."""

from collections.abc import Iterable
from dataclasses import replace

from guardian.core.attempt import Act, Attempt
from guardian.core.dependencies import defines
from guardian.core.drift import Difference, DriftedField
from guardian.core.finding import DELETION_CHECKS, Actor, Check, Finding
from guardian.core.ids import CLAIM, CRD, ObjectId, namespace_id
from guardian.core.memory import Memory
from guardian.core.record import LEAVING, record_name
from guardian.core.times import MINUTE
from guardian.core.trail import Entry
from guardian.core.view import LiveObject, Lookup, ReleaseView, Unseen, is_gone

SIMULTANEOUS = 0.05  # Of two requests within this many seconds, either may have been the first.


def took_effect(attempt: Attempt, attempts: Iterable[Attempt], view: ReleaseView) -> bool:
    """Whether the object has moved on as the edit would move it, and no later edit began from the same state."""
    edit, seen = attempt.edit, view.lookup(attempt.object)
    if not (edit and isinstance(seen, LiveObject) and seen.edits and seen.uid == attempt.uid):
        return False
    if seen.edits.version <= edit.version or seen.edits.generation < edit.generation:
        return False
    later = (a.edit for a in attempts if a.edit and a.uid == attempt.uid and a.time > attempt.time + SIMULTANEOUS)
    return not any(other.version == edit.version or 0 < edit.generation == other.generation for other in later)


def explains(attempt: Attempt, differences: Iterable[Difference]) -> bool:
    """Whether the edit wrote one of these fields."""
    if (edit := attempt.edit) is None:
        return False
    if edit.replicas is not None:  # Many writes of the status follow a scaling, so the version proves little.
        return any(d.field.path == ".spec.replicas" and d.values[1:] == (str(edit.replicas),) for d in differences)
    return any(_overlap(written, each.field) for each in differences for written in edit.fields)


def _overlap(written: DriftedField, drifted: DriftedField) -> bool:
    shorter, longer = sorted((written.path, drifted.path), key=len)
    same_place = longer == shorter or longer.startswith((f"{shorter}.", f"{shorter}["))
    return same_place and drifted.manager in (None, written.manager)


TAKES_EFFECT = 3  # An attempt that shows no effect after this many seconds was refused by something else.
_KEEP_ATTEMPTS_FOR = 2 * MINUTE  # This is longer than a failover takes.
_REVISION_EVENTS = ("installed", "upgraded", "rolled-back", "failed")


class Evidence:
    """The requests that the webhook allowed, compared with a view. Without a matching request, nobody is named."""

    def __init__(self, memory: Memory, view: ReleaseView, now: float) -> None:
        self._view, self._now, self._attempts = view, now, memory.admissions.attempts
        newest = view.records[-1].uid if view.records else ""
        self._current = [
            a
            for a in memory.admissions.attempts
            if now - a.time < _KEEP_ATTEMPTS_FOR or (a.uid == newest and self._happened(a))
        ]
        self._proved = [attempt for attempt in self._current if self._happened(attempt)]

    def into_memory(self, before: Memory, memory: Memory) -> Memory:
        """Names who removed the release, and drops the attempts that are no longer needed.

        `before` is the memory after the previous verdict.
        """
        lifecycle, earlier = memory.lifecycle, before.lifecycle
        if lifecycle.reinstalls.last != earlier.reinstalls.last:
            remover = (earlier.removal and earlier.removal.actor) or self._last(Act.UNINSTALL)
            lifecycle = replace(lifecycle, reinstalls=replace(lifecycle.reinstalls, removed_by=remover))
        if (removal := lifecycle.removal) and not removal.actor:
            lifecycle = lifecycle.removed(replace(removal, actor=self._remover(removal.cause)))
        if lifecycle is not memory.lifecycle:
            memory = replace(memory, lifecycle=lifecycle)
        if memory.admissions.attempts:
            attempts = tuple(filter(self._is_still_needed, self._current))
            memory = replace(memory, admissions=replace(memory.admissions, attempts=attempts))
        return memory

    def into_finding(self, finding: Finding, memory: Memory) -> Finding:
        previous = memory.finding(*finding.key)
        same = previous and previous.first_seen == finding.first_seen and finding.check is not Check.RELEASE_REINSTALLED
        if previous and (previous.cause != finding.cause or not set(previous.fields) <= set(finding.fields)):
            same = same and finding.check not in (Check.OBJECT_DRIFTED, Check.RELEASE_DOWNGRADED)
        earlier = (previous.actor if same else None) if previous else _actor_of_forerunner(finding, memory)
        return replace(finding, actor=self._actor_of_finding(finding, memory) or earlier)

    def into_trail(self, memory: Memory) -> Memory:
        """Adds actors to the trail's recent entries too: another replica's attempt can arrive after the reconcile."""
        if not self._proved:
            return memory
        since = min(attempt.time for attempt in self._proved) - TAKES_EFFECT
        latest = {(entry.event, entry.revision, entry.check, entry.object): entry for entry in memory.trail}.values()
        named = {e.number: self._actor_of_entry(e, memory) for e in latest if e.time >= since and e.actor is None}
        trail = tuple(replace(e, actor=actor) if (actor := named.get(e.number)) else e for e in memory.trail)
        return replace(memory, trail=trail)

    def _actor_of_entry(self, entry: Entry, memory: Memory) -> Actor | None:
        if entry.event in _REVISION_EVENTS:
            return self._reviser(entry.revision)
        if entry.event == "firing" and entry.check:
            finding = memory.finding(entry.check, entry.object)
            return finding.actor if finding else None
        return {
            "uninstalling": self._last(Act.UNINSTALL),
            "removed": memory.lifecycle.removal.actor if memory.lifecycle.removal else None,
            "reinstalled": memory.lifecycle.reinstalls.removed_by,
        }.get(entry.event)

    def _actor_of_finding(self, finding: Finding, memory: Memory) -> Actor | None:
        match finding.check:
            case Check.RELEASE_PENDING | Check.RELEASE_FAILED:
                return self._reviser(finding.revision) if self._view.status != "superseded" else None
            case Check.RELEASE_UNINSTALLING:
                return self._last(Act.UNINSTALL)
            case Check.RELEASE_VANISHED:
                return memory.lifecycle.removal.actor if memory.lifecycle.removal else None
            case Check.RELEASE_ORPHANED:
                return self._last(Act.UNINSTALL) or self._last(Act.DELETE_RECORD)
            case Check.RELEASE_REINSTALLED:
                return memory.lifecycle.reinstalls.removed_by
            case Check.RELEASE_REPLACED if replacement := memory.upgrades.replacement:
                return self._reviser(replacement.revision)
            case Check.RELEASE_DOWNGRADED if (downgrade := memory.upgrades.downgrade) and finding.cause == "chart":
                return self._reviser(downgrade.revision)
            case Check.OBJECT_DRIFTED if finding.object:
                reported = [each for each in self._view.drift.get(finding.object) or () if each.field in finding.fields]
                return _latest(a for a in self._proved if a.object == finding.object and explains(a, reported))
            case Check.API_REMOVED if finding.object:
                return self._crd_deleter(finding.object)
            case check if check.spec.deletion and finding.object:
                return self._deleter(finding, finding.object, memory)
        return None

    def _deleter(self, finding: Finding, obj: ObjectId, memory: Memory) -> Actor | None:
        if not self._proved:
            return None
        # The controller that empties a namespace does so for whoever deleted it.
        if person := self._last(Act.DELETE_NAMESPACE, obj if obj.kind == "Namespace" else namespace_id(obj.namespace)):
            return person
        deletions = [attempt for attempt in self._proved if attempt.object == obj and not attempt.edit]
        if finding.check is Check.DATA_LOST:
            uid = next((loss.holder.uid for loss in memory.dependencies.losses if loss.holder.id == obj), None)
        elif finding.check is Check.OBJECT_RECREATED:
            uid = None
        else:
            known = {each.id: each.uid for each in memory.dependencies.data}
            uid = next((each.uid for each in memory.observed.objects if each.id == obj), known.get(obj))
        return _latest(attempt for attempt in deletions if uid in (None, attempt.uid)) or self._crd_deleter(obj)

    def _crd_deleter(self, instance: ObjectId) -> Actor | None:
        deletions = (a for a in self._proved if a.object.type == CRD and not a.edit)
        return _latest(a for a in deletions if defines(a.object, instance.type))

    def _remover(self, cause: str) -> Actor | None:
        if cause == "namespace-deleted":
            return self._last(Act.DELETE_NAMESPACE, namespace_id(self._view.release.namespace))
        if uninstaller := self._last(Act.UNINSTALL):
            return uninstaller
        by_hand = [attempt for attempt in self._proved if attempt.act in (Act.DELETE_RECORD, Act.DELETE_OBJECT)]
        alone = len({attempt.actor.name for attempt in by_hand}) == 1
        return self._last(Act.DELETE_RECORD) if alone and cause == "unknown" else None

    def _reviser(self, revision: int | None) -> Actor | None:
        name = record_name(self._view.release, revision or 0)
        return _latest(a for a in self._proved if a.act is Act.REVISE and a.object.name == name)

    def _last(self, act: Act, obj: ObjectId | None = None) -> Actor | None:
        return _latest(attempt for attempt in self._proved if attempt.act is act and obj in (None, attempt.object))

    def _happened(self, attempt: Attempt) -> bool:
        view = self._view
        record = next((record for record in view.records if record.uid == attempt.uid), None)
        match attempt.act:
            case Act.REVISE:
                return record is not None
            case Act.EDIT:
                return took_effect(attempt, self._attempts, view)
            case Act.UNINSTALL:
                return record is None or record.status in LEAVING
            case Act.DELETE_RECORD:
                return record is None
            case Act.DELETE_NAMESPACE:  # Once the namespace is back, later deletions in it are not this user's.
                own = attempt.object.name == view.release.namespace
                return is_gone(view.namespace if own else view.lookup(attempt.object))
        seen = view.lookup(attempt.object)
        if attempt.object.type == CRD and seen is Unseen.SKIPPED:  # Without the right to read CRDs, discovery tells.
            return any(view.lookup(obj) is Unseen.NO_API and defines(attempt.object, obj.type) for obj in view.declared)
        return _was_deleted(seen, attempt.uid)

    def _is_still_needed(self, attempt: Attempt) -> bool:
        if not self._happened(attempt):
            return self._now - attempt.time < TAKES_EFFECT
        obj, view = attempt.object, self._view
        if attempt.edit:  # An edit that left no drift is not to blame for a later one.
            differences = view.drift.get(obj, ())
            return self._now - attempt.time < TAKES_EFFECT or differences is None or explains(attempt, differences)
        is_dependency = attempt.act is Act.DELETE_OBJECT and obj not in view.objects and obj.type != CLAIM
        if is_dependency and isinstance(seen := view.lookup(obj), LiveObject) and not seen.deleting:
            return False  # Whoever rotated a dependency is not to blame for its next deletion.
        # Once the release is back, its last removal says nothing about its next.
        return self._view.status != "deployed" or attempt.act not in (Act.UNINSTALL, Act.DELETE_RECORD)


def _actor_of_forerunner(finding: Finding, memory: Memory) -> Actor | None:
    """Returns who was named for an earlier stage of the same deletion. A claim can stay Terminating for days."""
    if finding.object is None or finding.check is not Check.DATA_LOST:
        return None
    stages = (memory.finding(check, finding.object) for check in sorted(DELETION_CHECKS - {Check.OBJECT_RECREATED}))
    return next((stage.actor for stage in stages if stage and stage.actor), None)


def _was_deleted(seen: Lookup, uid: str) -> bool:
    return is_gone(seen) or (isinstance(seen, LiveObject) and seen.uid != uid)


def _latest(attempts: Iterable[Attempt]) -> Actor | None:
    """Returns the actor of the last attempt, or None if two users made an attempt at the same time.

    An earlier attempt on the same object must have failed.
    """
    ordered = sorted(attempts, key=lambda attempt: attempt.time)
    users = {attempt.actor.name for attempt in ordered if ordered[-1].time - attempt.time < SIMULTANEOUS}
    return ordered[-1].actor if len(users) == 1 else None
