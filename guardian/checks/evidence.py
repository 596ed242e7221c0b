"""Names the user behind a change, once a read shows that the user's request took effect."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from guardian.core.drift import Difference, DriftedField
from guardian.core.finding import Actor, Finding
from guardian.core.ids import CLAIM, CRD, ObjectId, defines, namespace_id
from guardian.core.memory import Act, Attempt, Memory
from guardian.core.record import LEAVING, record_name
from guardian.core.times import MINUTE
from guardian.core.trail import Entry
from guardian.core.view import LiveObject, ReleaseView, Unseen, is_gone, was_deleted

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
        self.view, self._now, self._attempts = view, now, memory.admissions.attempts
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
            remover = (earlier.removal and earlier.removal.actor) or self.last(Act.UNINSTALL)
            lifecycle = replace(lifecycle, reinstalls=replace(lifecycle.reinstalls, removed_by=remover))
        again = lifecycle.reinstalls
        is_fresh = again.last is not None and self._now - again.last < TAKES_EFFECT
        if is_fresh and not again.installed_by and (installer := self.reviser(self.view.revision)):
            lifecycle = replace(lifecycle, reinstalls=replace(again, installed_by=installer))
        if (removal := lifecycle.removal) and not removal.actor:
            lifecycle = lifecycle.removed(replace(removal, actor=self._remover(removal.cause)))
        if lifecycle is not memory.lifecycle:
            memory = replace(memory, lifecycle=lifecycle)
        if memory.admissions.attempts:
            attempts = tuple(filter(self._is_still_needed, self._current))
            memory = replace(memory, admissions=replace(memory.admissions, attempts=attempts))
        return memory

    def into_finding(self, finding: Finding, memory: Memory, actor: Actor | None) -> Finding:
        """Returns the finding with the actor whom its check blames, or else with the one that it had."""
        previous, keeps = memory.finding(*finding.key), finding.check.keeps_actor
        if actor is None and previous and previous.first_seen == finding.first_seen:
            same_cause = previous.cause == finding.cause and set(previous.fields) <= set(finding.fields)
            actor = previous.actor if keeps == "always" or (keeps == "same-cause" and same_cause) else None
        return replace(finding, actor=actor)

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
            return self.reviser(entry.revision)
        if entry.event == "firing" and entry.check:
            finding = memory.finding(entry.check, entry.object)
            return finding.actor if finding else None
        return {
            "uninstalling": self.last(Act.UNINSTALL),
            "removed": memory.lifecycle.removal.actor if memory.lifecycle.removal else None,
            "reinstalled": self.reviser(entry.revision),
        }.get(entry.event)

    def deleter(self, obj: ObjectId, uid: str | None) -> Actor | None:
        """Returns who deleted the object that had this UID. None stands for any UID."""
        if not self._proved:
            return None
        # The controller that empties a namespace does so for whoever deleted it.
        if person := self.last(Act.DELETE_NAMESPACE, obj if obj.kind == "Namespace" else namespace_id(obj.namespace)):
            return person
        deletions = (attempt for attempt in self._proved if attempt.object == obj and not attempt.edit)
        return _latest(attempt for attempt in deletions if uid in (None, attempt.uid)) or self.crd_deleter(obj)

    def editor(self, obj: ObjectId, differences: Collection[Difference]) -> Actor | None:
        return _latest(a for a in self._proved if a.object == obj and explains(a, differences))

    def crd_deleter(self, instance: ObjectId) -> Actor | None:
        deletions = (a for a in self._proved if a.object.type == CRD and not a.edit)
        return _latest(a for a in deletions if defines(a.object, instance.type))

    def _remover(self, cause: str) -> Actor | None:
        if cause == "namespace-deleted":
            return self.last(Act.DELETE_NAMESPACE, namespace_id(self.view.release.namespace))
        if uninstaller := self.last(Act.UNINSTALL):
            return uninstaller
        by_hand = [attempt for attempt in self._proved if attempt.act in (Act.DELETE_RECORD, Act.DELETE_OBJECT)]
        alone = len({attempt.actor.name for attempt in by_hand}) == 1
        return self.last(Act.DELETE_RECORD) if alone and cause == "unknown" else None

    def reviser(self, revision: int | None) -> Actor | None:
        name = record_name(self.view.release, revision or 0)
        return _latest(a for a in self._proved if a.act is Act.REVISE and a.object.name == name)

    def last(self, act: Act, obj: ObjectId | None = None) -> Actor | None:
        return _latest(attempt for attempt in self._proved if attempt.act is act and obj in (None, attempt.object))

    def _happened(self, attempt: Attempt) -> bool:
        view = self.view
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
        return was_deleted(seen, attempt.uid)

    def _is_still_needed(self, attempt: Attempt) -> bool:
        if not self._happened(attempt):
            return self._now - attempt.time < TAKES_EFFECT
        obj, view = attempt.object, self.view
        if attempt.edit:  # An edit that left no drift is not to blame for a later one.
            differences = view.drift.get(obj, ())
            return self._now - attempt.time < TAKES_EFFECT or differences is None or explains(attempt, differences)
        is_dependency = attempt.act is Act.DELETE_OBJECT and obj not in view.objects and obj.type != CLAIM
        if is_dependency and isinstance(seen := view.lookup(obj), LiveObject) and not seen.deleting:
            return False  # Whoever rotated a dependency is not to blame for its next deletion.
        # Once the release is back, its last removal says nothing about its next.
        return self.view.status != "deployed" or attempt.act not in (Act.UNINSTALL, Act.DELETE_RECORD)


def _latest(attempts: Iterable[Attempt]) -> Actor | None:
    """Returns the actor of the last attempt, or None if two users made an attempt at the same time.

    An earlier attempt on the same object must have failed.
    """
    ordered = sorted(attempts, key=lambda attempt: attempt.time)
    users = {attempt.actor.name for attempt in ordered if ordered[-1].time - attempt.time < SIMULTANEOUS}
    return ordered[-1].actor if len(users) == 1 else None
