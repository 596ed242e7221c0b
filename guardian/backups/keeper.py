"""Keeps a copy of the last deployed record of each release that the rules select, and of its dependencies."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from guardian.backups.audit import BackupAudit
from guardian.backups.budget import BackupBudget
from guardian.backups.dependencies import Changes, needed_changes
from guardian.backups.harm import is_harmful
from guardian.backups.writer import BackupWriter, packed_size
from guardian.backups.writer import drop_backup as drop_backup
from guardian.core.dependencies import LossCause
from guardian.core.fields import Json
from guardian.core.finding import Check
from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import FADES_AFTER, State
from guardian.core.memory import Memory
from guardian.core.record import Body, Driver, Record
from guardian.core.times import DAY, Clock
from guardian.core.view import Gap, ReleaseView, is_gone
from guardian.helm.codec import read_body, read_header
from guardian.kube.api import Api
from guardian.kube.errors import ApiError
from guardian.reconcile.tombstones import may_have_run_last, with_deployed
from guardian.repair.records import as_backup, copy_record
from guardian.rules.coverage import BACKUP_GRACE
from guardian.rules.repairs import wants_backup, wants_dependencies
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache

BUDGET = 100 << 20
AFTER_ACCEPTANCE = 7 * DAY
_EXPIRED = "The backup was deleted, because its retention period has ended."


class Backups:
    """Decides which record and dependencies each release's backup holds, and when the backup is deleted."""

    def __init__(
        self,
        api: Api,
        cache: MemoryCache,
        *,
        rules: Callable[[], Rules],
        clock: Clock,
        budget: int = BUDGET,
        owns_the_store: bool = False,
    ) -> None:
        """Only the store's owner drops a backup that its rules do not select; a `check` may have other rules."""
        self._api, self._cache, self._rules, self._clock = api, cache, rules, clock
        self._owns_the_store = owns_the_store
        self._budget = BackupBudget(budget, self._is_spare)
        self._audit = BackupAudit(cache, self._budget, clock)
        self._writer = BackupWriter(api, cache, self._budget, clock=clock, copies_dependencies=self.copies_dependencies)
        self.lacking: set[ReleaseId] = set()  # the selected releases whose backup is absent, outdated or incomplete
        self._first_sizes: dict[ReleaseId, int] = {}  # the bytes that each missing first backup would take
        self._lock = threading.Lock()
        self._offered: dict[ReleaseId, tuple[Record, Json]] = {}  # deployed records that were seen, and not yet copied
        for memory in cache.memories().values():
            self.track(memory)

    @property
    def size(self) -> int:
        return self._budget.used

    @property
    def budget(self) -> int:
        return self._budget.limit

    def track(self, memory: Memory) -> None:
        """Keeps `size` current."""
        self._budget.track(memory)

    def offer(self, obj: Json, driver: Driver) -> ReleaseId | None:
        """Holds a deployed record until the next `keep`. Returns its release if the backup needs that record."""
        record = read_header(obj, driver)
        if record is None or record.status != "deployed" or not record.release.valid:
            return None
        memory = self._cache.get(record.release)
        if not (self._cache.saving and _is_newer(record, memory) and wants_backup(self._rules(), memory)):
            return None
        with self._lock:
            earlier = self._offered.get(record.release)
            if earlier is None or _age_order(earlier[0]) < _age_order(record):
                self._offered[record.release] = record, obj
        return record.release

    def copies_dependencies(self, release: ReleaseId) -> bool:
        return wants_dependencies(self._rules(), self._cache.get(release))

    def saw_in_store(self, release: ReleaseId, version: str) -> bool:
        """Notes the version that a backup has in the store. Returns whether the next `keep` must look into it."""
        return self._audit.saw_in_store(release, version)

    def to_retry(self) -> set[ReleaseId]:
        """Returns the releases that lack a backup, except those whose first backup still does not fit the budget."""
        free = self._budget.free()
        too_large = {release for release, size in self._first_sizes.copy().items() if size > free}
        return self.lacking.copy() - too_large

    def audit(self) -> set[ReleaseId]:
        """Returns the releases whose backup someone else has deleted or changed."""
        return self._audit.find_changed()

    def keep(self, release: ReleaseId, view: ReleaseView | None) -> bool:
        """Takes or drops the release's backup. Returns False if the release must be reconciled again.

        The caller holds the release. A standby has no view, and only copies what its webhook has seen.
        """
        self._first_sizes.pop(release, None)
        if view is None or not self._cache.saving:
            self.lacking.discard(release)
        entries = self._cache.get(release).entries
        try:
            if not self._cache.saving:
                return True
            self._audit.verify(release)
            if not (self._keep_offered(release, view) and (view is None or not view.known or self._keep_current(view))):
                return False
        finally:
            if view and self._lacks_record(view):
                self.lacking.add(release)
        return self._cache.get(release).entries == entries  # a new entry is logged by the next reconcile

    def keep_all(self, views: Mapping[ReleaseId, ReleaseView | None]) -> list[Gap]:
        """Does for one command what the daemon does over time. Returns the backups that could not be taken."""
        self.audit()
        failures = {}
        for release, view in views.items():
            try:
                self.keep(release, view)
            except ApiError as error:
                failures[release] = str(error)
        failures |= dict.fromkeys(self._budget.refused, "it does not fit the budget for backups")
        return [Gap(f"the backup of {release}", why) for release, why in sorted(failures.items())]

    def _keep_offered(self, release: ReleaseId, view: ReleaseView | None) -> bool:
        if (offer := self._offered.get(release)) is None:
            return True
        (record, obj), memory = offer, self._cache.get(release)
        if release in self._cache and _is_newer(record, memory):
            judged = view and view.last_deployed and view.last_deployed.resource_version == record.resource_version
            body = view.last_deployed_body if view and judged else read_body(obj, record.driver)
            if view is None:  # The leader may never see this record, and must not take an older one for the last.
                self._cache.update(release, partial(with_deployed, record))
            is_good = body and not body.problem and not self._holds_back(record, body)
            if body and is_good and not self._writer.write_record(record, body.size, partial(as_backup, record, obj)):
                return False
        with self._lock:
            if self._offered.get(release) is offer:
                del self._offered[release]
        return True

    def _keep_current(self, view: ReleaseView) -> bool:
        release, memory = view.release, self._cache.get(view.release)
        record, body = self._record_to_copy(memory, view), view.last_deployed_body
        is_held = bool(record and body and self._holds_back(record, body))
        if record and body and not is_held:
            self.lacking.add(release)
            if not self._writer.write_record(record, body.size, partial(copy_record, self._api, record)):
                return False
            memory = self._cache.get(release)
            if memory.backup is None:
                self._first_sizes[release] = packed_size(body.size)
        if self._is_expired(memory, view):
            self._writer.drop(release, _EXPIRED)
            memory = self._cache.get(release)
        # The copies of the dependencies stay with a held backup, because the earlier revision needs them.
        changes = Changes([], set(), out_of_reach=False) if is_held else self._dependency_changes(memory, view)
        if changes.to_copy or changes.to_drop:
            self.lacking.add(release)
            if self._writer.is_paused:
                return False
            changes = self._writer.write_dependencies(release, changes)
        if changes.to_copy or changes.out_of_reach or self._lacks_record(view):
            self.lacking.add(release)
        else:
            self.lacking.discard(release)
        return True

    def _lacks_record(self, view: ReleaseView) -> bool:
        """Whether the rules select the release, and no backup holds what is deployed, whatever the reason."""
        memory = self._cache.get(view.release)
        deployed = view.last_deployed.uid if view.last_deployed else memory.observed.deployed_uid
        if not deployed or memory.lifecycle.state in (State.VANISHED, State.ACCEPTED):
            return False
        if memory.backup and memory.upgrades.not_backed_up == deployed and _time_of_harm(memory):
            return False  # The backup is the one that a restore should use.
        is_current = memory.backup and memory.backup.uid == deployed and not self._record_to_copy(memory, view)
        return not is_current and wants_backup(self._rules(), memory)

    def _holds_back(self, record: Record, body: Body) -> bool:
        """Whether the last good backup stays in place of this record. If so, memory notes that for a restore.

        A deploy long after the harm is likely meant. The backup still stays, but it then counts as outdated.
        """
        memory = self._cache.get(record.release)
        if memory.backup is None or not is_harmful(record, body, memory, self._rules(), self._clock.now()):
            return False
        finding = memory.finding(Check.RELEASE_REINSTALLED)
        began = _time_of_harm(memory) or (finding.first_seen if finding else record.created)
        is_later = record.created - began >= FADES_AFTER
        if memory.upgrades.not_backed_up != record.uid and not is_later:
            self._cache.update(
                record.release, lambda m: replace(m, upgrades=replace(m.upgrades, not_backed_up=record.uid))
            )
        return True

    def _dependency_changes(self, memory: Memory, view: ReleaseView) -> Changes:
        rules, note = self._rules(), memory.backup
        if note and view.is_present and not memory.lifecycle.removal:
            if wants_dependencies(rules, memory):
                return needed_changes(memory, view, rules)
            # Copies that are no longer kept current must not be restored. An unselected backup goes as a whole.
            if note.dependencies and self._owns_the_store and view.complete and wants_backup(rules, memory):
                return Changes([], {each.id for each in note.dependencies}, out_of_reach=False)
        return Changes([], set(), out_of_reach=False)

    def _record_to_copy(self, memory: Memory, view: ReleaseView) -> Record | None:
        record, body, note = view.last_deployed, view.last_deployed_body, memory.backup
        if not (record and record.status == "deployed" and body) or body.problem or memory.lifecycle.removal:
            return None
        current = note and (note.uid, note.version) == (record.uid, record.resource_version)
        return record if not current and wants_backup(self._rules(), memory) else None

    def _is_expired(self, memory: Memory, view: ReleaseView) -> bool:
        if memory.backup is None:
            return False
        lifecycle, now = memory.lifecycle, self._clock.now()
        if lifecycle.accepted_at:
            return now - lifecycle.accepted_at >= AFTER_ACCEPTANCE
        if lifecycle.removal or lifecycle.reinstalls.survivors or memory.dependencies.losses:
            return False
        if memory.upgrades.replacement or memory.upgrades.went_back_to == memory.observed.deployed_uid != "":
            return False
        if any(is_gone(view.lookup(each.id)) for each in memory.backup.dependencies):
            return False  # The copy is all that is left of that dependency.
        unselected_at = memory.coverage.backup_unselected_at if memory.coverage else None
        is_whole = self._owns_the_store and view.status == "deployed" and view.complete
        return is_whole and unselected_at is not None and now - unselected_at >= BACKUP_GRACE

    def _is_spare(self, memory: Memory) -> bool:
        """Whether the release has been gone for so long that its backup may make room for that of a living one."""
        removal = memory.lifecycle.removal
        if removal is None or memory.lifecycle.accepted_at or memory.repairs.intent:
            return False
        is_old = self._clock.now() - removal.time >= self._cache.store.retention
        return is_old and memory.release not in self._rules().expected


def _time_of_harm(memory: Memory) -> float | None:
    """Returns when a deploy first did harm that nobody has accepted, or None if none did."""
    dropped = (loss for loss in memory.dependencies.losses if loss.cause is LossCause.DROPPED)
    return min((each.time for each in (*dropped, memory.upgrades.replacement) if each), default=None)


def _is_newer(record: Record, memory: Memory) -> bool:
    """Whether the record should take the place of the release's backup."""
    written_later = memory.backup is None or _number(record.resource_version) > _number(memory.backup.version)
    return written_later and may_have_run_last(record, memory)


def _age_order(record: Record) -> tuple[float, int, int]:
    """Sorts the oldest record first. A write to an old record does not make it a later revision."""
    return record.created, record.revision, _number(record.resource_version)


def _number(resource_version: str) -> int:
    return int(resource_version) if resource_version.isdecimal() else 0
