"""Turns what watches and the webhook see into work that keeps the backups present and current."""

from collections.abc import Callable

from guardian.backups.keeper import Backups
from guardian.core.fields import Json, text
from guardian.core.record import DRIVERS, Driver, Record
from guardian.core.view import Scope
from guardian.daemon.triggers import SOON
from guardian.daemon.watches import OnEvent
from guardian.kube.api import RECORDS, SECRETS, Api, named
from guardian.kube.watch import WatchTarget
from guardian.rules.decide import backup_matchers
from guardian.rules.schema import Rules
from guardian.runtime.workqueue import WorkQueue
from guardian.store.cluster import ROLE, release_of


class BackupTriggers:
    def __init__(
        self, api: Api, backups: Backups, queue: WorkQueue, *, scope: Scope, rules: Callable[[], Rules], home: str
    ) -> None:
        """`home` is the namespace of a cluster store, and is empty for any other store."""
        self._api = api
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

    def read_before_it_goes(self, record: Record) -> None:
        """Reads a record whose end the webhook is about to allow. The request's own copy could be forged."""
        resource, namespace = RECORDS[record.driver], record.release.namespace
        for obj in self._api.items(resource, namespace, fields=named(record.name), whole=True, timeout=2):
            self._offer(obj, record.driver)

    def _offer(self, record: Json, driver: Driver) -> None:
        if (release := self._backups.offer(record, driver)) and self._scope.covers(release):
            self._queue.add([release], SOON)

    def _on_deployed_record(self, target: WatchTarget, event: str, obj: Json) -> None:
        if event != "DELETED":
            self._offer(obj, "secret" if target.resource == SECRETS else "configmap")

    def _on_backup(self, target: WatchTarget, event: str, obj: Json) -> None:
        version = "" if event == "DELETED" else text(obj, "metadata", "resourceVersion")
        if self._backups.saw_in_store(release := release_of(obj), version):
            self._queue.add([release], SOON)
