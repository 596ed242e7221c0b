"""The daemon's real parts without their threads, so that a test chooses what runs when."""

from dataclasses import replace

from guardian.alerts.announce import announce
from guardian.alerts.receivers.base import Notifier, NotifierContext, Undelivered
from guardian.alerts.senders import ReleaseOutboxes, Senders
from guardian.core.hints import Hints
from guardian.core.ids import Cluster, ReleaseId
from guardian.core.notice import EVENTS
from guardian.daemon.controller import Controller, Repairer
from guardian.daemon.listener import DaemonListener, TrailLog
from guardian.reconcile.reconciler import Reconciler
from guardian.reconcile.report import Views
from guardian.repair.gate import Gate
from guardian.repair.holds import RepairLimits
from guardian.repair.plan import Plan, Progress, Step
from guardian.runtime import Loops, WorkQueue
from guardian.store.cache import MemoryCache
from guardian.store.sync import StoreSync
from tests.support.doubles import FlakyStore, ManualClock, ScriptedCollector
from tests.support.scenario import rules

INTERVAL = 60


def named(name, namespace="edge"):
    return ReleaseId(namespace, name)


class NoThreads(Loops):
    def start(self, name, step, until=None):
        pass


class Inbox(Notifier):
    def __init__(self):
        self.notices, self.down = [], False

    def send(self, notices):
        if self.down:
            raise Undelivered("it is down")
        self.notices += notices


class ScriptedPlanner:
    """Plans one step, which runs whatever the test has put into `acts` for the release."""

    def __init__(self):
        self.acts, self.acted, self.state = {}, [], Progress.UNFINISHED

    def plan(self, context):
        release = context.view.release

        def act():
            self.acted.append(release.name)
            self.acts.pop(release, lambda: None)()

        return Plan((Step("Repair it", act),), "It is repaired.")

    def progress(self, view, intent, now):
        return self.state


class Rig:
    """One replica. Give a second one the first as `beside`, and they share the store, the cluster and the clock."""

    def __init__(self, text="", beside=None):
        self.rules, self.leads = rules(text), True
        self.clock, self.store = (beside.clock, beside.store) if beside else (ManualClock(), FlakyStore())
        self.collector = beside.collector if beside else ScriptedCollector()
        self.inbox, self.planner, self.views = Inbox(), ScriptedPlanner(), Views()
        clock, leading = self.clock, lambda: self.leads
        given = {"rules": lambda: self.rules, "clock": clock}

        self.cache = cache = MemoryCache(self.store, clock)
        self.sync = StoreSync(cache, clock.monotonic)
        self.queue = WorkQueue(first_retry=1, longest_retry=INTERVAL, monotonic=clock.monotonic)
        self.reconciler = Reconciler(self.collector, cache, self.views, hints=Hints(), in_daemon=True, **given)
        self.controller = Controller(
            self.queue,
            self.reconciler,
            leading=leading,
            scan_interval=INTERVAL,
            follow=lambda release: None,
            keep_backup=lambda release: True,
            prove=lambda release: True,
            start_repairs=lambda releases: self.repairer.submit(releases),
        )
        self.limits = RepairLimits(given["rules"], None, cache.memories().values())
        self.gate = Gate(
            api=None,
            cache=cache,
            clock=clock,
            refresh=self.controller.refresh,
            planner=lambda action: self.planner,
            limits=self.limits,
            leading=leading,
            announce=lambda memory, now: announce(memory, self.rules, now, Cluster()),
        )
        self.repairer = Repairer(
            self.gate, self.limits, cache, self.views, leading=leading, requeue=self.controller.requeue, **given
        )
        self.outboxes = ReleaseOutboxes(cache)
        senders = Senders(self.outboxes, self.inbox, NoThreads(), NotifierContext(Cluster(), ""), leading)
        self.sender, self.trail = senders.by_name[EVENTS], TrailLog(Cluster())
        trackers = self.outboxes.track, self.limits.track
        cache.listener = DaemonListener(self.queue, self.sync, senders, self.trail, trackers, leading)

    def show(self, release, view):
        """From now on, the cluster looks like this."""
        records = tuple(record._replace(release=release) for record in view.records)
        deployed = view.last_deployed and records[view.records.index(view.last_deployed)]
        self.collector.views[release] = replace(view, release=release, records=records, last_deployed=deployed)

    def see(self, release, view):
        """An event: the cluster changes, and a worker reconciles the release."""
        self.show(release, view)
        self.clock.advance(1)
        self.queue.add([release])
        self.controller.work()

    def scan(self):
        self.controller.scan((), lambda: None)

    def save(self):
        """Gives each release that waits for the store one try."""
        for _ in range(len(self.cache.memories()) + 1):
            self.sync.work()

    def heard(self):
        """Sends what can be sent. Returns all that the receiver has had, such as 'firing ReleaseFailed ngf'."""
        while not self.sender.send_round() and not self.inbox.down:
            pass
        return [
            f"{n.repair.result if n.status == 'repair' else n.status} {n.finding.check} {n.finding.release.name}"
            for n in self.inbox.notices
        ]

    def checks(self, release):
        return [finding.check for finding in self.cache.get(release).findings]

    def events(self, release):
        return [entry.event for entry in self.cache.get(release).trail]
