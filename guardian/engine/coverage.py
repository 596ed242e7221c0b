"""Writes into the trail when the rules begin or cease to protect a release, or to back it up. Pure."""

from dataclasses import replace

from guardian.model.memory import Coverage, Memory
from guardian.model.times import DAY, format_time
from guardian.rules.match import matches
from guardian.rules.repairs import wants_backup
from guardian.rules.schema import Rules

# A backup outlives its rule by this long, because removing one label by mistake must not destroy it.
BACKUP_GRACE = 7 * DAY


def note_coverage(memory: Memory, rules: Rules, now: float) -> Memory:
    """Returns the memory with today's coverage. What a release has when a daemon first sees it is no change."""
    first_seen, before = memory.coverage is None, memory.coverage or Coverage()
    protected, backed_up = any(matches(matcher, memory) for matcher in rules.protect), wants_backup(rules, memory)
    unselected_at = None if backed_up or memory.backup is None else before.backup_unselected_at or now
    coverage = Coverage(protected, backed_up, unselected_at)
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
    return memory
