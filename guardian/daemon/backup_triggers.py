"""Turns what watches and the webhook see into work that keeps the backups present and current."""

from collections.abc import Callable

from guardian.daemon.triggers import SOON
from guardian.daemon.watches import OnEvent
from guardian.daemon.workqueue import WorkQueue
from guardian.engine.backups import Backups
from guardian.kube.api import RECORDS, SECRETS
from guardian.kube.watch import WatchTarget
from guardian.model.fields import Json, text
from guardian.model.record import DRIVERS, Driver
from guardian.model.snapshot import Scope
from guardian.rules.repairs import backup_matchers
from guardian.rules.schema import Rules
from guardian.store.cluster import ROLE, release_of


class BackupTriggers:
    def __init__(
        self, backups: Backups, queue: WorkQueue, *, scope: Scope, rules: Callable[[], Rules], home: str
    ) -> None:
        """`home` is the namespace of a cluster store, and is empty for any other store."""
        self._backups, self._queue, self._scope, self._rules, self._home = backups, queue, scope, rules, home

    def watches(self) -> dict[WatchTarget, OnEvent]:
        """Returns the watches that today's rules need."""
        if not backup_matchers(self._rules()):
            return {}
        # These events carry the whole record, so they still have it when the cluster no longer does.
        wanted: dict[WatchTarget, OnEvent] = {
            WatchTarget(RECORDS[driver], namespace, "owner=helm,status=deployed", role="deployed", whole=True): (
                self._on_deployed_record
            )
            for namespace in self._scope.namespaces or (None,)
            for driver in DRIVERS
        }
        if self._home:
            wanted[WatchTarget(SECRETS, self._home, f"{ROLE}=backup", role="backups")] = self._on_backup
        return wanted

    def offer(self, record: Json, driver: Driver) -> None:
        """Takes a whole deployed record, which may be gone before anyone can read it again."""
        if (release := self._backups.offer(record, driver)) and self._scope.covers(release):
            self._queue.add([release], SOON)

    def _on_deployed_record(self, target: WatchTarget, event: str, obj: Json) -> None:
        if event != "DELETED":
            self.offer(obj, "secret" if target.resource == SECRETS else "configmap")

    def _on_backup(self, target: WatchTarget, event: str, obj: Json) -> None:
        version = "" if event == "DELETED" else text(obj, "metadata", "resourceVersion")
        if self._backups.saw_in_store(release := release_of(obj), version):
            self._queue.add([release], SOON)
