"""One running guardian. This is where its parts are made and connected."""

import socket
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from guardian.admission.handler import AdmissionHandler
from guardian.admission.protection import DependencyIndex, Protection
from guardian.alerts.announce import announce, event_subjects
from guardian.alerts.own import OwnAlerts
from guardian.alerts.receivers.base import NotifierContext
from guardian.alerts.receivers.events import EventNotifier
from guardian.alerts.senders import ReleaseOutboxes, Senders
from guardian.backups.keeper import Backups
from guardian.checks.read import stages
from guardian.core.fields import Json, text
from guardian.core.guard import Guard, Pulse
from guardian.core.ids import Cluster, ObjectId, ReleaseId
from guardian.core.notice import EVENTS, EventSubject
from guardian.core.report import Freshness, Report
from guardian.core.times import MINUTE
from guardian.core.view import Gap, Scope
from guardian.daemon.controller import Controller, Repairer, Scanner
from guardian.daemon.leadership import Leadership, Lease
from guardian.daemon.listener import DaemonListener, TrailLog
from guardian.daemon.problems import PROBE_EVERY, FreshnessTracker, Problems, Role, Symptoms, probe
from guardian.daemon.settings import Config, RulesFile, SettingsSync
from guardian.daemon.triggers import SOON, Triggers
from guardian.daemon.watches import Watches
from guardian.daemon.webhook import Probe
from guardian.kube.api import CONFIG_MAPS, SECRETS, Api
from guardian.kube.watch import WatchTarget
from guardian.read.reader import Digests
from guardian.read.scan import Collector
from guardian.reconcile.reconciler import Reconciler
from guardian.reconcile.report import Views, as_guarded, as_remembered, make_report
from guardian.repair.gate import Gate
from guardian.repair.holds import RepairLimits
from guardian.repair.proof import Prover
from guardian.rules.schema import Rules
from guardian.runtime import Loops, WorkQueue, surviving
from guardian.store.base import Store
from guardian.store.cache import MemoryCache
from guardian.store.choose import HOME
from guardian.store.cluster import ABOUT, ROLE, ClusterStore, release_of
from guardian.store.file import FileStore
from guardian.store.sync import WAIT_FOR_STORE, StoreSync

_TICK = 0.5


class Replica:
    def __init__(self, api: Api, config: Config, rules_file: RulesFile, store: Store, port: int) -> None:
        self.api, self.config, self.rules_file, self.store = api, config, rules_file, store
        rules_file.fall_back(store)
        store.own_retention = config.retention
        self.scope, self.loops, self.views = Scope(config.namespaces), Loops(), Views()
        home = store.namespace if isinstance(store, ClusterStore) else ""
        if home and config.default_backups:
            rules_file.back_up_by_default()
        self.cluster = Cluster(config.hints.cluster.name, store.cluster().id)
        # The CLI finds the default namespace itself, so hints name only other stores.
        state = config.hints.state if home in ("", HOME) else store.name
        self.hints = replace(config.hints, state=state, cluster=self.cluster)
        # No two live processes share a host and a port, so a container that restarts takes its own lease straight back.
        identity = f"{socket.gethostname()}_{config.listen[0]}:{port}"
        self.freshness = FreshnessTracker(api.clock, config.interval, self._role, self._catch_up)
        lease = (
            Lease(api, home, identity, problem=self._problem_for_standbys, guard=self.guard, follow=self._follow)
            if home
            else None
        )
        self._leadership = Leadership(lease, self.freshness.probed)
        self.leading = self._leadership.leading
        self._reload_asked = self._was_ready = False

        self.cache = MemoryCache(store, api.clock, config.namespaces)
        self.sync = StoreSync(self.cache)
        self._store_watches = Watches(api, self.loops, on_gap=self.sync.request_reload)
        self.queue = WorkQueue(first_retry=0.25, longest_retry=MINUTE)
        self._connect_reconciling(home)
        self.limits = self._connect_repairs()
        outboxes, context = ReleaseOutboxes(self.cache), NotifierContext(self.cluster, config.runbook_base)
        self.senders = Senders(outboxes, EventNotifier(api, self._event_subjects), self.loops, context, self.leading)
        self.senders.configure(self.rules())
        self._connect_own_alerts(home, context)
        self._connect_problems(home)
        self.trail = TrailLog(self.cluster)
        index = DependencyIndex(self.cache.memories().values())
        trackers = outboxes.track, self.backups.budget.track, self.limits.track, index.track
        self.cache.listener = DaemonListener(self.queue, self.sync, self.senders, self.trail, trackers, self.leading)
        self.admission = AdmissionHandler(
            Protection(api, self.scope, store),
            self.cache,
            index,
            scope=self.scope,
            rules=self.rules,
            hints=self.hints,
            clock=api.clock,
            home=home or api.login.pod_namespace,
            on_noted=lambda release: self.queue.add([release], SOON),
            back_up=self._triggers.read_before_it_goes,
        )

    def _connect_reconciling(self, home: str) -> None:
        api, cache, views, config = self.api, self.cache, self.views, self.config
        collector = Collector(api, self.scope, stages(), self.loops.beat, Digests())
        self._reconciler = Reconciler(
            collector, cache, views, rules=self.rules, hints=self.hints, clock=api.clock, in_daemon=True
        )
        self.backups = Backups(
            api, cache, rules=self.rules, clock=api.clock, budget=config.backup_budget, owns_the_store=True
        )
        self.scanner = Scanner(self._scan, self.loops, config.interval, api.clock, self.leading)
        self.watches = Watches(api, self.loops, on_gap=self.scanner.request, namespaces=config.namespaces)
        self._triggers = Triggers(
            api,
            self.watches,
            self.queue,
            self._reconciler,
            views,
            self.backups,
            scope=self.scope,
            resources=collector.resources,
            rules=self.rules,
            home=home,
        )
        prover = Prover(api, cache, rules=self.rules, clock=api.clock)
        self._controller = Controller(
            self.queue,
            self._reconciler,
            leading=self.leading,
            scan_interval=config.interval,
            follow=self._triggers.follow,
            keep_backup=lambda release: self.backups.keep(release, views.get(release) if self.leading() else None),
            prove=lambda release: (view := views.get(release)) is None or prover.prove(view),
            start_repairs=lambda releases: self._repairer.submit(releases),
        )

    def _connect_repairs(self) -> RepairLimits:
        limits = RepairLimits(self.rules, self.config.own_release, self.cache.memories().values())
        gate = Gate(
            api=self.api,
            cache=self.cache,
            clock=self.api.clock,
            refresh=self._controller.refresh,
            hints=self.hints,
            rules=self.rules,
            show_step=self.loops.beat,
            limits=limits,
            leading=self.leading,
            announce=lambda memory, now: announce(memory, self.rules(), now, self.cluster),
        )
        self._repairer = Repairer(
            gate,
            limits,
            self.cache,
            self.views,
            rules=self.rules,
            clock=self.api.clock,
            leading=self.leading,
            requeue=self._controller.requeue,
        )
        return limits

    def _connect_own_alerts(self, home: str, context: NotifierContext) -> None:
        subjects = [EventSubject(ObjectId("", "ConfigMap", home, ABOUT))] if home and self.config.events else []
        self.own_alerts = OwnAlerts(
            self.config.own_release or ReleaseId(home or HOME, HOME),
            self.rules(),
            EventNotifier(self.api, lambda release: subjects),
            self.loops,
            context=context,
            clock=self.api.clock,
            leading=self.leading,
        )
        self._settings = SettingsSync(self.store, self.config, self.cluster, self.rules_file, self.own_alerts)

    def _connect_problems(self, home: str) -> None:
        api, webhook = self.api, self.config.webhook
        namespace = home or api.login.pod_namespace or next(iter(self.scope.namespaces), "default")
        self.probe = Probe(api, namespace, webhook.listen[1] if webhook else 0)
        self._problems = Problems(api.clock, lambda: self.cache.memories().values(), self.hints, home)
        self._follow(self.store.settings.pulse if self.store.settings else None)

    def guard(self) -> Guard:
        """Returns how well the leader guards, whichever replica that is."""
        return self._problems.guard

    def rules(self) -> Rules:
        return self.rules_file.rules

    @property
    def ready(self) -> bool:
        """A leader is ready once its first scan is done, and it has tried to save what that scan found.

        A standby stays ready when it takes the lead, because it may be the only replica that serves the webhook.
        """
        self._was_ready |= self.scanner.last_at is not None and self.sync.has_tried_everything
        self._was_ready |= self._leadership.is_standby
        return self._was_ready

    def start(self) -> None:
        loops = self.loops
        if isinstance(self.store, ClusterStore):
            target = WatchTarget(CONFIG_MAPS, self.store.namespace, f"{ROLE} in (memory,store)", role="memory")
            self._store_watches.add(target, self._on_store_event)
        else:
            namespace = next(iter(self.scope.namespaces), "default")
            loops.every(PROBE_EVERY, "probing the API", lambda: self.freshness.probed(probe(self.api, namespace)))
        if isinstance(self.store, FileStore):
            loops.every(_TICK, "the state file", partial(self._poll_file, self.store))
        for part in (self.sync, self._controller, self._repairer):
            part.start(loops)
        loops.every(self.config.interval, "asking for a scan", self.scanner.request)
        loops.every(_TICK, "the rules", self._sync_rules)
        loops.every(_TICK, "saving the settings", self._sync_settings)
        if self.config.webhook:
            loops.every(1, "probing the webhook", lambda: self.probe.step() if self.leading() else None)
        loops.start_jobs()
        self._leadership.start(loops, on_start=self._take_over, on_stop=self._stop_leading, then=self._start_leading)

    def stop(self) -> None:
        """Kills any Helm, saves what was sent, and then hands the Lease over. The replica goes on as a standby."""
        was_leading = self.leading()
        self._leadership.stop()
        with surviving("stopping"):
            self._repairer.queue.wait_until_idle(0.5)
            self.senders.stop(0.5)
            self.own_alerts.senders.stop(0.2)
            self.sync.flush(1)
            if was_leading:
                self._settings.sync(self.guard(), stopped=True)
        self._leadership.resign()

    def report(self, freshness: Freshness) -> Report:
        context, now = self.api.login.context, self.api.clock.now()
        report = make_report(self.cache, self.views, self.scope, self.hints, self.rules(), context=context, now=now)
        return as_remembered(as_guarded(report, self.guard()), freshness, self.hints)

    def _role(self) -> Role:
        leadership, scanner = self._leadership, self.scanner
        if not leadership.holds_lease:
            follows = self.sync.has_reloaded and all(watch.up for watch in self._store_watches.all())
            return Role(False, leadership.leader, follows_store=follows, leaders_problem=leadership.leaders_problem)
        if not self.leading():
            return Role(True, leadership.leader)
        records = (w for w in self.watches.all() if w.target.resource == SECRETS and w.target.role == "records")
        return Role(
            True,
            leadership.leader,
            scan_began=scanner.last_began,
            scan_ended=scanner.last_at,
            scan_failed=scanner.is_failing,
            unwatched_for=max((watch.down_for for watch in records), default=0),
        )

    def _problem_for_standbys(self) -> str:
        is_unsaved = self.leading() and self.cache.unsaved(longer_than=WAIT_FOR_STORE)
        return self.freshness.current().problem or ("the guardian cannot save what it finds" if is_unsaved else "")

    def _catch_up(self) -> None:
        self.scanner.request()
        if not self.leading():
            self.sync.request_reload()

    def reload_rules(self) -> None:
        self._reload_asked = True

    def _take_over(self) -> None:
        self.cache.reload()  # the last leader's final writes
        self._reconciler.reset()
        self.freshness.needs_scan()
        self._settings.take_over()
        with surviving("saving the settings"):  # before any other write, since it sets the store's format
            self._settings.sync(self._problems.assess(self._symptoms()))

    def _start_leading(self) -> None:
        self._triggers.start()
        self.scanner.request()

    def _stop_leading(self) -> None:
        self._triggers.stop()
        self._reconciler.reset()

    def _scan(self, only_backups_left: Callable[[], None]) -> tuple[bool, tuple[Gap, ...]]:
        self.probe.request()
        need_backups = self.backups.to_retry()
        with surviving("checking the backups"):
            need_backups |= self.backups.audit()
        listed = self._controller.scan(need_backups, self.loops.beat, only_backups_left).snapshot.listed
        if listed and self.leading():
            self._triggers.tidy()
        return listed, self.views.unknown

    def _sync_rules(self) -> None:
        asked, self._reload_asked = self._reload_asked, False
        if self.rules_file.reload(at_once=asked):
            self.senders.configure(self.rules())
            self.scanner.request()

    def _sync_settings(self) -> None:
        if self._leadership.holds_lease:
            self._problems.assess(self._symptoms())
        if self.leading():
            self._settings.sync(self.guard())

    def _follow(self, pulse: Pulse | None) -> None:
        self._followed_at = self.api.clock.monotonic()
        self._problems.take_over(pulse)
        self.probe.reset()

    def _symptoms(self) -> Symptoms:
        has_scanned = (self.scanner.last_began or 0) > self._followed_at
        is_starting = self.leading() and not (has_scanned or self.scanner.is_failing)
        patience = 1 if self.sync.has_tried_everything else WAIT_FOR_STORE
        senders = *self.senders.by_name.values(), *self.own_alerts.senders.by_name.values()
        return Symptoms(
            self.rules(),
            refusal=self.rules_file.refusal,
            has_scanned=has_scanned,
            stale="" if is_starting else self.freshness.current().problem,
            gaps=self.views.unknown,
            has_webhook=self.config.webhook is not None,
            reached=self.probe.reached,
            probe_failure=self.probe.failure,
            unsaved=self._settings.failing or (self.ready and bool(self.cache.unsaved(longer_than=patience))),
            failing_receivers={sender.name for sender in senders if not sender.up} - {EVENTS},
            lacking_backups=self.backups.lacking.copy(),
        )

    def _event_subjects(self, release: ReleaseId) -> list[EventSubject]:
        return event_subjects(self.store, self.cache.get(release)) if self.config.events else []

    def _on_store_event(self, target: WatchTarget, event: str, obj: Json) -> None:
        if text(obj, "metadata", "name") == ABOUT:
            if event == "DELETED":
                self._settings.lost()
        elif self.scope.covers(release := release_of(obj)):
            self.sync.changed_in_store(
                release, None if event == "DELETED" else text(obj, "metadata", "resourceVersion")
            )

    def _poll_file(self, store: FileStore) -> None:
        if store.changed_by_others():
            self.sync.request_reload()
