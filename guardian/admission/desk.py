"""Answers requests, and writes down who asked. The writing comes after the answer, so that it delays no one."""

import queue
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from guardian.admission.protection import Protection, is_controller
from guardian.admission.request import Asked
from guardian.engine.guard import Guard
from guardian.model.attempt import Act, Attempt, Refusing
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.rules.match import matches

_MOST_ATTEMPTS = 500
_MOST_WAITING = 10_000
_ONE_COMMAND = 5  # seconds between the requests of one command
_LONGEST_COMMAND = 60
_DOING = {Act.UNINSTALL: "An uninstall", Act.PRE_DELETE: "An uninstall"}

Note = Callable[[Memory], Memory]


class Desk:
    def __init__(self, guard: Guard, home: str) -> None:
        """`home` is the guardian's own namespace, which it leaves alone."""
        self._guard, self._home = guard, home
        self._protection = Protection(guard.collector.api, guard.scope, guard.ledger.store)
        self._runs: dict[ReleaseId, Refusing] = {}  # as memory will have it, once the notes are written
        self._notes: queue.Queue[tuple[ReleaseId, Note]] = queue.Queue(_MOST_WAITING)

    def concerned(self, asked: Asked) -> list[Memory]:
        """From memory alone."""
        obj, ledger = asked.object, self._guard.ledger
        if self._home == (obj.name if asked.act is Act.DELETE_NAMESPACE else obj.namespace) and self._home:
            return []
        if asked.record:
            found = [ledger.get(asked.record.release)]
        elif asked.act is Act.DELETE_OBJECT:
            found = self._marked(asked.marked) if asked.marked and asked.marked.valid else []
        elif asked.act is Act.PRE_DELETE:
            found = [memory for memory in ledger.memories().values() if obj in memory.pre_delete]
        else:
            found = [m for m in ledger.memories().values() if m.has_records and _lives_in(m, obj.name)]
        return [m for m in found if self._guard.scope.covers(m.release) and m.release.namespace != self._home]

    def protected(self, asked: Asked, memories: list[Memory]) -> list[Memory]:
        if asked.act is Act.REVISE or is_controller(asked.actor.user):
            return []
        matchers = self._guard.rules.protect
        return [memory for memory in memories if any(matches(matcher, memory) for matcher in matchers)]

    def refused_already(self, asked: Asked, protected: list[Memory], at: float) -> Memory | None:
        """Helm goes on to delete everything after its uninstall was refused, all at once. That takes no reading."""
        for memory in protected if asked.act is not Act.UNINSTALL else ():
            run = max(
                filter(None, [self._runs.get(memory.release), memory.refusing]), key=lambda r: r.time, default=None
            )
            if not (run and run.uninstall and run.user == asked.actor.user) or memory.removal_allowed(at):
                continue
            if at - run.time < _ONE_COMMAND and at - run.uninstall < _LONGEST_COMMAND:
                return memory
        return None

    def refusal(self, asked: Asked, protected: list[Memory], arrived: float) -> Memory | None:
        """The release that must not go."""
        return next((memory for memory in protected if self._protection.refuses(asked, memory, arrived)), None)

    def explanation(self, memory: Memory) -> str:
        """For someone who is using another kubeconfig than the daemon's."""
        hints = replace(self._guard.hints, context="", kubeconfig="")
        way = hints.guardian("silence", memory.release, "--allow-removal")
        return f"helm-guardian protects {memory.release}. To remove it on purpose, first run: {way}"

    def let_through(self, asked: Asked, memories: list[Memory], at: float) -> None:
        if asked.act is not Act.PRE_DELETE and not asked.actor.user.endswith(":namespace-controller"):
            attempt = Attempt(at, asked.act, asked.actor, asked.object, asked.uid)
            for memory in memories:
                if asked.act in (Act.REVISE, Act.UNINSTALL) and (memory.refusing or memory.release in self._runs):
                    self._runs[memory.release] = Refusing("", at)  # another command has begun
                self._note(asked, memory, partial(_with_attempt, attempt))

    def turned_away(self, asked: Asked, memory: Memory, at: float) -> None:
        run = self._runs.get(memory.release)
        if asked.act is Act.UNINSTALL and not asked.dry_run:
            self._runs[memory.release] = Refusing(asked.actor.user, at, uninstall=at)
        elif run and run.user == asked.actor.user and at - run.time < _ONE_COMMAND:
            self._runs[memory.release] = replace(run, time=at)
        self._note(asked, memory, partial(_with_refusal, asked, at))

    def write_notes(self, patience: float) -> list[ReleaseId]:
        """Saves all that is waiting, with one write a release."""
        notes: dict[ReleaseId, list[Note]] = defaultdict(list)
        try:
            while True:
                release, note = self._notes.get(timeout=patience, block=not notes)
                notes[release].append(note)
        except queue.Empty:
            pass
        for release, changes in notes.items():
            change = partial(reduce, lambda memory, note: note(memory), changes)
            # The write may take in the leader's, whose entries a standby would then log a second time.
            self._guard.ledger.update(release, change, quietly=True)
        return list(notes)

    def _note(self, asked: Asked, memory: Memory, note: Note) -> None:
        if not asked.dry_run and not self._notes.full():
            self._notes.put_nowait((memory.release, note))

    def _marked(self, marked: ReleaseId) -> list[Memory]:
        """The annotations name the target namespace, and the records may be in another."""
        memory = self._guard.ledger.get(marked)
        if memory.has_records:
            return [memory]
        others = self._guard.ledger.memories().values()
        return [m for m in others if (m.target_namespace, m.release.name) == marked] or [memory]


def _lives_in(memory: Memory, namespace: str) -> bool:
    places = (obj.id.name if obj.id.kind == "Namespace" else obj.id.namespace for obj in memory.objects)
    return namespace == memory.release.namespace or namespace in places


def _with_attempt(attempt: Attempt, memory: Memory) -> Memory:
    attempts = (*memory.attempts, attempt)
    if len(attempts) > _MOST_ATTEMPTS:  # a large release's objects must not push out its uninstall
        attempts = tuple(sorted(attempts, key=lambda a: (a.act is not Act.DELETE_OBJECT, a.time))[-_MOST_ATTEMPTS:])
    begins_anew = attempt.act in (Act.REVISE, Act.UNINSTALL)
    return replace(memory, attempts=attempts, refusing=None if begins_anew else memory.refusing)


def _with_refusal(asked: Asked, at: float, memory: Memory) -> Memory:
    """One entry for one command. An uninstall asks once for each object, so a repeat is another command."""
    run, user = memory.refusing, asked.actor.user
    if run and run.user == user and at - run.time < _ONE_COMMAND and asked.uid not in run.uids:
        if asked.act is Act.PRE_DELETE and not run.uids:  # Helm gives up at a hook that it cannot create
            return replace(memory, refusing=None)
        # Helm gets as far as the records only if it had no object to delete.
        purge = asked.act is Act.DELETE_RECORD and (asked.collection or not run.uids)
        own_namespace = asked.act is Act.DELETE_NAMESPACE and any(obj.id == asked.object for obj in memory.objects)
        if purge or own_namespace or asked.act is Act.DELETE_OBJECT:
            return replace(memory, refusing=replace(run, time=at, uids=(*run.uids, asked.uid)[-_MOST_ATTEMPTS:]))
    run = Refusing(user, at, (asked.uid,) * asked.collection, at if asked.act is Act.UNINSTALL else None)
    memory = replace(memory, refusing=run if run.uninstall or asked.collection else None)
    what = _DOING.get(asked.act) or f"Deleting {asked.object}"
    return memory.noting(at, "refused", f"{what} was refused, as the release is protected.", actor=asked.actor)
