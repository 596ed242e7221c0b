"""The health of a workload: the diagnoses of its problems, and the one verdict that they lead to."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from guardian.core.finding import Check
from guardian.core.times import MINUTE


class Diagnosis(NamedTuple):
    """One reason why a workload is unhealthy."""

    cause: str
    text: str  # what is wrong, without a full stop
    advice: str = ""  # the next step, as a sentence
    fatal: bool = False  # it will not recover unaided
    since: float | None = None
    pod: str = ""
    container: str = ""  # set if its log will tell more
    running: float | None = None  # when a crash looper that is up for now was started
    recovery_time: float = 0  # how long it must stay up to count as recovered
    outdated: bool = False  # The pod has an earlier template, so the rollout will replace it.


@dataclass(frozen=True, slots=True)
class Health:
    """What a workload's status, pods and Events say about it."""

    wanted: int = 0
    ready: int = 0
    changed: float | None = None  # The workload has not changed since this time.
    short_since: float | None = None
    stage: str = ""  # differs whenever a rollout has moved on
    rolling: str = ""  # how far a rollout under way has got
    unfinished: str = ""  # what is left to do before the workload is current, besides getting its pods ready
    progress: float | None = None  # when that rollout last moved
    deadline: bool = False  # its controller says by itself when a rollout has stalled
    note: str = ""  # a state that is intended, such as paused
    unproven: bool = False  # No condition that the guardian understands says that this custom resource works.
    unprobed: bool = False  # One of its containers has no readiness probe, and so is ready as soon as it starts.
    outdated: bool = False  # All its conditions describe an older generation.
    finished: bool = False  # a Job, Pod or custom resource that has ended, well or badly
    trouble: Diagnosis | None = None  # by its own status
    stall: Diagnosis | None = None
    # For finding its pods.
    selector: str = ""
    template_label: tuple[str, str] | None = None  # a label that only the pods of today's template have
    suspect: bool = False  # Its pods or Events must be read, although no replica is missing.
    flapped: float | None = None
    newest_pod: float | None = None  # when that pod was created, if the pods were read
    diagnoses: tuple[Diagnosis, ...] | None = ()  # by its pods and Events; None if they could not be read

    @property
    def short(self) -> bool:
        return self.ready < self.wanted

    @property
    def is_current(self) -> bool:
        """Whether the controller has done all that the latest spec asks for."""
        return not (self.short or self.rolling or self.unfinished or self.outdated or self.trouble or self.stall)

    @property
    def down(self) -> bool:
        return self.wanted > 0 and self.ready <= 0

    @property
    def failed(self) -> bool:
        return self.finished and self.trouble is not None


_LONG_OUTAGE = 10 * MINUTE
_STALL_AFTER = 2 * MINUTE  # A rollout with no deadline of its own is stalled after this long without progress.


class Verdict(NamedTuple):
    check: Check
    summary: str  # follows the workload's name
    diagnosis: Diagnosis | None
    since: float | None


def judge_workload(health: Health, now: float) -> Verdict | None:
    """Returns the workload's verdict, or None if the workload is healthy."""
    diagnosis = main_diagnosis(health, now)
    ready = (
        [f"has {min(health.ready, health.wanted)} of {health.wanted} pods ready"]
        if health.wanted and not health.finished
        else []
    )
    own = health.trouble
    if cause := next((d for d in (own, diagnosis) if d and d.fatal), None):
        detail = diagnosis if diagnosis and diagnosis.fatal else cause
        since = cause.since or health.changed
        if health.short and health.short_since and now - health.short_since >= _LONG_OUTAGE:
            since = min(since or now, health.short_since)  # an old outage does not become new by getting worse
        return Verdict(
            Check.WORKLOAD_FAILING, _sentence(ready, cause, detail), detail._replace(cause=cause.cause), since
        )
    stall = health.stall or _stall_without_deadline(health, now)
    if stall and not health.down:
        summary = _sentence(ready, stall, diagnosis)
        detail = (diagnosis or stall)._replace(cause=stall.cause)
        return Verdict(Check.ROLLOUT_STALLED, summary, detail, stall.since or health.changed)
    shown = diagnosis or own
    # A Job or claim wants no replicas, and can be held up all the same.
    if health.short or (shown and not health.wanted):
        times = [health.progress] if health.rolling and not health.down else [health.short_since, health.changed]
        since = min(filter(None, times), default=None) if health.wanted else shown and shown.since
        return Verdict(Check.WORKLOAD_UNAVAILABLE, _sentence(ready, shown or stall), shown or stall, since)
    return None


def describe(health: Health, now: float) -> str:
    """Returns a few words on the state of a workload, healthy or not."""
    if verdict := judge_workload(health, now):
        return verdict.summary
    ready = f"{min(health.ready, health.wanted)} of {health.wanted} pods ready" if health.wanted else ""
    idle = "scaled to zero" if health.selector else "" if health.unproven else "healthy"
    words = ", ".join(filter(None, [ready, health.note, health.rolling or health.unfinished])) or idle
    diagnosis = main_diagnosis(health, now)
    return f"{words}: {diagnosis.text}" if diagnosis else words


def main_diagnosis(health: Health, now: float) -> Diagnosis | None:
    """Returns the worst diagnosis. Among equally bad ones, it picks the cause that most pods share."""
    live = [d for d in health.diagnoses or () if d.running is None or now - d.running < d.recovery_time]
    if not live:
        return None
    pods = Counter((d.fatal, d.cause) for d in live)
    worst = max(pods, key=lambda key: (key[0], pods[key], key[1]))
    alike = [d for d in live if (d.fatal, d.cause) == worst]
    example = min(alike, key=lambda d: d.pod)
    return example._replace(
        text=example.text + (f", in {len(alike)} pods" if len(alike) > 1 else ""),
        since=min((d.since for d in alike if d.since), default=None),
        running=example.running if all(d.running for d in alike) else None,
    )


def _stall_without_deadline(health: Health, now: float) -> Diagnosis | None:
    if health.rolling and not health.deadline and health.progress and now - health.progress >= _STALL_AFTER:
        return Diagnosis("no-progress", f"its rollout has stopped, with {health.rolling}", since=health.progress)
    return None


def _sentence(ready: list[str], *diagnoses: Diagnosis | None) -> str:
    causes = "; ".join(dict.fromkeys(diagnosis.text for diagnosis in diagnoses if diagnosis))
    return ": ".join(filter(None, [*(ready or ["is unhealthy"]), causes]))
