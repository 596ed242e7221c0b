"""Provokes the findings about the guardian itself, and asks `guardian status` while each one lasts."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sandbox.client import Json, path
from sandbox.helm import Helm
from sandbox.proxy import Request
from sandbox.receiver import RecordingReceiver
from sandbox.soak.cluster import HOME, ITSELF, SoakCluster
from sandbox.soak.oracle import NOTICE_WITHIN, Answer, Incident, Operation
from sandbox.waiting import wait_until

SPARE = "spare"  # a namespace that is backed up, and belongs to no lane
_LASTS = 10  # seconds for which a problem must last before the daemon reports it
_PUBLISHED_WITHIN = 10  # seconds from a notification until the leader has renewed its Lease, which `status` reads
_DOWN_AFTER = 25  # seconds of silence
_NO_RELEASE = {"namespace": "nowhere"}


def provoke_all(cluster: SoakCluster) -> None:
    _deploy_spare(cluster)
    refuse_rules(cluster)
    protect_without_webhook(cluster)
    fail_receiver(cluster)
    forbid_listing(cluster)
    _refuse_store(cluster, "saving refused", "configmaps", "StoreFailing")
    _refuse_store(cluster, "backups refused", "secrets", "BackupsMissing")
    stop_replicas(cluster)


def refuse_rules(cluster: SoakCluster) -> None:
    with _trouble(cluster, "refused rules", "RulesRefused") as expect, _rules(cluster, backup="a mistake"):
        expect()


def misspell_backup(cluster: SoakCluster) -> None:
    with (
        _trouble(cluster, "misspelt backup", "MatchesNothing") as expect,
        _rules(cluster, backup=[*cluster.rules["backup"], _NO_RELEASE]),
    ):
        expect()


def protect_without_webhook(cluster: SoakCluster) -> None:
    """Taking `protect` away again is a finding too. That one lasts for a day, and is no problem to `status`."""
    with (
        _trouble(cluster, "no webhook", "WebhookUnreached") as expect,
        _rules(cluster, protect=[{"namespace": SPARE}]),
    ):
        expect()
        ended = _begin(cluster, "protection ended", Incident("ProtectionEnded", time.time()))
    _wait_for(cluster, ended, "firing")


def fail_receiver(cluster: SoakCluster) -> None:
    """The receiver needs an alert to refuse, and the lanes may have ended. So a second trouble gives it one."""
    with RecordingReceiver() as receiver, receiver.breaking(500):
        receivers = [*cluster.rules["receivers"], {"name": "failing", "webhook": {"url": receiver.url}}]
        with _trouble(cluster, "failing receiver", "ReceiverDown") as expect, _rules(cluster, receivers=receivers):
            misspell_backup(cluster)
            expect()


def forbid_listing(cluster: SoakCluster) -> None:
    def is_listing(request: Request) -> bool:
        return request.path == path("services")

    with _trouble(cluster, "listing refused", "Blind") as expect, _refusing(cluster, "listing refused", is_listing):
        expect()


def stop_replicas(cluster: SoakCluster) -> None:
    operation = _begin(cluster, "no replica")
    with cluster.journal.fault("no replica"):
        for daemon in cluster.replicas:
            daemon.kill()
        time.sleep(_DOWN_AFTER + 2)  # That time passes is the condition.
        operation.answers.append(Answer("status", "no replica runs", cluster.guardian("status")[0]))
        for daemon in cluster.replicas:
            daemon.start()
        for daemon in cluster.replicas:
            daemon.wait_ready()
    operation.ended = time.time()


def _deploy_spare(cluster: SoakCluster) -> None:
    """Gives the daemon something to save and to back up, whatever the lanes are doing."""
    Helm(cluster.plane, 3, SPARE).upgrade("spare", "--install")


def _refuse_store(cluster: SoakCluster, kind: str, plural: str, check: str) -> None:
    def is_write(request: Request) -> bool:
        return request.method != "GET" and request.path.startswith(path(plural, HOME))

    with _trouble(cluster, kind, check) as expect, _refusing(cluster, kind, is_write):
        _deploy_spare(cluster)
        expect()


@contextmanager
def _refusing(cluster: SoakCluster, kind: str, applies: Callable[[Request], bool]) -> Iterator[None]:
    with cluster.journal.fault(kind), ExitStack() as stack:
        for proxy in cluster.replicas.values():
            stack.enter_context(proxy.breaking(403, applies))
        _reload(cluster)
        yield
    _reload(cluster)


@contextmanager
def _trouble(cluster: SoakCluster, kind: str, check: str) -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the finding and asks `status`. After the block, the finding must resolve.

    The check's `for` is short only meanwhile, because any longer fault could make such a finding true.
    """
    with _rules(cluster, rules=[*cluster.rules["rules"], {"check": check, "for": "0s"}]):
        operation = _begin(cluster, kind, Incident(check, time.time() + _LASTS))

        def expect() -> None:
            _wait_for(cluster, operation, "firing")
            operation.answers.append(Answer("status", check, _status(cluster)))

        yield expect
        _wait_for(cluster, operation, "resolved")
    operation.ended = time.time()


def _begin(cluster: SoakCluster, kind: str, *incidents: Incident) -> Operation:
    operation = Operation(kind, time.time(), namespace=HOME, release=ITSELF, incidents=list(incidents))
    cluster.journal.operations.append(operation)
    return operation


def _wait_for(cluster: SoakCluster, operation: Operation, status: str) -> None:
    """The time of the fault counts here, since the fault is what must be told."""
    [incident], deadline = operation.incidents, time.time() + _LASTS + NOTICE_WITHIN

    def is_told() -> bool:
        return operation.first_notice(cluster.notices(HOME), status, incident) is not None

    wait_until(lambda: is_told() or time.time() > deadline, math.inf)
    if not is_told():
        operation.timeouts.append(f"timed out waiting for {incident.check} to be {status}")


def _status(cluster: SoakCluster) -> int:
    deadline = time.time() + _PUBLISHED_WITHIN
    while (code := cluster.guardian("status")[0]) == 0 and time.time() < deadline:
        time.sleep(1)
    return code


@contextmanager
def _rules(cluster: SoakCluster, **parts: object) -> Iterator[None]:
    before = cluster.rules
    _write_rules(cluster, before | parts)
    yield
    _write_rules(cluster, before)


def _write_rules(cluster: SoakCluster, rules: Json) -> None:
    cluster.rules = rules
    for daemon in cluster.replicas:
        daemon.write_rules(rules)
    _reload(cluster)


def _reload(cluster: SoakCluster) -> None:
    """Has the replicas read their rules, and the leader scan."""
    for daemon in cluster.replicas:
        daemon.process.signal(signal.SIGHUP)
