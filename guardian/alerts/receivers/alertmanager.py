"""Sends alerts to every peer of an Alertmanager cluster. Peers share none, and forget those that are not repeated.

Each address of each URL is a peer. Every request and every name lookup runs on a short-lived thread of its own, so that
a dead peer delays no other. A peer has one request at a time, and is owed only the latest state of each alert, so an
old resolve never overtakes a newer firing.
"""

import re
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar

from guardian.alerts.receivers.base import (
    EndpointNotifier,
    NotifierContext,
    Rejected,
    Undelivered,
    addresses_of,
    post,
    urls_of,
)
from guardian.core.errors import GuardianError, describe_bug
from guardian.core.fields import Json
from guardian.core.notice import AlertNotice, EntryNotice, Notice, RepairNotice, Status
from guardian.core.repair import Result
from guardian.core.report import finding_labels
from guardian.core.times import MINUTE, format_time
from guardian.kube.clock import ClusterClock
from guardian.rules.receivers import AnyEndpoint

LIFETIME = 60 * MINUTE  # no replica leads while the API is down, and that must not resolve an alert
_REPAIR_LIFETIME = 10 * MINUTE  # Alertmanager has no events, so a repair is an alert that ends by itself.
_BACKDATING = 10  # seconds; Alertmanager ignores an end that lies in its future, and we know its clock only roughly
T = TypeVar("T")

_REPEAT_INTERVAL = MINUTE
_REPEAT_ENDED_FOR = 5 * MINUTE
_LOOKUP_INTERVAL = 15
_RETRY_INTERVAL = 2
_ALERTS_PER_REQUEST = 200


@dataclass(eq=False, slots=True)
class Alert:
    """The latest state of one alert."""

    notice: AlertNotice | RepairNotice
    runbook_base: str
    queued: float  # by the monotonic clock
    accepted: bool = False  # by at least one peer

    @property
    def key(self) -> frozenset[tuple[str, str]]:
        """Alertmanager identifies an alert by its labels alone."""
        return frozenset(alert_labels(self.notice).items())

    @property
    def firing(self) -> bool:
        return self.notice.status is Status.FIRING

    def as_json(self, peer_now: float, monotonic: float) -> Json:
        """`peer_now` is the time by the clock of the Alertmanager that gets the alert."""
        notice = self.notice
        past = min(notice.time, peer_now - _BACKDATING)
        if isinstance(notice, RepairNotice):
            starts, ends = past, max(past, peer_now + _REPAIR_LIFETIME - (monotonic - self.queued))
        else:
            starts = min(notice.finding.since, past)
            # Before a peer's first answer, `peer_now` is by our own clock, which may be far behind the cluster's.
            ends = max(peer_now, notice.time) + LIFETIME if self.firing else past
        return {
            "labels": alert_labels(notice),
            "annotations": _annotations(notice, self.runbook_base.rstrip("/")),
            "startsAt": format_time(starts),
            "endsAt": format_time(ends),
        }


def alert_labels(notice: AlertNotice | RepairNotice) -> dict[str, str]:
    finding = notice.finding
    if isinstance(notice, RepairNotice):
        outcome = notice.repair
        own = {"alertname": "GuardianRepair", "action": outcome.action, "result": outcome.result}
        own |= {"release_namespace": finding.release.namespace, "release": finding.release.name}
        own |= {"severity": "warning" if outcome.result in (Result.FAILED, Result.PARTIAL) else "info"}
    else:
        own = finding_labels(finding) | {"alertname": f"Helm{finding.check}"}
    return {name: value for name, value in (notice.origin | notice.user_labels | own).items() if value}


def _annotations(notice: AlertNotice | RepairNotice, runbook_base: str) -> dict[str, str]:
    finding = notice.finding
    if isinstance(notice, RepairNotice):
        outcome = notice.repair
        page = "repairs.md"
        annotations = {
            "summary": f"{outcome.action} {outcome.result}: {finding.release}",
            "description": outcome.message,
        }
    else:
        page = f"checks.md#{finding.check.lower()}"
        cluster = notice.origin.get("cluster") or notice.origin.get("cluster_id")
        where = f" In cluster {cluster}:" if cluster and finding.hint else ""
        annotations = {
            "summary": f"{finding.check}: {finding.release}",
            "description": f"{finding.message_with_actor}{where}\n{finding.hint}".strip(),
            "hint": finding.hint,
            "cause": finding.cause or "",
            "actor": finding.actor.name if finding.actor else "",
        }
    annotations["runbook_url"] = f"{runbook_base}/{page}" if runbook_base else ""
    return {name: value for name, value in annotations.items() if value}


@dataclass(eq=False)
class _Peer:
    """One address of a URL."""

    address: str
    owed: dict[Hashable, Alert]
    left_dns: float | None = None  # A pod that is not ready leaves DNS, and may come back with its alerts.
    busy: bool = False
    error: GuardianError | None = None  # of its last request
    retry_at: float = 0
    clock: ClusterClock = field(default_factory=ClusterClock)


@dataclass(eq=False)
class _Target:
    """One URL, and the peers that its host name has had."""

    url: str = field(repr=False)
    name: str  # for messages, which must not hold the URL
    peers: dict[str, _Peer] = field(default_factory=dict)
    busy: bool = False
    error: GuardianError | None = None  # of its last lookup
    lookup_at: float = 0

    @property
    def current_peers(self) -> list[_Peer]:
        return [peer for peer in self.peers.values() if peer.left_dns is None]

    @property
    def errors(self) -> list[GuardianError | None]:
        """The last result of each peer. The addresses of an earlier lookup still serve when a lookup fails."""
        return [peer.error for peer in self.current_peers] or [self.error]


class Peers:
    """The alerts that Alertmanager should hold, and those that each peer is still owed."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._changed = threading.Condition()  # guards every field here, in the targets and in the peers
        self._alerts: dict[Hashable, Alert] = {}  # those that fire, and those that ended lately
        self._targets: dict[str, _Target] = {}
        self._failures: list[str] = []

    @property
    def up(self) -> bool:
        """Whether each URL has an address that answers. A name can have others that never do, such as IPv6 ones."""
        with self._changed:
            return not any(
                all(isinstance(error, Undelivered) for error in target.errors) for target in self._targets.values()
            )

    def set_urls(self, urls: Sequence[str]) -> None:
        with self._changed:
            self._targets = {url: self._targets.get(url) or _Target(url, "") for url in urls}
            for url, target in self._targets.items():
                target.name = f"URL {urls.index(url) + 1}"

    def deliver(self, alerts: Sequence[Alert]) -> None:
        """Returns once a peer has accepted the alerts, and raises if none does. The others get them meanwhile."""
        latest: dict[Hashable, Alert] = {alert.key: alert for alert in alerts}
        with self._changed:
            self._queue(latest)
            self._start_work(at_once=True)
            self._changed.wait_for(lambda: all(alert.accepted for alert in latest.values()) or self.idle)
            if all(alert.accepted for alert in latest.values()):
                return
            self._failures.clear()  # the caller reports this failure
            errors = [error for target in self._targets.values() for error in target.errors if error]
        if retryable := [error for error in errors if isinstance(error, Undelivered)]:
            raise Undelivered(str(retryable[0]))
        raise Rejected(str(errors[0]) if errors else "it refused some of the alerts")

    def repeat(self, firing: Sequence[Alert]) -> None:
        """Queues all that fires, and all that ended lately and has not fired again."""
        with self._changed:
            now = self._monotonic()
            ended = {k: a for k, a in self._alerts.items() if not a.firing and now - a.queued <= _REPEAT_ENDED_FOR}
            self._alerts = {}
            self._queue(ended | {alert.key: alert for alert in firing})
            for target in self._targets.values():
                for peer in list(target.peers.values()):
                    # After this long, the alerts that the peer held have expired there.
                    peer.owed = {key: alert for key, alert in peer.owed.items() if now - alert.queued < LIFETIME}
                    if peer.left_dns is not None and now - peer.left_dns > LIFETIME:
                        del target.peers[peer.address]

    def catch_up(self) -> list[str]:
        """Starts to send what peers are owed, without waiting. Returns the failures since the last call."""
        with self._changed:
            self._start_work()
            failures, self._failures = self._failures, []
        return failures

    def clear(self) -> None:
        with self._changed:
            self._alerts = {}
            for target in self._targets.values():
                target.error = None
                for peer in target.peers.values():
                    peer.owed, peer.error = {}, None

    @property
    def idle(self) -> bool:
        with self._changed:
            targets = self._targets.values()
            return not any(target.busy or any(peer.busy for peer in target.current_peers) for target in targets)

    def _queue(self, alerts: dict[Hashable, Alert]) -> None:
        self._alerts |= alerts
        for target in self._targets.values():
            for peer in target.peers.values():
                peer.owed |= alerts

    def _start_work(self, *, at_once: bool = False) -> None:
        now = self._monotonic()
        for target in self._targets.values():
            wanted = self._alerts or target.error or any(peer.owed for peer in target.peers.values())
            if wanted and not target.busy and (at_once or now >= target.lookup_at):
                target.busy = True
                _in_background(partial(self._look_up, target))
            for peer in target.current_peers:
                asked_to_wait = isinstance(peer.error, Undelivered) and peer.error.retry_after
                if now >= peer.retry_at or (at_once and not asked_to_wait):
                    self._start_sending(target, peer)

    def _start_sending(self, target: _Target, peer: _Peer) -> None:
        # A peer that failed is tried even with no alerts, so that its return is noticed.
        if not peer.busy and (peer.owed or isinstance(peer.error, Undelivered)):
            peer.busy = True
            _in_background(partial(self._send, target, peer))

    def _look_up(self, target: _Target) -> None:
        addresses, error = _attempt(partial(addresses_of, target.url))
        with self._changed:
            now = self._monotonic()
            if error and not target.error:
                self._failures.append(f"{target.name}: {error}")
            target.busy, target.error, target.lookup_at = False, error, now + _LOOKUP_INTERVAL
            if addresses:
                for peer in target.current_peers:
                    peer.left_dns = None if peer.address in addresses else now
                for address in set(addresses) - {peer.address for peer in target.current_peers}:
                    peer = target.peers.setdefault(address, _Peer(address, {}))
                    peer.left_dns, peer.owed = None, peer.owed | self._alerts
                    self._start_sending(target, peer)
            self._changed.notify_all()

    def _send(self, target: _Target, peer: _Peer) -> None:
        with self._changed:
            batch = dict(islice(peer.owed.items(), _ALERTS_PER_REQUEST))
        _, error = _attempt(partial(self._post, target.url, peer, list(batch.values())))
        with self._changed:
            if error and str(error) != str(peer.error):
                self._failures.append(f"a peer of {target.name}: {error}")
            peer.busy, peer.error = False, error
            if isinstance(error, Undelivered):
                peer.owed |= self._alerts  # A peer that restarts has lost all its alerts.
                peer.retry_at = self._monotonic() + max(_RETRY_INTERVAL, error.retry_after)
            else:
                for key, alert in batch.items():
                    alert.accepted |= error is None
                    if peer.owed.get(key) is alert:
                        del peer.owed[key]
                self._start_sending(target, peer)
            self._changed.notify_all()

    def _post(self, url: str, peer: _Peer, alerts: list[Alert]) -> None:
        """Dates the alerts by the peer's clock. If its answer shows that we had that wrong, they are sent once more."""
        for _ in range(2):
            sent, peer_now, monotonic = time.time(), peer.clock.now(), self._monotonic()
            date = post(url, [alert.as_json(peer_now, monotonic) for alert in alerts], peer.address)
            received, assumed = time.time(), peer.clock.now()
            peer.clock.learn(date, sent, received)
            if abs(peer.clock.now() - assumed) < 1:
                return


def _in_background(job: Callable[[], None]) -> None:
    threading.Thread(target=job, name="an Alertmanager peer", daemon=True).start()


def _attempt(job: Callable[[], T]) -> tuple[T | None, GuardianError | None]:
    """Returns the job's result or its error. A bug is an error too, or `deliver` would wait for ever."""
    try:
        return job(), None
    except (Undelivered, Rejected) as error:
        return None, error
    except Exception as error:
        return None, Undelivered(describe_bug(error))


class AlertmanagerNotifier(EndpointNotifier):
    def __init__(
        self, endpoint: AnyEndpoint, context: NotifierContext, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(endpoint, context)
        self._monotonic, self._repeat_at = monotonic, 0.0
        self._urls_unreadable = False
        self.peers = Peers(monotonic)

    @property
    def batch(self) -> int:
        return 100_000  # All at once, so that a resolve is not sent if the alert has fired again behind it.

    @property
    def up(self) -> bool:
        return self.peers.up and not self._urls_unreadable

    def send(self, notices: Sequence[Notice]) -> None:
        self._read_urls()
        self.peers.deliver(self._alerts(notices))

    def keep_current(self, firing: Callable[[], Sequence[Notice]]) -> list[str]:
        failures = []
        if self._monotonic() >= self._repeat_at:
            self._repeat_at = self._monotonic() + _REPEAT_INTERVAL
            try:
                self._read_urls()
            except Undelivered as error:  # The URLs that were read before still get the alerts.
                failures.append(str(error))
            self.peers.repeat(self._alerts(firing()))
        return failures + self.peers.catch_up()

    def stand_by(self) -> None:
        self._repeat_at, self._urls_unreadable = 0, False
        self.peers.clear()

    def _read_urls(self) -> None:
        try:
            self.peers.set_urls([_api_url(url) for url in urls_of(self._endpoint)])
        except Undelivered:
            self._urls_unreadable = True
            raise
        self._urls_unreadable = False

    def _alerts(self, notices: Sequence[Notice]) -> list[Alert]:
        """An entry can only be left from when the receiver was of another kind."""
        base, now = self._context.runbook_base, self._monotonic()
        return [Alert(notice, base, now) for notice in notices if not isinstance(notice, EntryNotice)]


def _api_url(url: str) -> str:
    base, mark, query = url.partition("?")
    return re.sub("/api/v2(/alerts)?$", "", base.rstrip("/")) + "/api/v2/alerts" + mark + query
