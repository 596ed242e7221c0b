"""One verdict for a workload, from its status and its pods' diagnoses."""

from collections import Counter
from typing import NamedTuple

from guardian.model.checks import Check
from guardian.model.health import Diagnosis, Health
from guardian.model.times import MINUTE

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
