"""Writes into the trail when the rules change what they do for a release. Pure."""

from dataclasses import replace

from guardian.model.memory import AppliedRule, Coverage, Memory
from guardian.model.text import some
from guardian.model.times import DAY, format_time
from guardian.rules.applying import applying_rules
from guardian.rules.repairs import is_protected, wants_backup
from guardian.rules.schema import Rules

# A backup outlives its rule by this long, because removing one label by mistake must not destroy it.
BACKUP_GRACE = 7 * DAY


def note_coverage(memory: Memory, rules: Rules, now: float) -> Memory:
    """Returns the memory with today's coverage. What a release has when a daemon first sees it is no change."""
    first_seen, before = memory.coverage is None, memory.coverage or Coverage()
    protected, backed_up = is_protected(rules, memory), wants_backup(rules, memory)
    unselected_at = None if backed_up or memory.backup is None else before.backup_unselected_at or now
    coverage = Coverage(protected, backed_up, unselected_at, applying_rules(rules, memory))
    if coverage == memory.coverage or not memory.observed.has_records:
        return memory
    memory = replace(memory, coverage=coverage)
    if first_seen:
        return memory
    if protected and not before.protected:
        memory = memory.with_entry(now, "protected", "The rules now protect the release.")
    if before.protected and not protected:
        memory = memory.with_entry(now, "unprotected", "The rules no longer protect the release.")
    if backed_up and not before.backed_up:
        memory = memory.with_entry(now, "backup-started", "The rules now select the release for backup.")
    if not backed_up and before.backed_up:
        kept = f" Its last backup stays until {format_time(now + BACKUP_GRACE)}." if memory.backup else ""
        memory = memory.with_entry(now, "backup-stopped", f"The rules no longer select the release for backup.{kept}")
    if before.rules is not None and (how := _describe_change(before.rules, coverage.rules or ())):
        memory = memory.with_entry(now, "rules-changed", f"The rules that apply to the release changed. {how}")
    return memory


def _describe_change(before: tuple[AppliedRule, ...], after: tuple[AppliedRule, ...]) -> str:
    """Returns sentences on what differs, or none if the parts were only renamed."""
    old, new = [part.digest for part in before], [part.digest for part in after]
    if list(dict.fromkeys(old)) == list(dict.fromkeys(new)):
        return ""
    came = dict.fromkeys(part.name for part in after if part.digest not in old)
    went = dict.fromkeys(part.name for part in before if part.digest not in new)
    lists = {
        "Added": [name for name in came if name not in went],
        "Changed": [name for name in came if name in went],
        "Removed": [name for name in went if name not in came],
    }
    sentences = [f"{verb}: {some(names, 5)}." for verb, names in lists.items() if names]
    return " ".join(sentences) or "They are now tried in another order."
