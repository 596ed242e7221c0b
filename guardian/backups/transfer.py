"""Takes releases out of one store for an export, and merges them into another."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from functools import partial

from guardian.backups.export import ExportedRelease
from guardian.backups.writer import usable_backup
from guardian.checks.registry import REMEMBERED
from guardian.core.fields import moment
from guardian.core.finding import Actor
from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import IMPORTED, Lifecycle, Removal, State
from guardian.core.memory import Memory, as_new_verdict
from guardian.core.repair import Backup
from guardian.core.trail import TRAIL_LENGTH, Entry, trimmed
from guardian.helm.codec import BadRecord, inflate, is_intact
from guardian.store.cache import MemoryCache
from guardian.store.document import damaged

_DROP_AND_IMPORT = "run 'guardian forget --drop-backup' for it, and import again"


class Imported(Enum):
    """What an import did with a release. Its trail is merged in every case."""

    RESTORABLE = "imported"
    GONE_BEFORE = "imported, but already gone at the time of the export ('guardian forget' keeps a release gone)"
    OUTDATED = "imported with a backup that is older than what last ran"
    WITHOUT_BACKUP = "imported without a backup"
    REMOVED = "imported as removed on purpose"
    RUNNING = f"kept, as it is in this cluster (to use the export instead, uninstall it, {_DROP_AND_IMPORT})"
    REINSTALLED = f"kept, as this store has a later installation (to use the export instead, {_DROP_AND_IMPORT})"
    KNOWN = "kept, as this store has the same or newer"


def export_release(cache: MemoryCache, release: ReleaseId) -> ExportedRelease:
    backup = cache.store.read_backup(release)
    if backup and not is_intact(backup.packed):
        raise damaged(f"the backup of {release} in {cache.store.name}")
    return ExportedRelease(_portable(cache.get(release)), backup)


def import_release(
    cache: MemoryCache, exported: ExportedRelease, *, is_running: bool, origin: str, actor: Actor | None
) -> Imported:
    """Merges one release into the store. If it is interrupted, doing it again finishes it."""
    theirs, store, now = _portable(exported.memory), cache.store, cache.clock.now()
    release = theirs.release
    cache.refresh(release)
    own_backup = None if is_running else usable_backup(cache, release)
    new_backup = None if is_running or _deployed_at(exported.backup) <= _deployed_at(own_backup) else exported.backup
    has_newer_backup = _deployed_at(own_backup) > _deployed_at(exported.backup)
    takes_state = not (is_running or has_newer_backup) and _knows_more(theirs, cache.get(release))
    own = cache.get(release).lifecycle
    is_other = exported.backup is not None and own.installed_at not in (None, theirs.lifecycle.installed_at)
    # A person has given up this store's installation, with its backup. That says nothing about the export's.
    takes_state |= is_other and own.state is State.ACCEPTED and not (is_running or own_backup)
    # The mark that holds the rules' repairs is saved before the backup that they could use.
    cache.persist(release, partial(_merged, theirs, origin if takes_state else None, actor, now))
    if (backup := new_backup or own_backup) and (new_backup or cache.get(release).backup is None):
        note = backup.note("", store.save_backup(release, backup))
        cache.persist(release, lambda memory: _with_hold(replace(memory, backup=note), now))
    if is_running:
        return Imported.RUNNING
    if not (takes_state or new_backup):
        is_later = exported.backup and own_backup and not continues(own_backup, exported.backup)
        return Imported.REINSTALLED if is_later and has_newer_backup else Imported.KNOWN
    if cache.get(release).lifecycle.state is State.ACCEPTED:
        return Imported.REMOVED
    if backup is None:
        return Imported.WITHOUT_BACKUP
    if backup.uid != cache.get(release).observed.deployed_uid:
        return Imported.OUTDATED
    return Imported.GONE_BEFORE if _was_gone(theirs) else Imported.RESTORABLE


def _was_gone(memory: Memory) -> bool:
    """An export keeps no removal, but its trail shows whether the release came back after the last one."""
    deploys = ("installed", "upgraded", "rolled-back", "reinstalled", "repair-done", "repair-partial")
    events = [entry.event for entry in memory.trail if entry.event in (*deploys, "removed")]
    return events[-1:] == ["removed"]


def _portable(memory: Memory) -> Memory:
    """Returns what still means something in another cluster.

    An import applies this again, so that a forged file brings no silence, notice or repair under way.
    """
    observed, lifecycle = memory.observed, memory.lifecycle
    objects = tuple(replace(obj, uid=None, recreated=None) for obj in observed.objects)
    state = State.ACCEPTED if lifecycle.accepted_at else State.LIVE if lifecycle.seen_deployed else State.NEW
    portable = Memory(
        memory.release,
        observed=replace(observed, objects=objects, has_records=False),
        lifecycle=Lifecycle(state, lifecycle.seen_deployed, None, lifecycle.accepted_at, lifecycle.installed_at),
        trail=memory.trail,
        dropped_entries=memory.dropped_entries,
    )
    for each in REMEMBERED:
        if each.portable:
            portable = each.slot.put(portable, each.portable(each.slot.of(memory)))
    return portable


def continues(later: Backup, earlier: Backup) -> bool:
    """Whether `later` is of the same installation as `earlier`, and of the same revision or a higher one."""
    installed = _deployed_at(later, "first_deployed")
    was_reset = later.revision > earlier.revision and installed >= _deployed_at(later)  # as werf does at every write
    return was_reset or (later.revision >= earlier.revision and installed == _deployed_at(earlier, "first_deployed"))


def _deployed_at(backup: Backup | None, key: str = "last_deployed") -> float:
    """Revision numbers start again with each install, so only the time tells which backup is newer."""
    try:
        return (moment(inflate(backup.packed), "info", key) or 0) if backup else -1
    except BadRecord:
        return -1


def _knows_more(theirs: Memory, own: Memory) -> bool:
    """Whether the export has seen a later revision than this store, which has not accepted the removal either."""
    logged = [memory.observed.logged_revision for memory in (theirs, own)]
    their_last, own_last = ((each.created, each.revision) if each else (0, 0) for each in logged)
    if own.lifecycle.state is State.ACCEPTED or not theirs.lifecycle.seen_deployed:
        return False
    return not own.lifecycle.seen_deployed or their_last > own_last


def _merged(theirs: Memory, origin: str | None, actor: Actor | None, now: float, own: Memory) -> Memory:
    """With an `origin`, the export's facts replace this store's, and the trail says where they came from."""
    memory = _with_trail(own, theirs)
    if origin is None:
        return memory
    memory = replace(
        memory,
        observed=replace(theirs.observed, records_changed=now),
        lifecycle=theirs.lifecycle.removed(Removal(now, IMPORTED)),
        checks=theirs.checks,
    )
    return as_new_verdict(memory, now).with_entry(
        now, "imported", f"The release was imported from {origin}.", actor=actor
    )


def _with_hold(memory: Memory, now: float) -> Memory:
    """No rule may restore a backup from a file, even of a release that this store knew already."""
    lifecycle = memory.lifecycle
    if lifecycle.imported or not lifecycle.seen_deployed:
        return memory
    removal = replace(lifecycle.removal or Removal(now, IMPORTED), cause=IMPORTED)  # Its time and its actor stay.
    return as_new_verdict(replace(memory, lifecycle=lifecycle.removed(removal)), now)


def _with_trail(own: Memory, theirs: Memory) -> Memory:
    """Adds the entries that this store lacks. They count as logged, so that no daemon tells of them as news."""
    known = set(map(_identity, own.trail))
    if not (fresh := [entry for entry in theirs.trail if _identity(entry) not in known]):
        return own
    logged = [entry for entry in own.trail if entry.number <= own.delivery.logged]
    past = _renumbered(sorted([*fresh, *logged], key=lambda entry: int(entry.time)), after=0)
    trail = (*past, *_renumbered(own.trail[len(logged) :], after=past[-1].number))
    trail, dropped = trimmed(trail, own.dropped_entries or theirs.dropped_entries, TRAIL_LENGTH)
    return replace(own, trail=trail, dropped_entries=dropped, delivery=replace(own.delivery, logged=past[-1].number))


def _identity(entry: Entry) -> object:
    return int(entry.began), entry.event, entry.revision, entry.check, entry.object


def _renumbered(entries: Iterable[Entry], after: int) -> list[Entry]:
    renumbered = []
    for entry in entries:
        after += max(entry.count, 1)
        renumbered.append(replace(entry, number=after))
    return renumbered
