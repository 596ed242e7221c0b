"""Checks on what a successful upgrade did: it replaced the release with another chart, or it went backwards.

The classes are part of the stored format.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from enum import StrEnum

from guardian.checks.data.state import DATA_LOST, HELD_DATA, LossCause
from guardian.checks.evidence import Evidence
from guardian.checks.interface import Applies, Check, CheckContext, Remembered
from guardian.core.finding import Actor, Finding, FindingType, Key, Subject
from guardian.core.frozen import frozen
from guardian.core.ids import CRON_JOB, WORKLOADS, ObjectId, group_of
from guardian.core.lifecycle import FADES_AFTER
from guardian.core.memory import Memory, Slot
from guardian.core.record import LEAVING, Body, Record
from guardian.core.repair import Action
from guardian.core.text import some
from guardian.core.times import HOUR
from guardian.core.view import ReleaseView

RELEASE_REPLACED = FindingType(
    "ReleaseReplaced",
    Subject.RELEASE,
    "was replaced by a different chart",
    repairs=(Action.ROLLBACK,),
    next_command="forget",
    loss=True,
    accepted_as="replacement",
)
RELEASE_DOWNGRADED = FindingType(
    "ReleaseDowngraded",
    Subject.RELEASE,
    "has gone back to an older version",
    causes=("chart", "history"),
    keeps_actor="same-cause",
)


@frozen
class DeployedChart:
    """A revision that was deployed, and its chart."""

    revision: int
    uid: str
    chart: str
    version: str

    def __str__(self) -> str:
        return f"{self.chart} {self.version}"


@frozen
class Replacement:
    """An upgrade that installed a different chart, and left none of the earlier workloads."""

    time: float
    revision: int
    earlier: DeployedChart
    workloads: tuple[ObjectId, ...]  # of the earlier revision


class DowngradeCause(StrEnum):
    CHART = "chart"  # The chart's version is lower.
    HISTORY = "history"  # The revision's number is lower.


@frozen
class Downgrade:
    time: float
    revision: int
    earlier: DeployedChart
    cause: DowngradeCause

    @property
    def ends(self) -> float:
        return self.time + HOUR


@frozen
class Upgrades:
    last: DeployedChart | None = None
    replacement: Replacement | None = None
    downgrade: Downgrade | None = None
    not_backed_up: str = ""  # the UID of the last record that was kept from the backup because it did harm
    went_back_to: str = ""  # the UID of the record that Helm's history last went back to

    @property
    def charts(self) -> list[str]:
        """The names of the deployed chart, and of a chart that it has replaced."""
        return [each.chart for each in (self.last, self.replacement and self.replacement.earlier) if each]


UPGRADES = Slot("upgrades", Upgrades, Upgrades())


# Helm also accepts a leading v, and a version without its minor or patch number.
_VERSION = re.compile(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_Order = tuple[list[int], bool, list[tuple[bool, int, str]]]


def listed_ids(body: Body) -> set[ObjectId]:
    """Returns each object of the manifest both as namespaced and as cluster-scoped, so no discovery is needed."""
    return {
        ObjectId(group_of(each.api_version), each.kind, namespace, each.name)
        for each in body.objects
        for namespace in (each.namespace or body.namespace, "")
    }


def replaced_workloads(memory: Memory, body: Body) -> tuple[ObjectId, ...]:
    """Returns the remembered workloads if an upgrade to this body replaces them all, and otherwise nothing.

    A release without workloads, such as one of custom resources, is judged by all its objects.
    """
    last, objects = UPGRADES.of(memory).last, memory.observed.objects
    if last is None or body.chart in ("", last.chart) or undoes_replacement(memory, body):
        return ()
    workloads = [obj for obj in objects if (obj.id.type in WORKLOADS or obj.id.type == CRON_JOB) and not obj.completed]
    if not all(obj.lasting for obj in workloads):
        return ()  # Helm leaves a kept workload running.
    earlier = tuple(obj.id for obj in workloads or objects if obj.lasting)
    return earlier if listed_ids(body).isdisjoint(earlier) else ()


def undoes_replacement(memory: Memory, body: Body) -> bool:
    """Whether this body has the chart that was replaced, or one of that chart's workloads."""
    replacement = UPGRADES.of(memory).replacement
    if replacement is None:
        return False
    return body.chart == replacement.earlier.chart or not listed_ids(body).isdisjoint(replacement.workloads)


def _update(before: Memory, memory: Memory, view: ReleaseView, now: float) -> Upgrades:
    """Returns what the last deployed revision did. `before` is the memory of the previous verdict."""
    record, body, upgrades = view.last_deployed, view.last_deployed_body, UPGRADES.of(memory)
    if not (view.known and record and body) or body.problem or view.status in LEAVING or memory.lifecycle.removal:
        return upgrades
    if upgrades.last is None or upgrades.last.uid != record.uid:
        deployed = DeployedChart(record.revision, record.uid, body.chart, body.chart_version)
        upgrades = replace(_after_deploy(before, memory, record, body, now), last=deployed)
    if upgrades.downgrade and now >= upgrades.downgrade.ends:
        upgrades = replace(upgrades, downgrade=None)
    return upgrades


def _after_deploy(before: Memory, memory: Memory, record: Record, body: Body, now: float) -> Upgrades:
    upgrades, last = UPGRADES.of(memory), UPGRADES.of(memory).last
    came_back = before.lifecycle.removal or before.lifecycle.reinstalls != memory.lifecycle.reinstalls
    same_installation = body.first_deployed == before.lifecycle.installed_at
    # A silence that allows the removal keeps a reinstall from being counted.
    is_uncounted = before.silence and before.silence.allow_removal and not same_installation
    if last is None or came_back or is_uncounted or body.restored or (body.install and not same_installation):
        return Upgrades()
    if undoes_replacement(memory, body):
        upgrades = replace(upgrades, replacement=None)
    if (old := upgrades.downgrade) and (body.rollback or _has_caught_up(old, record, body)):
        upgrades = replace(upgrades, downgrade=None)
    if record.revision < last.revision:
        # If only the newest records were deleted, the remaining one says superseded, and that is ReleaseFailed.
        if record.status == "deployed" and same_installation:
            downgrade = Downgrade(now, record.revision, last, DowngradeCause.HISTORY)
            return replace(upgrades, downgrade=downgrade, went_back_to=record.uid)
    elif body.rollback or body.install:
        return upgrades
    elif workloads := replaced_workloads(before, body):
        if before.removal_allowed(min(record.created, now)):
            return Upgrades()
        # After a second wrong chart, the revision to go back to is still the one before the first.
        first = upgrades.replacement or Replacement(now, record.revision, last, workloads)
        return replace(upgrades, replacement=first, downgrade=None)
    elif body.chart == last.chart and is_lower(body.chart_version, last.version):
        return replace(upgrades, downgrade=Downgrade(now, record.revision, last, DowngradeCause.CHART))
    return upgrades


def _has_caught_up(downgrade: Downgrade, record: Record, body: Body) -> bool:
    if downgrade.cause is DowngradeCause.HISTORY:
        return record.revision >= downgrade.earlier.revision
    return not is_lower(body.chart_version, downgrade.earlier.version)


def step(context: CheckContext) -> None:
    memory, upgrades = context.memory, UPGRADES.of(context.memory)
    if replacement := upgrades.replacement:
        lost, old = _lost_with(memory), context.now - replacement.time >= FADES_AFTER
        context.report(
            RELEASE_REPLACED,
            f"Revision {replacement.revision} replaced the chart {replacement.earlier} with a different one, and"
            f" deleted {some(replacement.workloads)}. The release now runs {upgrades.last}."
            + (f" The data in {some(lost)} went too, and a rollback does not bring it back." if lost else ""),
            context.rollback_hint(*["--action=rollback"] * old),
            forget_if="If that was meant",
            down=True,
            old=old,
        )
    if downgrade := upgrades.downgrade:
        message = f"Revision {downgrade.revision} lowered the chart from {downgrade.earlier}."
        if downgrade.cause is DowngradeCause.HISTORY:
            message = (
                f"Helm's history went back from revision {downgrade.earlier.revision} ({downgrade.earlier}) to"
                f" revision {downgrade.revision}, as after restoring a cluster."
            )
        context.report(
            RELEASE_DOWNGRADED,
            f"{message} The release now runs {upgrades.last}.",
            context.hints.guardian("history", memory.release),
            cause=downgrade.cause.value,
        )


def without_explained(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops each new DataLost that a firing ReleaseReplaced already tells of, unless the DataLost is more severe."""
    replaced = next((each for each in findings if each.check is RELEASE_REPLACED), None)
    if replaced is None or replaced.state == "waiting":
        return findings
    told = {(DATA_LOST, obj) for obj in _lost_with(memory) if not memory.finding(DATA_LOST, obj)}
    return [each for each in findings if each.key not in told or each.severity.rank > replaced.severity.rank]


def _lost_with(memory: Memory) -> list[ObjectId]:
    """Returns what held data, and was deleted by the replacement."""
    replacement, losses = UPGRADES.of(memory).replacement, HELD_DATA.of(memory).losses
    dropped = (loss for loss in losses if loss.cause is LossCause.DROPPED)
    return [loss.holder.id for loss in dropped if replacement and loss.revision == replacement.revision]


def is_lower(version: str, than: str) -> bool:
    """Whether the first version is the lower one. A version that cannot be read is neither lower nor higher."""
    first, second = _order(version), _order(than)
    return first is not None and second is not None and first < second


def _order(version: str) -> _Order | None:
    if not (found := _VERSION.fullmatch(version)):
        return None
    *numbers, prerelease = found.groups("")
    words = [(False, int(word), "") if word.isdecimal() else (True, 0, word) for word in prerelease.split(".")]
    return [int(number or 0) for number in numbers], not prerelease, words


def _accept(upgrades: Upgrades, accepted: Collection[Finding]) -> Upgrades:
    return replace(upgrades, replacement=None) if any(f.check is RELEASE_REPLACED for f in accepted) else upgrades


def _ignore(upgrades: Upgrades, ignored: Collection[Key], now: float) -> Upgrades:
    """An ignored replacement has no finding, so no person could accept it. It is forgotten within a day."""
    has_faded = upgrades.replacement and now - upgrades.replacement.time >= FADES_AFTER
    return replace(upgrades, replacement=None) if has_faded and (RELEASE_REPLACED, None) in ignored else upgrades


def _timers(memory: Memory, view: ReleaseView) -> Iterator[float]:
    upgrades = UPGRADES.of(memory)
    if upgrades.replacement:
        yield upgrades.replacement.time + FADES_AFTER
    if upgrades.downgrade:
        yield upgrades.downgrade.ends


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    upgrades = UPGRADES.of(memory)
    harm = upgrades.replacement if finding.check is RELEASE_REPLACED else upgrades.downgrade
    return evidence.reviser(harm.revision) if harm and finding.cause != DowngradeCause.HISTORY else None


CHECK = Check(
    reports=(RELEASE_REPLACED, RELEASE_DOWNGRADED),
    step=step,
    applies=Applies.INSTALLED,
    remembers=Remembered(
        UPGRADES, _update, _accept, _ignore, lambda state: Upgrades(not_backed_up=state.not_backed_up)
    ),
    without_explained=without_explained,
    timers=_timers,
    can_accept=lambda finding: finding.check is RELEASE_REPLACED,
    blame=_blame,
)
