"""The input and the output of the checks on one release."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from guardian.core.drift import DriftedField
from guardian.core.finding import Check, Finding, Key
from guardian.core.hints import Hints
from guardian.core.ids import WORKLOADS, ObjectId, namespace_id
from guardian.core.lifecycle import EXPIRES_AFTER
from guardian.core.memory import Memory
from guardian.core.record import PENDING
from guardian.core.text import Passage, printable
from guardian.core.view import LiveObject, ReleaseView, is_gone


@dataclass(slots=True)
class CheckContext:
    """One release's view and memory, and the findings that the checks have reported so far."""

    memory: Memory  # Everything except the findings is already updated from the view.
    view: ReleaseView
    now: float
    hints: Hints
    expected: bool = False
    ignores_path: Callable[[ObjectId, str], bool] = lambda obj, path: False
    retention: float = EXPIRES_AFTER
    found: dict[Key, Finding] = field(default_factory=dict)
    # These earlier findings are kept, because this view cannot tell whether they still hold.
    carried: dict[Key, Finding] = field(default_factory=dict)

    def report(
        self,
        check: Check,
        message: str,
        hint: str,
        *,
        obj: ObjectId | None = None,
        since: float | None = None,
        cause: str | None = None,
        down: bool = False,
        stage: str = "",
        fields: tuple[DriftedField, ...] = (),
        old: bool = False,
        forget_if: str = "",
    ) -> None:
        """Adds a finding. Without `since`, the finding's age counts from when it was first seen.

        `forget_if` begins a last sentence, which offers `guardian forget`.
        """
        memory = self.memory
        advice = Passage(f"{forget_if}, run:", self.hints.guardian("forget", memory.release)) if forget_if else None
        previous = self._earlier(check, obj)
        if (
            previous
            and obj is None
            and since is not None
            and _is_new_operation(previous, memory.observed.revision, since)
        ):
            previous = None  # This is another Helm operation, so its age starts again.
        first_seen = previous.first_seen if previous else self.now
        self.found[check, obj] = Finding(
            check,
            memory.release,
            printable(f"{message} {advice}" if advice else message),
            hint,
            since or (previous.since if previous else self._unknown_start(check, obj)),
            first_seen,
            memory.observed.revision,
            obj,
            cause,
            down,
            stage=stage,
            fields=fields,
            old=old,
            advice=advice,
        )

    def _earlier(self, check: Check, obj: ObjectId | None) -> Finding | None:
        return self.memory.finding(check, obj) or next((f for f in self.memory.yielded if f.key == (check, obj)), None)

    def _unknown_start(self, check: Check, obj: ObjectId | None) -> float:
        """Returns now, or on a first look the last deploy: a `check` with no memory would otherwise wait for ever."""
        first_look = not self.memory.verdict_id and self.memory.observed.records_changed == self.now
        seen = self.view.lookup(obj) if obj and check is Check.WORKLOAD_UNAVAILABLE else None
        # A restart or an autoscaler starts a rollout without a deploy.
        rolling = isinstance(seen, LiveObject) and seen.health and seen.health.rolling
        if not (first_look and self.view.records) or rolling:
            return self.now
        return min(self.view.records[-1].written or self.view.records[-1].created, self.now)

    def carry(self, undecided: Callable[[Finding], bool]) -> None:
        """Keeps the earlier findings for which `undecided` is true, because a failed read cannot resolve them."""
        self.carried.update({finding.key: finding for finding in self.memory.all_findings if undecided(finding)})

    def carry_object(self, obj: ObjectId, checks: Iterable[Check] = (Check.DEPENDENCY_MISSING,)) -> None:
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
        return self._repair(touched if view.last_deployed else [], *flags)

    def restoring(self, otherwise: str, *flags: str) -> str:
        """Returns the command that restores what is missing, or `otherwise` if there is no record to restore from."""
        view, memory = self.view, self.memory
        if not (view.records or memory.backup) or memory.observed.manager:
            return otherwise
        objects = view.last_deployed_declared or [obj.id for obj in memory.observed.objects if obj.lasting]
        lost = [obj for obj in objects if is_gone(view.lookup(obj)) or memory.lifecycle.removal]
        # Without the action, a failed or stuck release would be rolled back.
        action = ["--action=restore"] if view.status in (*PENDING, "failed") else []
        return self._repair([*lost, *[namespace_id(view.release.namespace)] * is_gone(view.namespace)], *action, *flags)

    def _repair(self, touched: Iterable[ObjectId], *flags: str) -> str:
        release = self.memory.release
        outside = ["--outside-namespace"] * any(obj.namespace != release.namespace for obj in touched)
        return self.hints.guardian("repair", release, *dict.fromkeys([*flags, *outside]))

    def is_down(self, objects: Iterable[ObjectId]) -> bool:
        lookups = (self.view.lookup(obj) for obj in objects if obj.type in WORKLOADS)
        return any(
            is_gone(seen) or (isinstance(seen, LiveObject) and seen.health and seen.health.down) for seen in lookups
        )


def _is_new_operation(previous: Finding, revision: int | None, since: float) -> bool:
    """Whether the finding is about another Helm operation. Helm reuses revision numbers, so times are compared too."""
    return previous.revision != revision or (previous.check is Check.RELEASE_PENDING and previous.since != since)
