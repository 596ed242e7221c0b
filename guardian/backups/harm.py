"""Decides whether a deployed record did such harm that it must not take the place of the backup. Pure."""

from collections.abc import Iterator

from guardian.checks.upgrades import listed_ids, replaced_workloads, undoes_replacement
from guardian.core.dependencies import DataHolder, LossCause
from guardian.core.finding import Check, Finding
from guardian.core.ids import CLAIM
from guardian.core.memory import Memory
from guardian.core.record import Body, Record
from guardian.core.upgrades import DowngradeCause
from guardian.rules.decide import deciding_rule
from guardian.rules.schema import Rules


def is_harmful(record: Record, body: Body, memory: Memory, rules: Rules, now: float) -> bool:
    """Whether the record has a finding that needs the backup and that no rule ignores, or is about to get one.

    A watch or the webhook can offer a record that has not been judged yet, so the findings alone cannot tell.
    """
    if (finding := _loses_earlier_values(record, body, memory, now)) and not deciding_rule(
        rules, finding, memory
    ).ignore:
        return True
    if body.install or body.restored:
        return False
    # Otherwise only what a verdict has already found counts.
    is_suspect = not (body.rollback or memory.removal_allowed(min(record.created, now)))
    blank = Finding(Check.RELEASE_REPLACED, memory.release, "", "", now, now, down=True)
    is_replaced = memory.upgrades.replacement is not None and not undoes_replacement(memory, body)
    harms = [blank] if is_replaced or (is_suspect and replaced_workloads(memory, body)) else []
    if holders := list(_data_at_stake(record, body, memory, is_suspect)):
        listed = listed_ids(body)
        harms += [
            Finding(Check.DATA_LOST, memory.release, "", "", now, now, object=each.id, cause=LossCause.DROPPED.value)
            for each in holders
            if each.listed_as not in listed
        ]
    return any(not deciding_rule(rules, harm, memory).ignore for harm in harms)


def _loses_earlier_values(record: Record, body: Body, memory: Memory, now: float) -> Finding | None:
    """Returns the finding of a reinstall beside surviving data, or of a history that went back behind the backup."""
    lifecycle, last, blank = memory.lifecycle, memory.upgrades.last, (memory.release, "", "", now, now)
    is_unjudged = last is not None and last.uid != record.uid and not body.restored
    is_same_installation = body.first_deployed == lifecycle.installed_at
    has_claims = any(each.id.type == CLAIM and each.used for each in memory.dependencies.data)
    may_be_reinstall = is_unjudged and not is_same_installation and (body.install or lifecycle.removal)
    if lifecycle.reinstalls.survivors or (may_be_reinstall and has_claims):
        return Finding(Check.RELEASE_REINSTALLED, *blank)
    goes_back = last is not None and is_unjudged and is_same_installation and record.revision < last.revision
    is_behind = memory.backup and record.revision < memory.backup.revision
    if is_behind and (goes_back or record.uid == memory.upgrades.went_back_to):
        return Finding(Check.RELEASE_DOWNGRADED, *blank, cause=DowngradeCause.HISTORY.value)
    return None


def _data_at_stake(record: Record, body: Body, memory: Memory, is_suspect: bool) -> Iterator[DataHolder]:
    """Yields what an upgrade has deleted, and what Helm deletes if the record does not list it."""
    for loss in memory.dependencies.losses:
        if loss.cause is LossCause.DROPPED and not (body.rollback and loss.revision == record.revision):
            yield loss.holder
    if is_suspect and not memory.observed.stale:
        kept = {obj.id for obj in memory.observed.objects if not obj.lasting}
        yield from (each for each in memory.dependencies.data if each.used and each.listed_as not in (None, *kept))
