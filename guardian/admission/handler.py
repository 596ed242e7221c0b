"""Answers admission requests, and notes in memory who asked."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from guardian.admission.protection import Protection, is_controller
from guardian.admission.request import AdmissionRequest
from guardian.detect.hints import Hints
from guardian.model.attempt import Act, Admissions, Attempt, DeniedCommand
from guardian.model.clock import Clock
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.record import Record
from guardian.model.snapshot import Scope
from guardian.rules.match import matches
from guardian.rules.repairs import wants_backup
from guardian.rules.schema import Rules
from guardian.store.cache import Change, MemoryCache

_MOST_ATTEMPTS = 500
_COMMAND_GAP = 5  # seconds between the requests of one command
_LONGEST_COMMAND = 60
_ACT_NAMES = {Act.UNINSTALL: "An uninstall", Act.PRE_DELETE: "An uninstall"}


class AdmissionHandler:
    """Decides which releases a request concerns and whether to deny the request, and records who sent it."""

    def __init__(
        self,
        protection: Protection,
        cache: MemoryCache,
        *,
        scope: Scope,
        rules: Callable[[], Rules],
        hints: Hints,
        clock: Clock,
        home: str,
        on_noted: Callable[[ReleaseId], None],
        back_up: Callable[[Record], None],
    ) -> None:
        """`home` is the guardian's own namespace, which it leaves alone."""
        self.back_up = back_up
        self._protection, self._cache, self._scope, self._rules = protection, cache, scope, rules
        self._hints, self._home, self._on_noted = hints, home, on_noted
        self.clock = clock
        # The uninstalls that this replica refused. Memory has only the last denied command, whoever ran it.
        self._denied_commands: dict[ReleaseId, DeniedCommand] = {}

    def concerned(self, request: AdmissionRequest) -> list[Memory]:
        """Returns the memories of the releases that the request concerns. This reads nothing from the cluster."""
        obj, cache = request.object, self._cache
        if self._home == (obj.name if request.act is Act.DELETE_NAMESPACE else obj.namespace) and self._home:
            return []
        if request.record:
            found = [cache.get(request.record.release)]
        elif request.act is Act.DELETE_OBJECT:
            found = self._annotated_releases(request.annotated) if request.annotated and request.annotated.valid else []
        elif request.act is Act.PRE_DELETE:
            found = [memory for memory in cache.memories().values() if obj in memory.observed.pre_delete]
        else:
            found = [m for m in cache.memories().values() if m.observed.has_records and _lives_in(m, obj.name)]
        return [m for m in found if self._scope.covers(m.release) and m.release.namespace != self._home]

    def protected(self, request: AdmissionRequest, memories: list[Memory]) -> list[Memory]:
        if request.act is Act.REVISE or is_controller(request.actor.user):
            return []
        matchers = self._rules().protect
        return [memory for memory in memories if any(matches(matcher, memory) for matcher in matchers)]

    def already_denied(self, request: AdmissionRequest, protected: list[Memory], at: float) -> Memory | None:
        """Returns the release whose denied uninstall this request is part of, if any.

        After its uninstall is denied, Helm still tries to delete every object, all at once. Those requests are denied
        without reading the cluster.
        """
        for memory in protected if request.act is not Act.UNINSTALL else ():
            run = max(
                filter(None, [self._denied_commands.get(memory.release), memory.admissions.denied]),
                key=lambda r: r.time,
                default=None,
            )
            if not (run and run.uninstall and run.user == request.actor.user) or memory.removal_allowed(at):
                continue
            if at - run.time < _COMMAND_GAP and at - run.uninstall < _LONGEST_COMMAND:
                return memory
        return None

    def refusal(self, request: AdmissionRequest, protected: list[Memory], arrived: float) -> Memory | None:
        """Returns the first protected release that the request would remove, if any."""
        for memory in protected:
            if self._protection.refuses(request, memory, arrived):
                return memory
        if request.act is not Act.DELETE_OBJECT:
            return None
        # Another replica may have denied this user's uninstall a moment ago, and no watch has told this one yet.
        at = self.clock.now()
        guarded = [memory.release for memory in protected if not memory.removal_allowed(at)]
        for release in guarded:
            self._cache.refresh(release)
        return self.already_denied(request, [self._cache.get(release) for release in guarded], at)

    def record_to_back_up(self, request: AdmissionRequest, memories: list[Memory]) -> Record | None:
        """Returns the record that the request is about to end, if the backup is not of that record."""
        if request.act not in (Act.UNINSTALL, Act.DELETE_RECORD) or not memories:
            return None
        backup = memories[0].backup
        is_kept = backup is not None and backup.uid == request.uid
        return request.record if not is_kept and wants_backup(self._rules(), memories[0]) else None

    def save(self, release: ReleaseId) -> None:
        """Saves a denied uninstall before Helm goes on, because Helm's next request may reach another replica."""
        self._cache.save(release)

    def explanation(self, memory: Memory) -> str:
        """Returns the denial's message. The hint names no cluster, because the reader has just used the right one."""
        hints = Hints(state=self._hints.state)
        command = hints.guardian("silence", memory.release, "--allow-removal")
        return f"helm-guardian protects {memory.release}. To remove it on purpose, first run: {command}"

    def note_allowed(self, request: AdmissionRequest, memories: list[Memory], at: float) -> None:
        if request.act is not Act.PRE_DELETE and not request.actor.user.endswith(":namespace-controller"):
            attempt = Attempt(at, request.act, request.actor, request.object, request.uid)
            for memory in memories:
                if request.act in (Act.REVISE, Act.UNINSTALL) and (
                    memory.admissions.denied or memory.release in self._denied_commands
                ):
                    self._denied_commands[memory.release] = DeniedCommand("", at)  # another command has begun
                self._note(request, memory, partial(_with_attempt, attempt))

    def note_denied(self, request: AdmissionRequest, memory: Memory, at: float) -> None:
        run = self._denied_commands.get(memory.release)
        if request.act is Act.UNINSTALL and not request.dry_run:
            self._denied_commands[memory.release] = DeniedCommand(request.actor.user, at, uninstall=at)
        elif run and run.user == request.actor.user and at - run.time < _COMMAND_GAP:
            self._denied_commands[memory.release] = replace(run, time=at)
        self._note(request, memory, partial(_with_refusal, request, at))

    def _note(self, request: AdmissionRequest, memory: Memory, change: Change) -> None:
        if not request.dry_run:
            self._cache.update(memory.release, change)
            self._on_noted(memory.release)

    def _annotated_releases(self, annotated: ReleaseId) -> list[Memory]:
        """Returns the releases that an object's annotations can mean.

        The annotations name the target namespace, and the records may be in another namespace.
        """
        memory = self._cache.get(annotated)
        if memory.observed.has_records:
            return [memory]
        others = self._cache.memories().values()
        return [m for m in others if (m.observed.target_namespace, m.release.name) == annotated] or [memory]


def _lives_in(memory: Memory, namespace: str) -> bool:
    namespaces = (obj.id.name if obj.id.kind == "Namespace" else obj.id.namespace for obj in memory.observed.objects)
    return namespace == memory.release.namespace or namespace in namespaces


def _with_attempt(attempt: Attempt, memory: Memory) -> Memory:
    attempts = (*memory.admissions.attempts, attempt)
    if len(attempts) > _MOST_ATTEMPTS:  # a large release's objects must not push out its uninstall
        attempts = tuple(sorted(attempts, key=lambda a: (a.act is not Act.DELETE_OBJECT, a.time))[-_MOST_ATTEMPTS:])
    begins_anew = attempt.act in (Act.REVISE, Act.UNINSTALL)
    return replace(memory, admissions=Admissions(attempts, None if begins_anew else memory.admissions.denied))


def _with_refusal(request: AdmissionRequest, at: float, memory: Memory) -> Memory:
    """Adds one trail entry for each denied command.

    An uninstall sends one request for each object, so a second request for an object belongs to another command.
    """
    run, user = memory.admissions.denied, request.actor.user
    if run and run.user == user and at - run.time < _COMMAND_GAP and request.uid not in run.uids:
        if request.act is Act.PRE_DELETE and not run.uids:  # Helm gives up at a hook that it cannot create
            return _with_denied(memory, None)
        # Helm gets as far as the records only if it had no object to delete.
        purge = request.act is Act.DELETE_RECORD and (request.collection or not run.uids)
        own_namespace = request.act is Act.DELETE_NAMESPACE and any(
            obj.id == request.object for obj in memory.observed.objects
        )
        if purge or own_namespace or request.act is Act.DELETE_OBJECT:
            return _with_denied(memory, replace(run, time=at, uids=(*run.uids, request.uid)[-_MOST_ATTEMPTS:]))
    run = DeniedCommand(user, at, (request.uid,) * request.collection, at if request.act is Act.UNINSTALL else None)
    memory = _with_denied(memory, run if run.uninstall or request.collection else None)
    what = _ACT_NAMES.get(request.act) or f"Deleting {request.object}"
    return memory.with_entry(at, "refused", f"{what} was refused, as the release is protected.", actor=request.actor)


def _with_denied(memory: Memory, denied: DeniedCommand | None) -> Memory:
    return replace(memory, admissions=replace(memory.admissions, denied=denied))
