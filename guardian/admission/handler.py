"""Answers requests, and writes down who asked. The writing comes after the answer, so that it delays no one."""

import queue
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from guardian.admission.protection import Protection, is_controller
from guardian.admission.request import AdmissionRequest
from guardian.engine.reconciler import Reconciler
from guardian.model.attempt import Act, Attempt, DeniedCommand
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.rules.match import matches

_MOST_ATTEMPTS = 500
_MOST_WAITING = 10_000
_ONE_COMMAND = 5  # seconds between the requests of one command
_LONGEST_COMMAND = 60
_DOING = {Act.UNINSTALL: "An uninstall", Act.PRE_DELETE: "An uninstall"}

Note = Callable[[Memory], Memory]


class AdmissionHandler:
    def __init__(self, reconciler: Reconciler, home: str) -> None:
        """`home` is the guardian's own namespace, which it leaves alone."""
        self._reconciler, self._home = reconciler, home
        self._protection = Protection(reconciler.collector.api, reconciler.scope, reconciler.cache.store)
        self._runs: dict[ReleaseId, DeniedCommand] = {}  # as memory will have it, once the notes are written
        self._notes: queue.Queue[tuple[ReleaseId, Note]] = queue.Queue(_MOST_WAITING)

    def concerned(self, request: AdmissionRequest) -> list[Memory]:
        """From memory alone."""
        obj, cache = request.object, self._reconciler.cache
        if self._home == (obj.name if request.act is Act.DELETE_NAMESPACE else obj.namespace) and self._home:
            return []
        if request.record:
            found = [cache.get(request.record.release)]
        elif request.act is Act.DELETE_OBJECT:
            found = self._marked(request.marked) if request.marked and request.marked.valid else []
        elif request.act is Act.PRE_DELETE:
            found = [memory for memory in cache.memories().values() if obj in memory.pre_delete]
        else:
            found = [m for m in cache.memories().values() if m.has_records and _lives_in(m, obj.name)]
        return [m for m in found if self._reconciler.scope.covers(m.release) and m.release.namespace != self._home]

    def protected(self, request: AdmissionRequest, memories: list[Memory]) -> list[Memory]:
        if request.act is Act.REVISE or is_controller(request.actor.user):
            return []
        matchers = self._reconciler.rules.protect
        return [memory for memory in memories if any(matches(matcher, memory) for matcher in matchers)]

    def refused_already(self, request: AdmissionRequest, protected: list[Memory], at: float) -> Memory | None:
        """Helm goes on to delete everything after its uninstall was refused, all at once. That takes no reading."""
        for memory in protected if request.act is not Act.UNINSTALL else ():
            run = max(
                filter(None, [self._runs.get(memory.release), memory.refusing]), key=lambda r: r.time, default=None
            )
            if not (run and run.uninstall and run.user == request.actor.user) or memory.removal_allowed(at):
                continue
            if at - run.time < _ONE_COMMAND and at - run.uninstall < _LONGEST_COMMAND:
                return memory
        return None

    def refusal(self, request: AdmissionRequest, protected: list[Memory], arrived: float) -> Memory | None:
        """The release that must not go."""
        return next((memory for memory in protected if self._protection.refuses(request, memory, arrived)), None)

    def explanation(self, memory: Memory) -> str:
        """For someone who is using another kubeconfig than the daemon's."""
        hints = replace(self._reconciler.hints, context="", kubeconfig="")
        way = hints.guardian("silence", memory.release, "--allow-removal")
        return f"helm-guardian protects {memory.release}. To remove it on purpose, first run: {way}"

    def note_allowed(self, request: AdmissionRequest, memories: list[Memory], at: float) -> None:
        if request.act is not Act.PRE_DELETE and not request.actor.user.endswith(":namespace-controller"):
            attempt = Attempt(at, request.act, request.actor, request.object, request.uid)
            for memory in memories:
                if request.act in (Act.REVISE, Act.UNINSTALL) and (memory.refusing or memory.release in self._runs):
                    self._runs[memory.release] = DeniedCommand("", at)  # another command has begun
                self._note(request, memory, partial(_with_attempt, attempt))

    def note_denied(self, request: AdmissionRequest, memory: Memory, at: float) -> None:
        run = self._runs.get(memory.release)
        if request.act is Act.UNINSTALL and not request.dry_run:
            self._runs[memory.release] = DeniedCommand(request.actor.user, at, uninstall=at)
        elif run and run.user == request.actor.user and at - run.time < _ONE_COMMAND:
            self._runs[memory.release] = replace(run, time=at)
        self._note(request, memory, partial(_with_refusal, request, at))

    def write_notes(self, timeout: float) -> list[ReleaseId]:
        """Saves all that is waiting, with one write a release."""
        notes: dict[ReleaseId, list[Note]] = defaultdict(list)
        try:
            while True:
                release, note = self._notes.get(timeout=timeout, block=not notes)
                notes[release].append(note)
        except queue.Empty:
            pass
        for release, changes in notes.items():
            change = partial(reduce, lambda memory, note: note(memory), changes)
            # The write may take in the leader's, whose entries a standby would then log a second time.
            self._reconciler.cache.update(release, change, quietly=True)
        return list(notes)

    def _note(self, request: AdmissionRequest, memory: Memory, note: Note) -> None:
        if not request.dry_run and not self._notes.full():
            self._notes.put_nowait((memory.release, note))

    def _marked(self, marked: ReleaseId) -> list[Memory]:
        """The annotations name the target namespace, and the records may be in another."""
        memory = self._reconciler.cache.get(marked)
        if memory.has_records:
            return [memory]
        others = self._reconciler.cache.memories().values()
        return [m for m in others if (m.target_namespace, m.release.name) == marked] or [memory]


def _lives_in(memory: Memory, namespace: str) -> bool:
    namespaces = (obj.id.name if obj.id.kind == "Namespace" else obj.id.namespace for obj in memory.objects)
    return namespace == memory.release.namespace or namespace in namespaces


def _with_attempt(attempt: Attempt, memory: Memory) -> Memory:
    attempts = (*memory.attempts, attempt)
    if len(attempts) > _MOST_ATTEMPTS:  # a large release's objects must not push out its uninstall
        attempts = tuple(sorted(attempts, key=lambda a: (a.act is not Act.DELETE_OBJECT, a.time))[-_MOST_ATTEMPTS:])
    begins_anew = attempt.act in (Act.REVISE, Act.UNINSTALL)
    return replace(memory, attempts=attempts, refusing=None if begins_anew else memory.refusing)


def _with_refusal(request: AdmissionRequest, at: float, memory: Memory) -> Memory:
    """One entry for one command. An uninstall asks once for each object, so a repeat is another command."""
    run, user = memory.refusing, request.actor.user
    if run and run.user == user and at - run.time < _ONE_COMMAND and request.uid not in run.uids:
        if request.act is Act.PRE_DELETE and not run.uids:  # Helm gives up at a hook that it cannot create
            return replace(memory, refusing=None)
        # Helm gets as far as the records only if it had no object to delete.
        purge = request.act is Act.DELETE_RECORD and (request.collection or not run.uids)
        own_namespace = request.act is Act.DELETE_NAMESPACE and any(obj.id == request.object for obj in memory.objects)
        if purge or own_namespace or request.act is Act.DELETE_OBJECT:
            return replace(memory, refusing=replace(run, time=at, uids=(*run.uids, request.uid)[-_MOST_ATTEMPTS:]))
    run = DeniedCommand(user, at, (request.uid,) * request.collection, at if request.act is Act.UNINSTALL else None)
    memory = replace(memory, refusing=run if run.uninstall or request.collection else None)
    what = _DOING.get(request.act) or f"Deleting {request.object}"
    return memory.with_entry(at, "refused", f"{what} was refused, as the release is protected.", actor=request.actor)
