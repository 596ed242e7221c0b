"""Decides which record and dependencies a release's backup holds, and when the backup is deleted. Pure."""

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from guardian.checks.data.state import DATA_LOST, HELD_DATA, DataHolder, LossCause
from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES
from guardian.checks.presence import RELEASE_REINSTALLED, SURVIVORS
from guardian.checks.upgrades import (
    RELEASE_DOWNGRADED,
    RELEASE_REPLACED,
    UPGRADES,
    DowngradeCause,
    listed_ids,
    replaced_workloads,
    undoes_replacement,
)
from guardian.core.finding import Finding
from guardian.core.ids import CLAIM, COPIED_KINDS, ObjectId
from guardian.core.lifecycle import FADES_AFTER, State
from guardian.core.memory import Memory
from guardian.core.record import Body, Record
from guardian.core.times import DAY
from guardian.core.view import LiveObject, Need, ReleaseView, is_gone
from guardian.reconcile.lifecycle import may_have_run_last
from guardian.rules.coverage import BACKUP_GRACE
from guardian.rules.decide import deciding_rule, trusts_outside_namespace, wants_backup, wants_dependencies
from guardian.rules.schema import Rules

AFTER_ACCEPTANCE = 7 * DAY


class Choice(Enum):
    """What becomes of a deployed record that the backup does not hold."""

    TAKE = auto()  # It takes the place of the backup.
    HOLD = auto()  # It did harm, so the backup stays, and is the one that a restore should use.
    HOLD_OUTDATED = auto()  # The backup stays, but counts as outdated: a deploy long after the harm is likely meant.


class Changes(NamedTuple):
    """How a backup's dependencies differ from what the release needs."""

    to_copy: Sequence[ObjectId] = ()
    to_drop: Collection[ObjectId] = ()
    out_of_reach: bool = False  # The backup lacks a dependency that is gone, unreadable, or in another namespace.


def choose(record: Record, body: Body, memory: Memory, rules: Rules, now: float) -> Choice:
    """Returns which to keep, the record or the backup. Every record passes here, wherever it was seen."""
    if memory.backup is None or not is_harmful(record, body, memory, rules, now):
        return Choice.TAKE
    finding = memory.finding(RELEASE_REINSTALLED)
    began = _time_of_harm(memory) or (finding.first_seen if finding else record.created)
    return Choice.HOLD_OUTDATED if record.created - began >= FADES_AFTER else Choice.HOLD


def is_newer(record: Record, memory: Memory) -> bool:
    """Whether a record that a watch or the webhook saw is later than the backup."""
    written_later = memory.backup is None or _number(record.resource_version) > _number(memory.backup.version)
    return written_later and may_have_run_last(record, memory)


def age_order(record: Record) -> tuple[float, int, int]:
    """Sorts the oldest record first. A write to an old record does not make it a later revision."""
    return record.created, record.revision, _number(record.resource_version)


def uncopied_record(view: ReleaseView, memory: Memory, rules: Rules) -> Record | None:
    """Returns the view's deployed record, if it is sound, the rules select it, and the backup does not hold it."""
    record, body, note = view.last_deployed, view.last_deployed_body, memory.backup
    if not (record and record.status == "deployed" and body) or body.problem or memory.lifecycle.removal:
        return None
    current = note and (note.uid, note.version) == (record.uid, record.resource_version)
    return record if not current and wants_backup(rules, memory) else None


def lacks_record(view: ReleaseView, memory: Memory, rules: Rules) -> bool:
    """Whether the rules select the release, and no backup holds what is deployed, whatever the reason."""
    deployed = view.last_deployed.uid if view.last_deployed else memory.observed.deployed_uid
    if not deployed or memory.lifecycle.state in (State.VANISHED, State.ACCEPTED):
        return False
    if memory.backup and UPGRADES.of(memory).not_backed_up == deployed and _time_of_harm(memory):
        return False  # The backup is the one that a restore should use.
    is_current = memory.backup and memory.backup.uid == deployed and not uncopied_record(view, memory, rules)
    return not is_current and wants_backup(rules, memory)


def is_expired(view: ReleaseView, memory: Memory, now: float, *, owns_the_store: bool) -> bool:
    """Whether the backup's time is over. It never is while it may be needed for a loss that nobody has accepted."""
    if memory.backup is None:
        return False
    lifecycle = memory.lifecycle
    if lifecycle.accepted_at:
        return now - lifecycle.accepted_at >= AFTER_ACCEPTANCE
    if lifecycle.removal or SURVIVORS.of(memory) or HELD_DATA.of(memory).losses:
        return False
    if UPGRADES.of(memory).replacement or UPGRADES.of(memory).went_back_to == memory.observed.deployed_uid != "":
        return False
    if any(is_gone(view.lookup(each.id)) for each in memory.backup.dependencies):
        return False  # The copy is all that is left of that dependency.
    unselected_at = memory.coverage.backup_unselected_at if memory.coverage else None
    is_whole = owns_the_store and view.status == "deployed" and view.complete
    return is_whole and unselected_at is not None and now - unselected_at >= BACKUP_GRACE


def is_spare(memory: Memory, rules: Rules, now: float, retention: float) -> bool:
    """Whether the release has been gone for so long that its backup may make room for that of a living one."""
    removal = memory.lifecycle.removal
    if removal is None or memory.lifecycle.accepted_at or memory.repairs.intent:
        return False
    return now - removal.time >= retention and memory.release not in rules.expected


def dependency_changes(view: ReleaseView, memory: Memory, rules: Rules, *, owns_the_store: bool) -> Changes:
    """Returns the copies to take and to drop. A dependency that is gone keeps its copy while the pods need it."""
    if memory.backup is None or not view.is_present or memory.lifecycle.removal:
        return Changes()
    held = {each.id: each.version for each in memory.backup.dependencies}
    if not wants_dependencies(rules, memory):
        # Copies that are no longer kept current must not be restored. An unselected backup goes as a whole.
        is_stale = held and owns_the_store and view.complete and wants_backup(rules, memory)
        return Changes(to_drop=held.keys() if is_stale else ())
    seen = {each.id for each in SEEN_DEPENDENCIES.of(memory) if each.need is Need.REFERENCED}
    needed = seen | {obj for obj, each in view.surroundings.dependencies.items() if each.need is Need.REFERENCED}
    to_copy, out_of_reach = [], False
    for obj in sorted(obj for obj in needed if obj.type in COPIED_KINDS):
        live = view.lookup(obj)
        # A forged record can list a workload of any namespace, and must not get that workload's Secrets copied.
        allowed = obj.namespace == view.release.namespace or trusts_outside_namespace(rules, memory)
        if isinstance(live, LiveObject) and allowed:
            to_copy += [obj] if held.get(obj) != live.version else []
        elif isinstance(live, LiveObject) or (obj not in held and (obj in seen or not is_gone(live))):
            out_of_reach = True
    # During an upgrade, or after a failed one, the live pod templates are not those of the revision in the backup.
    is_settled = view.looks_intact and view.complete and not memory.repairs.intent
    return Changes(to_copy, held.keys() - needed if is_settled else set(), out_of_reach)


def is_harmful(record: Record, body: Body, memory: Memory, rules: Rules, now: float) -> bool:
    """Whether the record has a finding that needs the backup and that no rule ignores, or is about to get one.

    A watch or the webhook can offer a record that has not been judged yet, so the findings alone cannot tell.
    """
    finding = _loses_earlier_values(record, body, memory, now)
    if finding and not deciding_rule(rules, finding, memory).ignore:
        return True
    if body.install or body.restored:
        return False
    # Otherwise only what a verdict has already found counts.
    is_suspect = not (body.rollback or memory.removal_allowed(min(record.created, now)))
    blank = Finding(RELEASE_REPLACED, memory.release, "", "", now, now, down=True)
    is_replaced = UPGRADES.of(memory).replacement is not None and not undoes_replacement(memory, body)
    harms = [blank] if is_replaced or (is_suspect and replaced_workloads(memory, body)) else []
    if holders := list(_data_at_stake(record, body, memory, is_suspect)):
        listed = listed_ids(body)
        harms += [
            Finding(DATA_LOST, memory.release, "", "", now, now, object=each.id, cause=LossCause.DROPPED.value)
            for each in holders
            if each.listed_as not in listed
        ]
    return any(not deciding_rule(rules, harm, memory).ignore for harm in harms)


def _loses_earlier_values(record: Record, body: Body, memory: Memory, now: float) -> Finding | None:
    """Returns the finding of a reinstall beside surviving data, or of a history that went back behind the backup."""
    lifecycle, last, blank = memory.lifecycle, UPGRADES.of(memory).last, (memory.release, "", "", now, now)
    is_unjudged = last is not None and last.uid != record.uid and not body.restored
    is_same_installation = body.first_deployed == lifecycle.installed_at
    has_claims = any(each.id.type == CLAIM and each.used for each in HELD_DATA.of(memory).holders)
    may_be_reinstall = is_unjudged and not is_same_installation and (body.install or lifecycle.removal)
    if SURVIVORS.of(memory) or (may_be_reinstall and has_claims):
        return Finding(RELEASE_REINSTALLED, *blank)
    goes_back = last is not None and is_unjudged and is_same_installation and record.revision < last.revision
    is_behind = memory.backup and record.revision < memory.backup.revision
    if is_behind and (goes_back or record.uid == UPGRADES.of(memory).went_back_to):
        return Finding(RELEASE_DOWNGRADED, *blank, cause=DowngradeCause.HISTORY.value)
    return None


def _data_at_stake(record: Record, body: Body, memory: Memory, is_suspect: bool) -> Iterator[DataHolder]:
    """Yields what an upgrade has deleted, and what Helm deletes if the record does not list it."""
    for loss in HELD_DATA.of(memory).losses:
        if loss.cause is LossCause.DROPPED and not (body.rollback and loss.revision == record.revision):
            yield loss.holder
    if is_suspect and not memory.observed.stale:
        kept = {obj.id for obj in memory.observed.objects if not obj.lasting}
        yield from (each for each in HELD_DATA.of(memory).holders if each.used and each.listed_as not in (None, *kept))


def _time_of_harm(memory: Memory) -> float | None:
    """Returns when a deploy first did harm that nobody has accepted, or None if none did."""
    dropped = (loss for loss in HELD_DATA.of(memory).losses if loss.cause is LossCause.DROPPED)
    return min((each.time for each in (*dropped, UPGRADES.of(memory).replacement) if each), default=None)


def _number(resource_version: str) -> int:
    return int(resource_version) if resource_version.isdecimal() else 0
