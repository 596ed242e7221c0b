"""Answers admission requests, and notes in memory who asked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice

from guardian.admission.denied import follows_denied_uninstall, with_commands_ended, with_refusal
from guardian.admission.protection import DependencyIndex, Protection, Stake, instances, is_controller
from guardian.admission.request import AdmissionRequest
from guardian.admission.revisions import may_refuse, why_refused
from guardian.core.hints import Hints
from guardian.core.ids import CRD, ObjectId, ReleaseId
from guardian.core.lifecycle import State
from guardian.core.memory import Act, Attempt, Memory
from guardian.core.record import Record
from guardian.core.text import some
from guardian.core.times import Clock
from guardian.core.view import Scope
from guardian.rules.decide import is_protected, wants_backup
from guardian.rules.match import matches
from guardian.rules.schema import ProtectEntry, Rules
from guardian.store.cache import Change, MemoryCache

_MOST_ATTEMPTS = 500
_MOST_NAMED = 20
_ON_ONE_OBJECT = (Act.DELETE_OBJECT, Act.EDIT)


@dataclass
class AdmissionHandler:
    """Decides which releases a request concerns and whether to deny the request, and records who sent it."""

    protection: Protection
    cache: MemoryCache
    index: DependencyIndex
    scope: Scope
    rules: Callable[[], Rules]
    hints: Hints
    clock: Clock
    home: str  # the guardian's own namespace, which it leaves alone
    on_noted: Callable[[ReleaseId], None]
    back_up: Callable[[Record], None]

    def concerned(self, request: AdmissionRequest) -> list[Memory]:
        """Returns the memories of the releases that the request concerns. This reads nothing from the cluster."""
        obj, cache = request.object, self.cache
        if self.home == (obj.name if request.act is Act.DELETE_NAMESPACE else obj.namespace) and self.home:
            return []
        if request.record:
            found = [cache.get(request.record.release)]
        elif request.act is Act.DELETE_OBJECT:
            affected = [*self._owners(request), *map(cache.get, self.index.needing(obj))]
            affected += self._holders(obj, request) if request.defines else ()
            found = list({memory.release: memory for memory in affected}.values())
        elif request.edit and request.edit.replicas is not None:  # A Scale has its object's UID, and no annotations.
            found = [m for m in cache.memories().values() if _edited(request, m)]
        elif request.edit:
            found = [memory for memory in self._owners(request) if memory.observed.has_records]
        elif request.act is Act.PRE_DELETE:
            found = [memory for memory in cache.memories().values() if obj in memory.observed.pre_delete]
        else:
            found = [m for m in cache.memories().values() if m.observed.has_records and _lives_in(m, obj.name)]
        return list(filter(self._is_guarded, found))

    def stakes(self, request: AdmissionRequest, memories: list[Memory], at: float) -> list[Stake]:
        """Returns the protected releases that the request may harm. This reads nothing from the cluster."""
        if request.act is Act.EDIT or is_controller(request.actor.user) or not self.rules().protect:
            return []
        if request.act is Act.REVISE:
            return [Stake(memory, memory) for memory in memories if may_refuse(request, self._entries(memory))]
        # A release that only depends on the object has no say in its deletion.
        subjects = self._owners(request) if request.act is Act.DELETE_OBJECT else memories
        subjects = list(filter(self._is_guarded, subjects)) if memories else []
        stakes = [Stake(memory, memory) for memory in subjects if self._is_protected(memory)]
        for subject in subjects:
            others = self._stakes_in_crds(subject, request)
            if request.act is not Act.UNINSTALL:  # One is enough to tell that a denied uninstall may be going on.
                others = islice((stake for stake in others if not stake.protected.removal_allowed(at)), 1)
            stakes += others
        if request.defines:
            holders = filter(self._is_protected, self._holders(request.object, request))
            stakes += [Stake(holder, holder, request.object) for holder in holders]
        return stakes

    def already_denied(self, request: AdmissionRequest, stakes: list[Stake], at: float) -> Stake | None:
        """Returns the stake of the denied uninstall that this request is part of, if any. This reads nothing."""
        for stake in stakes:
            follows = follows_denied_uninstall(request, self.cache.get(stake.subject.release), at)
            if follows and not self.cache.get(stake.protected.release).removal_allowed(at):
                return stake
        return None

    def refusal(self, request: AdmissionRequest, stakes: list[Stake], arrived: float) -> Stake | None:
        """Returns the first stake that the request would really harm, if any."""
        if request.act is Act.REVISE:
            return self._refused_revision(request, stakes[0], arrived)
        at, unsure = self.clock.now(), []
        for stake in stakes:
            is_own = stake.subject is stake.protected
            # The owner of a CRD is only kept from an uninstall. Its upgrades and single deletions are its own affair.
            if (is_own or request.act is Act.UNINSTALL) and self.protection.refuses(request, stake, arrived):
                return stake
            may_follow = request.act is Act.DELETE_OBJECT or not (is_own or request.act is Act.UNINSTALL)
            if may_follow and not stake.protected.removal_allowed(at):
                unsure.append(stake)
        # Another replica may have denied this user's uninstall a moment ago, and no watch has told this one yet.
        for release in {stake.subject.release for stake in unsure}:
            self.cache.refresh(release)
        return self.already_denied(request, unsure, self.clock.now())

    def _refused_revision(self, request: AdmissionRequest, stake: Stake, arrived: float) -> Stake | None:
        reader, entries = self.protection.reader(), self._entries(stake.protected)
        deployed = self.protection.read_deployed(stake.protected, reader, arrived)
        reason = why_refused(request, entries, deployed, reader, self.clock.now()) if deployed else None
        return stake._replace(reason=reason) if reason else None

    def record_to_back_up(self, request: AdmissionRequest, memories: list[Memory]) -> Record | None:
        """Returns the record that the request is about to end, if the backup is not of that record."""
        if request.act not in (Act.UNINSTALL, Act.DELETE_RECORD) or request.dry_run or not memories:
            return None
        backup = memories[0].backup
        is_kept = backup is not None and backup.uid == request.uid
        return request.record if not is_kept and wants_backup(self.rules(), memories[0]) else None

    def explanation(self, stake: Stake, request: AdmissionRequest, stakes: list[Stake], at: float) -> str:
        """Returns the denial's message. The hint names no cluster, because the reader has just used the right one.

        It names every release that blocks the request, so that one try tells the reader all of them.
        """
        blocking = [stake.protected.release]
        if stake.crd or request.act is Act.DELETE_NAMESPACE:
            alike = (other.protected for other in stakes if other.crd == stake.crd)
            others = {m.release for m in alike if m.lifecycle.state is State.LIVE and not m.removal_allowed(at)}
            blocking = sorted({*blocking, *others})
        hints = Hints(state=self.hints.state, cluster=self.hints.cluster)  # The reader has another kubeconfig.
        names, command = some(blocking, _MOST_NAMED), _allow_removal(blocking, hints)
        first = f"{self.cache.store.writer} must first run: {command}"
        if stake.reason:
            return (
                f"helm-guardian protects {names}, and refuses this revision because {stake.reason}."
                f" To deploy it on purpose, {first}"
            )
        if stake.crd:
            whose = "those releases'" if blocking[1:] else "that release's"
            return (
                f"helm-guardian protects {names}, and deleting {stake.crd} would delete {whose} objects"
                f" of this kind. To do so on purpose, {first}"
            )
        them = "them" if blocking[1:] else "it"
        return f"helm-guardian protects {names}. To remove {them} on purpose, {first}"

    def note_allowed(self, request: AdmissionRequest, memories: list[Memory], at: float) -> None:
        if request.dry_run or request.act is Act.PRE_DELETE or request.actor.user.endswith(":namespace-controller"):
            return
        for memory in memories:
            obj = (request.edit and _edited(request, memory)) or request.object
            attempt = Attempt(at, request.act, request.actor, obj, request.uid, request.edit)
            self._note(memory, partial(_with_attempt, attempt))

    def note_denied(self, request: AdmissionRequest, stake: Stake, at: float) -> None:
        if request.dry_run:
            return
        subject, why = stake.subject, "the release is protected"
        if stake.reason and request.record:
            what = "A rollback" if request.record.status == "pending-rollback" else "An upgrade"
            refusal = f"{what} was refused, as {stake.reason}."
            self._note(subject, lambda m: m.with_entry(at, "refused", refusal, actor=request.actor))
            return
        if subject is not stake.protected:
            why = f"the protected release {stake.protected.release} needs its {stake.crd}"
            if request.act is Act.UNINSTALL:
                message = f"An uninstall of {subject.release} was refused, as this release needs its {stake.crd}."
                self._note(stake.protected, lambda m: m.with_entry(at, "refused", message, actor=request.actor))
        self._note(subject, partial(with_refusal, request, at, why))

    def _is_guarded(self, memory: Memory) -> bool:
        return self.scope.covers(memory.release) and memory.release.namespace != self.home

    def _is_protected(self, memory: Memory) -> bool:
        return is_protected(self.rules(), memory)

    def _entries(self, memory: Memory) -> list[ProtectEntry]:
        return [entry for entry in self.rules().protect if matches(entry, memory)]

    def _holders(self, crd: ObjectId, request: AdmissionRequest, *, only_protected: bool = False) -> Iterator[Memory]:
        """Yields the releases that have objects of the CRD's kind."""
        releases = self.index.using_group(crd.name.partition(".")[2], only_protected=only_protected)
        for memory in map(self.cache.get, releases):
            if memory.observed.has_records and self._is_guarded(memory) and instances(memory, crd, request):
                yield memory

    def _stakes_in_crds(self, owner: Memory, request: AdmissionRequest) -> Iterator[Stake]:
        """Yields the other protected releases that need a CRD which the owner's uninstall would delete.

        Denying only the CRD's deletion would leave the owner half removed, so its whole uninstall is denied.
        """
        for crd in (obj.id for obj in owner.observed.objects if obj.lasting and obj.id.type == CRD):
            for holder in self._holders(crd, request, only_protected=True):
                if holder.release != owner.release and self._is_protected(holder):
                    yield Stake(holder, owner, crd)

    def _note(self, memory: Memory, change: Change) -> None:
        self.cache.update(memory.release, change)
        self.on_noted(memory.release)

    def _owners(self, request: AdmissionRequest) -> list[Memory]:
        """Returns the releases that an object's annotations can mean.

        The annotations name the target namespace, and the records may be in another namespace.
        """
        if not (annotated := request.annotated) or not annotated.valid:
            return []
        memory = self.cache.get(annotated)
        if memory.observed.has_records:
            return [memory]
        others = self.cache.memories().values()
        return [m for m in others if (m.observed.target_namespace, m.release.name) == annotated] or [memory]


def _allow_removal(releases: list[ReleaseId], hints: Hints) -> str:
    """Returns a command for each namespace. Past a few releases, it takes all of that namespace, and lists them."""
    commands = []
    for _, group in islice(groupby(sorted(releases), key=lambda release: release.namespace), _MOST_NAMED):
        first, *rest = group
        if len(rest) >= _MOST_NAMED:
            first, rest = first._replace(name="*"), []
        commands.append(hints.guardian("silence", first, *(each.name for each in rest), "--allow-removal"))
    return " && ".join(commands)


def _edited(request: AdmissionRequest, memory: Memory) -> ObjectId | None:
    """Returns the release's object that has the request's UID, if any."""
    return next((obj.id for obj in memory.observed.objects if obj.uid == request.uid), None)


def _lives_in(memory: Memory, namespace: str) -> bool:
    namespaces = (obj.id.name if obj.id.kind == "Namespace" else obj.id.namespace for obj in memory.observed.objects)
    return namespace == memory.release.namespace or namespace in namespaces


def _with_attempt(attempt: Attempt, memory: Memory) -> Memory:
    attempts = (*memory.admissions.attempts, attempt)
    if len(attempts) > _MOST_ATTEMPTS:  # a large release's objects must not push out its uninstall
        attempts = tuple(sorted(attempts, key=lambda a: (a.act not in _ON_ONE_OBJECT, a.time))[-_MOST_ATTEMPTS:])
    if attempt.act in (Act.REVISE, Act.UNINSTALL):  # The user has begun another command.
        memory = with_commands_ended(attempt.actor.user, attempt.time, memory)
    return replace(memory, admissions=replace(memory.admissions, attempts=attempts))
