"""What a check is, and the input and the output of the checks on one release."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from dataclasses import fields as fields_of
from enum import IntEnum, auto
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from guardian.checks.comparison import Comparison
from guardian.checks.evidence import Evidence
from guardian.core.drift import DriftedField
from guardian.core.finding import Actor, Finding, FindingType, Key
from guardian.core.harm import Harm
from guardian.core.hints import Hints, RepairCommand
from guardian.core.ids import WORKLOADS, Kind, ObjectId, namespace_id
from guardian.core.lifecycle import EXPIRES_AFTER
from guardian.core.memory import Memory, Slot
from guardian.core.record import PENDING
from guardian.core.text import Passage, printable
from guardian.core.view import ReleaseView, Unseen, is_gone

S = TypeVar("S")


class Applies(IntEnum):
    """When a check runs. Each state includes those above it."""

    ALWAYS = auto()  # The records could be listed, even if there are none.
    RECORDED = auto()  # The newest record says what the release is doing.
    INSTALLED = auto()  # The release has not been removed, and is not being removed.
    READABLE = auto()  # Its manifest can be read.


class Question(NamedTuple):
    """What a check could not tell about an object, and the lists that would have told it."""

    checks: Iterable[FindingType]
    object: ObjectId | None
    kinds: Sequence[Kind]
    namespace: str
    cause: str | None = None  # if the check could find only this one

    @staticmethod
    def about(obj: ObjectId, checks: Iterable[FindingType], cause: str | None = None) -> "Question":
        """Returns the question that a read of the object itself would have answered."""
        return Question(checks, obj, [obj.type], obj.namespace, cause)


@dataclass(frozen=True)
class Remembered(Generic[S]):
    """A check's state, and how that changes. A state is a tuple or a frozen dataclass."""

    slot: Slot[S]
    # From the previous verdict's memory, the memory so far, the view and the time.
    update: Callable[[Memory, Memory, ReleaseView, float], S]
    accept: Callable[[S, Collection[Finding]], S] = lambda state, accepted: state  # for `guardian forget`
    ignore: Callable[[S, Collection[Key], float], S] = lambda state, ignored, now: state  # a rule ignores findings
    portable: Callable[[S], S] | None = None  # what an export keeps; by default nothing

    def longest_list(self, memory: Memory) -> int:
        state = self.slot.of(memory)
        return len(state) if isinstance(state, tuple) else max(map(len, _lists_in(state).values()), default=0)

    def cut_to(self, memory: Memory, length: int) -> Memory:
        """Shortens each list of the state, for a document that is too large to store."""
        state: Any = self.slot.of(memory)
        lists = {name: items[:length] for name, items in _lists_in(state).items()}
        shorter: Any = state[:length] if isinstance(state, tuple) else replace(state, **lists)
        return self.slot.put(memory, shorter)


def _lists_in(state: object) -> dict[str, tuple[object, ...]]:
    values = {each.name: getattr(state, each.name) for each in fields_of(state)} if is_dataclass(state) else {}
    return {name: value for name, value in values.items() if isinstance(value, tuple)}


@dataclass(frozen=True, kw_only=True)
class Check:
    """All that the guardian knows of one check. Its functions are pure, and only the first two fields are required."""

    reports: tuple[FindingType, ...]
    step: Callable[["CheckContext"], None]  # reports and carries findings, once every check's state is updated
    applies: Applies = Applies.READABLE
    remembers: Remembered[Any] | None = None
    compares: Comparison | None = None  # set by `comparing`
    # Objects besides the manifest's. They are read for `view.lookup`, and the daemon watches them.
    needs: Callable[[ReleaseView, Memory], Iterable[ObjectId]] | None = None
    # What a forbidden read leaves open. By default, whatever the check reports on each of its needs.
    questions: Callable[[ReleaseView, Memory], Iterable[Question]] | None = None
    # Drops the findings that yield to another. It runs after the rules, so it knows which of them fire.
    without_explained: Callable[[list[Finding], Memory, ReleaseView], list[Finding]] | None = None
    timers: Callable[[Memory, ReleaseView], Iterable[float]] | None = None  # when time alone changes its verdict
    is_restless: Callable[[ReleaseView, float], bool] | None = None  # its verdict can change while no object does
    can_accept: Callable[[Finding], bool] = lambda finding: False  # whether `guardian forget` ends the finding
    blame: Callable[[Finding, Memory, Evidence], Actor | None] = lambda finding, memory, evidence: None

    def open_questions(self, view: ReleaseView, memory: Memory) -> Iterable[Question]:
        if self.questions:
            return self.questions(view, memory)
        needs = self.needs(view, memory) if self.needs else ()
        return (Question.about(obj, self.reports) for obj in needs if view.lookup(obj) is Unseen.SKIPPED)


def comparing(
    comparison: Comparison, reports: tuple[FindingType, ...], report: Callable[["CheckContext", Harm], None]
) -> Check:
    """Returns the check that reports each harm which the comparison finds, until it is undone or accepted."""

    def step(context: CheckContext) -> None:
        for harm in comparison.slot.of(context.memory).open:
            if comparison.is_undecided(context.view):
                context.carry_object(harm.object, [harm.check])
            else:
                report(context, harm)

    return Check(
        reports=reports,
        step=step,
        remembers=Remembered(comparison.slot, comparison.update, comparison.accept),
        compares=replace(comparison, reports=reports),
        needs=comparison.needs,
        can_accept=lambda finding: True,
    )


@dataclass
class CheckContext:
    """One release's view and memory, and the findings that the checks have reported so far."""

    memory: Memory  # Everything except the findings is already updated from the view.
    view: ReleaseView
    now: float
    hints: Hints
    expected: bool = False
    ignores_path: Callable[[ObjectId, str], bool] = lambda obj, path: False
    retention: float = EXPIRES_AFTER
    unwatched: bool = False  # The store's daemon is down and this run saves nothing, so every look is a first one.
    found: dict[Key, Finding] = field(default_factory=dict)
    # These earlier findings are kept, because this view cannot tell whether they still hold.
    carried: dict[Key, Finding] = field(default_factory=dict)

    def report(
        self,
        check: FindingType,
        message: str,
        hint: str,
        *,
        obj: ObjectId | None = None,
        since: float | None = None,
        cause: str | None = None,
        down: bool = False,
        stage: str = "",
        generation: int = 0,
        fields: tuple[DriftedField, ...] = (),
        lacks: tuple[tuple[str, str], ...] = (),
        old: bool = False,
        forget_if: str = "",
    ) -> None:
        """Adds a finding. Without `since`, the finding's age counts from when it was first seen.

        `forget_if` begins a last sentence, which offers `guardian forget`.
        """
        memory = self.memory
        advice = Passage(f"{forget_if}, run:", self.hints.guardian("forget", memory.release)) if forget_if else None
        previous = self._earlier(check, obj)
        if previous and obj is None and _is_new_operation(previous, memory.observed.revision, since):
            previous = None  # This is another Helm operation, so its age starts again.
        first_seen = previous.first_seen if previous else self.now
        self.found[check, obj] = Finding(
            check,
            memory.release,
            printable(f"{message} {advice}" if advice else message),
            str(hint),
            since or (previous.since if previous else self._unknown_start(check, obj)),
            first_seen,
            memory.observed.revision,
            obj,
            cause,
            down,
            stage=stage,
            generation=generation,
            hint_permits=hint.permits if isinstance(hint, RepairCommand) else None,
            fields=fields,
            lacks=lacks,
            old=old,
            advice=advice,
        )

    def _earlier(self, check: FindingType, obj: ObjectId | None) -> Finding | None:
        return self.memory.finding(check, obj) or next((f for f in self.memory.yielded if f.key == (check, obj)), None)

    def _unknown_start(self, check: FindingType, obj: ObjectId | None) -> float:
        """Returns now, or on a first look the last deploy: a `check` with no memory would otherwise wait for ever."""
        first_look = not self.memory.verdict_id and self.memory.observed.records_changed == self.now
        health = self.view.health(obj) if check.restarts_with_rollout else None
        # A restart or an autoscaler starts a rollout without a deploy.
        if not ((first_look or self.unwatched) and self.view.records) or (health and health.rolling):
            return self.now
        return min(self.view.records[-1].written or self.view.records[-1].created, self.now)

    def carry(self, undecided: Callable[[Finding], bool]) -> None:
        """Keeps the earlier findings for which `undecided` is true, because a failed read cannot resolve them."""
        self.carried.update({finding.key: finding for finding in self.memory.all_findings if undecided(finding)})

    def carry_object(self, obj: ObjectId, checks: Iterable[FindingType]) -> None:
        """Keeps the earlier findings of these checks on an object, because a read that they need has failed."""
        # With discovery down, a cluster-scoped object cannot be told from a namespaced one.
        for check in checks:
            for candidate in (obj, obj._replace(namespace="")):
                if finding := self._earlier(check, candidate):
                    self.carried[finding.key] = finding

    @property
    def is_stale(self) -> bool:
        return self.memory.observed.stale

    def defer(self, key: Key) -> None:
        """Keeps a finding that was just reported in the waiting state, whatever the rules say."""
        self.carried[key] = self.found.pop(key)

    def rollback_hint(self, *flags: str) -> str:
        """Never `helm rollback` itself: only the repair's plan shows what a rollback deletes and overwrites."""
        view = self.view
        if self.memory.observed.manager or view.unserved or not (view.last_deployed or view.status in PENDING):
            return self.hints.helm(self.memory, "history")
        hooks = (obj for obj, hook in view.hooks.items() if any("rollback" in event for event in hook.events))
        touched = [*view.declared, *view.last_deployed_declared, *hooks]
        return self._repair([obj.namespace for obj in touched] if view.last_deployed else [], *flags)

    def restoring(self, otherwise: str, *flags: str) -> str:
        """Returns the command that restores what is missing, or `otherwise` if there is no record to restore from."""
        view, memory = self.view, self.memory
        if not (view.records or memory.backup) or memory.observed.manager:
            return otherwise
        # Without the action, a failed or stuck release would be rolled back.
        action = ["--action=restore"] if view.status in (*PENDING, "failed") else []
        return self._repair(self._namespaces_to_restore, *action, *flags)

    @cached_property
    def _namespaces_to_restore(self) -> set[str]:
        """Worked out once, because each of thousands of missing objects needs a hint."""
        view, memory = self.view, self.memory
        objects = view.last_deployed_declared or [obj.id for obj in memory.observed.objects if obj.lasting]
        lost = [obj for obj in objects if is_gone(view.lookup(obj)) or memory.lifecycle.removal]
        if is_gone(view.namespace):
            lost.append(namespace_id(view.release.namespace))
        return {obj.namespace for obj in lost}

    def _repair(self, namespaces: Iterable[str], *flags: str) -> str:
        release = self.memory.release
        outside = ["--outside-namespace"] * any(namespace != release.namespace for namespace in namespaces)
        return self.hints.repair(release, *dict.fromkeys([*flags, *outside]))

    def is_down(self, objects: Iterable[ObjectId]) -> bool:
        healths = ((obj, self.view.health(obj)) for obj in objects if obj.type in WORKLOADS)
        return any(is_gone(self.view.lookup(obj)) or (health and health.down) for obj, health in healths)


def _is_new_operation(previous: Finding, revision: int | None, since: float | None) -> bool:
    """Whether the finding is about another Helm operation. Helm reuses revision numbers, so times are compared too."""
    if since is None:
        return False
    return previous.revision != revision or (previous.check.per_operation and previous.since != since)
