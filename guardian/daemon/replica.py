"""One running guardian: it follows the store, and while it leads it patrols and notifies."""

import socket
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from guardian.admission.handler import AdmissionHandler
from guardian.collect.digests import Digests
from guardian.collect.scan import Collector
from guardian.daemon.config import Config
from guardian.daemon.controller import Controller
from guardian.daemon.lease import RENEW_EVERY, Lease
from guardian.daemon.logs import log, log_entry, log_their_entries
from guardian.daemon.loops import Heartbeats, keep_running, surviving
from guardian.daemon.rules_file import RulesFile
from guardian.daemon.senders import Senders
from guardian.daemon.watches import Watch
from guardian.engine.reconciler import Reconciler
from guardian.kube.api import CONFIG_MAPS, Api
from guardian.kube.errors import ApiError
from guardian.kube.watch import WatchTarget
from guardian.model.actions import Action
from guardian.model.fields import Json, text
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.repair import RESULTS
from guardian.model.report import Report
from guardian.model.snapshot import Gap, Scope
from guardian.store.base import Settings, Store
from guardian.store.cache import MemoryCache
from guardian.store.choose import HOME
from guardian.store.cluster import ABOUT, ROLE, ClusterStore, release_of
from guardian.store.file import FileStore

_TICK = 0.5
_NOTED = 0.25  # a request is noted before it takes effect


class Replica:
    def __init__(self, api: Api, config: Config, rules_file: RulesFile, store: Store, port: int) -> None:
        self.config, self.rules_file, self.store = config, rules_file, store
        self.heartbeats, self._stopped = Heartbeats(), threading.Event()
        self.cache = MemoryCache(store, config.namespaces)
        self.cache.on_change, self.cache.on_failure = self._on_change, partial(log, "warning")
        self.cache.on_merge, self.cache.on_loss = log_their_entries, self._on_loss
        collector = Collector(api, Scope(config.namespaces), self.heartbeats.beat)
        collector.digests = Digests()
        elsewhere = isinstance(store, ClusterStore) and store.namespace != HOME  # than a command looks by itself
        hints = replace(config.hints, state=store.name) if elsewhere else config.hints
        self.reconciler = Reconciler(collector, self.cache, rules_file.rules, hints, announcing=True)
        self.repairs: Counter[tuple[str, str]] = Counter(
            {(action, result): 0 for action in Action for result in RESULTS}
        )
        self.controller = Controller(self.reconciler, config, lambda: self.leading, self.heartbeats)
        self.handler = AdmissionHandler(
            self.reconciler, store.namespace if isinstance(store, ClusterStore) else api.login.pod_namespace
        )
        self.senders = Senders(api, config, self.cache, lambda: self.leading)
        self.senders.configure(rules_file.rules)
        # No two live processes share a host and a port, so a container that restarts takes its own lease straight back.
        identity = f"{socket.gethostname()}_{config.listen[0]}:{port}"
        self._lease = Lease(api, store.namespace, identity) if isinstance(store, ClusterStore) else None
        self._in_office = self._reload_asked = self._settings_saved = False
        self.lease_known = self._lease is None

    @property
    def leading(self) -> bool:
        return self._in_office and self._elected

    @property
    def _elected(self) -> bool:
        return not self._stopped.is_set() and (self._lease is None or self._lease.held)

    @property
    def ready(self) -> bool:
        return self.controller.last_scan_at is not None or (self.lease_known and not self._elected)

    def start(self) -> None:
        if isinstance(self.store, ClusterStore):
            subject = WatchTarget(CONFIG_MAPS, self.store.namespace, f"{ROLE} in (memory,store)", role="memory")
            Watch(self.store.api, subject, self._on_memory, self._reload_memory)
            self.every(RENEW_EVERY, "the lease", self._renew)
        elif isinstance(self.store, FileStore):
            self.every(_TICK, "the state file", partial(self._poll_file, self.store))
        self.every(_TICK / 2, "taking office", self._sync_leadership)
        self.every(_TICK, "the rules", self._mind_rules)
        keep_running(
            "noting who acts", lambda: self.controller.queue.add(self.handler.write_notes(1), _NOTED), self._stopped
        )
        self.controller.start(self._stopped)

    def stop(self) -> None:
        self._stopped.set()
        with surviving("stopping"):
            self.handler.write_notes(0)
            self.cache.flush()
        if self._lease:
            with surviving("giving up the lease"):
                self._lease.resign()

    def report(self) -> Report:
        report = self.reconciler.report()
        if self.leading and self.controller.last_scan_at:
            return report
        why = "its first scan is not done" if self.leading else "this replica is a standby"
        return replace(report, unknown=(*report.unknown, Gap("the cluster", f"{why}; this is what is remembered")))

    def reload_rules(self) -> None:
        self._reload_asked = True

    def every(self, seconds: float, name: str, job: Callable[[], None]) -> None:
        def step() -> None:
            with self.heartbeats.working(name):
                job()
            self._stopped.wait(seconds)

        keep_running(name, step, self._stopped)

    def _renew(self) -> None:
        assert self._lease
        try:
            self._lease.renew()
        except ApiError as error:
            log("warning", f"cannot renew or read the lease: {error}")
        else:
            self.lease_known = True

    def _sync_leadership(self) -> None:
        if self._elected and not self._in_office:
            self.cache.reload()  # the last leader's final words
            self._in_office, self._settings_saved = True, False
            log("info", "this replica leads")
            self.controller.triggers.start()
            self.controller.request_scan()
        elif self._in_office and not self._elected:
            self._in_office = False
            log("warning", "this replica no longer leads")
            self.controller.triggers.stop()
            self.reconciler.views = {}
        if self.leading and not self._settings_saved:
            self._settings_saved = True
            rules = self.reconciler.rules.model_dump(mode="json", by_alias=True, exclude={"receivers"})
            try:
                self.store.save_settings(Settings(rules, self.config.namespaces))
            except Exception:
                self._settings_saved = False
                raise

    def _mind_rules(self) -> None:
        asked, self._reload_asked = self._reload_asked, False
        if self.rules_file.reload(at_once=asked):
            self.senders.configure(self.rules_file.rules)
            self.reconciler.rules, self._settings_saved = self.rules_file.rules, False
            self.controller.request_scan()

    def _on_change(self, before: Memory, after: Memory) -> None:
        self.heartbeats.beat()
        for entry in after.trail if after.logged > before.logged else ():
            if before.logged < entry.number <= after.logged:
                log_entry(after, entry)
                if entry.action and (result := entry.event.removeprefix("repair-")) in RESULTS:
                    self.repairs[entry.action, result] += 1
        self.senders.wake(before, after)

    def _on_loss(self, release: ReleaseId) -> bool:
        if leading := self.leading:
            log("warning", f"someone deleted the memory of {release}, which is written again")
        return leading

    def _on_memory(self, subject: WatchTarget, event: str, obj: Json) -> None:
        if text(obj, "metadata", "name") == ABOUT:
            self._settings_saved = self._settings_saved and event != "DELETED"
            return
        release = release_of(obj)
        version = None if event == "DELETED" else text(obj, "metadata", "resourceVersion")
        if self.reconciler.scope.covers(release) and self.cache.refresh(release, version):
            self.controller.queue.add([release], _NOTED)

    def _reload_memory(self) -> None:
        self.controller.queue.add(self.cache.reload())

    def _poll_file(self, store: FileStore) -> None:
        if store.changed_by_others():
            self._reload_memory()
