"""Keeps each selected release's backup current: it asks `decision` what to keep, and has the writer do that."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from guardian.backups import decision
from guardian.backups.decision import Choice
from guardian.backups.writer import BackupBudget, BackupWriter, Paused, packed_size
from guardian.checks.upgrades import UPGRADES
from guardian.core.fields import Json, text
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body, Driver, Record
from guardian.core.repair import Backup
from guardian.core.times import Clock
from guardian.core.view import Gap, ReleaseView
from guardian.helm.codec import read_body, read_header
from guardian.kube.api import Api
from guardian.kube.errors import ApiError
from guardian.reconcile.lifecycle import with_deployed
from guardian.repair.records import as_backup, copy_record
from guardian.rules.decide import wants_backup, wants_dependencies
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache

BUDGET = 100 << 20
_OFFERED_BYTES = 64 << 20  # Offered records pile up while the store is away, and must not use up the pod's memory.


class Backups:
    """The backups of all releases. Records come from a reconcile's view, or are offered before they can vanish."""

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
        self.budget = BackupBudget(budget, self._is_spare)
        self.writer = BackupWriter(api, cache, self.budget, clock)
        self.lacking: set[ReleaseId] = set()  # the selected releases whose backup is absent, outdated or incomplete
        self._first_sizes: dict[ReleaseId, int] = {}  # the bytes that each missing first backup would take
        self._lock = threading.Lock()
        self._offered: dict[ReleaseId, tuple[Record, Json]] = {}  # deployed records that were seen, and not yet copied
        self._offered_bytes = 0
        for memory in cache.memories().values():
            self.budget.track(memory)

    def offer(self, obj: Json, driver: Driver) -> ReleaseId | None:
        """Holds a deployed record until the next `keep`. Returns its release if the backup needs that record.

        If there is no room to hold it, `keep` copies it from the cluster.
        """
        record = read_header(obj, driver)
        if record is None or record.status != "deployed" or not record.release.valid:
            return None
        memory = self._cache.get(record.release)
        if not (self._cache.saving and decision.is_newer(record, memory) and wants_backup(self._rules(), memory)):
            return None
        with self._lock:
            earlier = self._offered.get(record.release)
            is_later = earlier is None or decision.age_order(earlier[0]) < decision.age_order(record)
            total = self._offered_bytes + _size(obj) - (_size(earlier[1]) if earlier else 0)
            if is_later and total <= _OFFERED_BYTES:
                self._offered[record.release], self._offered_bytes = (record, obj), total
        return record.release

    def copies_dependencies(self, release: ReleaseId) -> bool:
        return wants_dependencies(self._rules(), self._cache.get(release))

    def to_retry(self) -> set[ReleaseId]:
        """Returns the releases that lack a backup, except those whose first backup still does not fit the budget."""
        free = self.budget.free()
        too_large = {release for release, size in self._first_sizes.copy().items() if size > free}
        return self.lacking.copy() - too_large

    def audit(self) -> set[ReleaseId]:
        """Returns the releases whose backup someone else has deleted or changed."""
        if not (self._cache.saving and (noted := self.budget.releases())):
            return set()
        versions = self._cache.store.backup_versions()
        return {release for release in noted if self.writer.saw_in_store(release, versions.get(release, ""))}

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
            self.writer.verify(release)
            self._keep_offered(release, view)
            if view and view.known:
                self._keep_current(view)
        except Paused:
            return False
        finally:
            if view and decision.lacks_record(view, self._cache.get(release), self._rules()):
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
        failures |= dict.fromkeys(self.budget.refused, "it does not fit the budget for backups")
        return [Gap(f"the backup of {release}", why) for release, why in sorted(failures.items())]

    def _keep_offered(self, release: ReleaseId, view: ReleaseView | None) -> None:
        if (offer := self._offered.get(release)) is None:
            return
        record, obj = offer
        if release in self._cache and decision.is_newer(record, self._cache.get(release)):
            judged = view and view.last_deployed and view.last_deployed.resource_version == record.resource_version
            body = view.last_deployed_body if view and judged else read_body(obj, record.driver)
            if view is None:  # The leader may never see this record, and must not take an older one for the last.
                self._cache.update(release, partial(with_deployed, record))
            if body and not body.problem and self._admit(record, body):
                self._write(record, body, partial(as_backup, record, obj))
        with self._lock:
            if self._offered.get(release) is offer:
                del self._offered[release]
                self._offered_bytes -= _size(obj)

    def _keep_current(self, view: ReleaseView) -> None:
        release, rules, body = view.release, self._rules(), view.last_deployed_body
        record = decision.uncopied_record(view, self._cache.get(release), rules)
        is_held = bool(record and body and not self._admit(record, body))
        if record and body and not is_held:
            self.lacking.add(release)
            self._write(record, body, partial(copy_record, self._api, record))
            if self._cache.get(release).backup is None:
                self._first_sizes[release] = packed_size(body.size)
        if decision.is_expired(view, self._cache.get(release), self._clock.now(), owns_the_store=self._owns_the_store):
            self.writer.drop(release, "The backup was deleted, because its retention period has ended.")
        # The copies of the dependencies stay with a held backup, because the earlier revision needs them.
        is_whole = is_held or self._keep_dependencies(view)
        if is_whole and not decision.lacks_record(view, self._cache.get(release), rules):
            self.lacking.discard(release)
        else:
            self.lacking.add(release)

    def _keep_dependencies(self, view: ReleaseView) -> bool:
        """Returns whether the backup now has all the dependencies that it should."""
        memory = self._cache.get(view.release)
        changes = decision.dependency_changes(view, memory, self._rules(), owns_the_store=self._owns_the_store)
        if changes.to_copy or changes.to_drop:
            self.lacking.add(view.release)
            changes = self.writer.write_dependencies(view.release, changes)
        return not (changes.to_copy or changes.out_of_reach)

    def _admit(self, record: Record, body: Body) -> bool:
        """Returns whether the record may take the backup's place. If the backup is held, memory notes that."""
        memory = self._cache.get(record.release)
        choice = decision.choose(record, body, memory, self._rules(), self._clock.now())
        if choice is Choice.HOLD and UPGRADES.of(memory).not_backed_up != record.uid:
            self._cache.update(
                record.release, lambda m: UPGRADES.put(m, replace(UPGRADES.of(m), not_backed_up=record.uid))
            )
        return choice is Choice.TAKE

    def _write(self, record: Record, body: Body, read: Callable[[], Backup]) -> None:
        self.writer.write_record(record, body.size, read, with_dependencies=self.copies_dependencies(record.release))

    def _is_spare(self, memory: Memory) -> bool:
        return decision.is_spare(memory, self._rules(), self._clock.now(), self._cache.store.retention)


def _size(record: Json) -> int:
    return len(text(record, "data", "release"))
