"""The metrics, read from the replica at each scrape. Names and labels here are never renamed or dropped."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from guardian import __version__
from guardian.checks.registry import TYPE_OF
from guardian.core.lifecycle import Observed
from guardian.core.memory import Memory
from guardian.core.report import finding_labels
from guardian.daemon.replica import Replica

Samples = Iterable[tuple[Mapping[str, str], float]]


def registry_for(
    current: Callable[[], Replica | None], admissions: Mapping[str, int], cluster_name: str
) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Metrics(current, admissions, cluster_name))
    return registry


def _metric(name: str, meaning: str, samples: Samples | float) -> Metric:
    counter = name.endswith("_total")
    metric = Metric(f"guardian_{name.removesuffix('_total')}", meaning, "counter" if counter else "gauge")
    for labels, value in [({}, samples)] if isinstance(samples, int | float) else samples:
        metric.add_sample(f"guardian_{name}", dict(labels), value)
    return metric


class _Metrics(Collector):
    def __init__(self, current: Callable[[], Replica | None], admissions: Mapping[str, int], cluster_name: str) -> None:
        self._current, self._admissions, self._cluster_name = current, admissions, cluster_name

    def collect(self) -> Iterator[Metric]:
        for metric in self._metrics():
            if self._cluster_name:  # Without a name there is no label, so that Prometheus can add its external one.
                for sample in metric.samples:
                    sample.labels.setdefault("cluster", self._cluster_name)  # a rule's own label wins
            yield metric

    def _metrics(self) -> Iterator[Metric]:
        replica = self._current()
        leading = bool(replica and replica.leading())
        yield _metric("build_info", "The version that runs.", [({"version": __version__}, 1)])
        yield _metric("leader", "1 on the replica that scans, notifies and exports findings.", leading)
        results = [({"result": result}, n) for result, n in self._admissions.items()]
        yield _metric("admission_requests_total", "Requests to the admission webhook.", results)
        if replica is None:
            return
        yield _metric("rules_reload_success", "0 while the rules on disk are refused.", not replica.rules_file.refusal)
        yield _metric("rules_reloads_total", "Reloads of the rules that succeeded.", replica.rules_file.reloads)
        yield _metric("store_unsaved", "Releases with changes that are not saved yet.", len(replica.cache.unsaved()))
        if leading:
            ended = replica.own_alerts.protection_ended
            yield _metric("protection_ended", "1 for a day after the rules ended all protection or backups.", ended)
            problems = [({"cause": str(cause)}, replica.guard().problem(cause) is not None) for cause in TYPE_OF]
            yield _metric("problem", "1 for each problem that `guardian status` shows.", problems)
            yield from _releases(replica)
            yield from _scans(replica)
            yield from _receivers(replica)
            yield from _repairs(replica)


def _releases(replica: Replica) -> Iterator[Metric]:
    memories, findings = replica.cache.memories().values(), []
    for memory in memories:
        extra = {notice.finding.key: notice.user_labels for notice in memory.delivery.announced}
        findings += [(extra.get(f.key, {}) | finding_labels(f), 1) for f in memory.findings if f.state == "firing"]
    yield _metric("finding", "1 for each firing finding.", findings)
    recorded = [memory for memory in memories if memory.observed.has_records]
    statuses = ((_release_labels(memory) | _status_labels(memory.observed), 1) for memory in recorded)
    yield _metric("release_status", "1 for each release, with the status of its newest revision.", statuses)
    revisions = ((_release_labels(memory), memory.observed.revision or 0) for memory in recorded)
    yield _metric("release_revision", "A release's newest revision.", revisions)


def _release_labels(memory: Memory) -> dict[str, str]:
    return {"release_namespace": memory.release.namespace, "release": memory.release.name}


def _status_labels(observed: Observed) -> dict[str, str]:
    return {"status": observed.status, "chart": observed.chart, "chart_version": observed.chart_version}


def _scans(replica: Replica) -> Iterator[Metric]:
    scanner = replica.scanner
    if scanner.last_at:
        yield _metric(
            "last_scan_timestamp_seconds", "The end of the last scan that listed the records.", scanner.last_at
        )
        yield _metric("scan_duration_seconds", "How long that scan took.", scanner.last_seconds)
    yield _metric("scan_interval_seconds", "The time between full scans.", replica.config.interval)
    yield _metric("queue_depth", "Releases that are due for a check, or are being checked.", replica.queue.depth())
    if any(scanner.results.values()):  # Before the first scan, 0 would say that everything was read.
        yield _metric("scan_unknown", "What the last scan could not read.", len(replica.views.unknown))
    yield _metric("scans_total", "Full scans.", [({"result": result}, n) for result, n in scanner.results.items()])
    # Under -n, a forbidden watch outside those namespaces is as expected as a skipped read.
    scope = replica.config.namespaces
    watches = [w for w in replica.watches.all() if not (w.forbidden and scope and w.target.namespace not in scope)]
    labelled = [({"watch": watch.name}, watch) for watch in watches]
    yield _metric("watch_up", "1 while a watch is open.", [(labels, watch.up) for labels, watch in labelled])
    yield _metric("watch_failures_total", "Watches that broke.", [(labels, w.failures) for labels, w in labelled])


def _receivers(replica: Replica) -> Iterator[Metric]:
    senders = [({"receiver": name}, sender) for name, sender in replica.senders.by_name.items()]
    yield _metric("receiver_up", "0 while a receiver's last try has failed.", [(labels, c.up) for labels, c in senders])
    yield _metric("notifications_pending", "Undelivered notifications.", [(k, c.pending()) for k, c in senders])
    results = [(labels | {"result": result}, n) for labels, c in senders for result, n in c.results.items()]
    yield _metric("notifications_total", "Notifications by what became of them, and tries that failed.", results)


def _repairs(replica: Replica) -> Iterator[Metric]:
    backups = replica.backups
    repairs = [({"action": str(action), "result": result}, n) for (action, result), n in replica.trail.repairs.items()]
    yield _metric("repairs_total", "Repairs, by rule or by hand.", repairs)
    yield _metric("backup_bytes", "The size of all backups.", backups.budget.used)
    yield _metric("backup_budget_bytes", "The most that backups may take.", backups.budget.limit)
    yield _metric("backups_missing", "Selected releases with no backup of what is deployed.", len(backups.lacking))
