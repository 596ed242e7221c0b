"""Empties the outboxes. Each receiver has a thread of its own, so that a dead one delays no other."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Protocol

from guardian.alerts.receivers.base import Notifier, NotifierContext, Rejected, Undelivered
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.notice import (
    EVENTS,
    AlertNotice,
    Delivery,
    EntryNotice,
    Notice,
    Status,
    alert_of,
    is_critical,
    superseded,
)
from guardian.rules.receivers import Receiver
from guardian.rules.schema import Rules
from guardian.runtime import Backoff, Loops, log
from guardian.store.cache import MemoryCache

_LONGEST_GATHERING = 30
_ROUND = 0.5  # seconds of sending, after which what was sent is noted and the order is worked out again


class Outboxes(Protocol):
    """Where notices wait: in the releases' memories, or with the guardian's own alerts."""

    def waiting(self) -> Iterable[Notice]: ...

    def sendable(self) -> Iterable[Notice]:
        """Returns those of the waiting notices that may go out now."""

    def firing(self) -> Iterable[AlertNotice]:
        """Returns the last notice on each open alert, with its finding as it is now."""

    def change(self, release: ReleaseId, change: Callable[[Delivery], Delivery]) -> None: ...


class ReleaseOutboxes(Outboxes):
    """The outboxes in the releases' memories. A notice may go out once the cache has published it."""

    def __init__(self, cache: MemoryCache) -> None:
        self._cache = cache
        self._with_notices = {release for release, memory in cache.memories().items() if memory.delivery.outbox}

    def track(self, memory: Memory) -> None:
        """Keeps the list of releases with notices current, so that no sender has to go through all releases."""
        if memory.delivery.outbox:
            self._with_notices.add(memory.release)
        else:
            self._with_notices.discard(memory.release)

    def waiting(self) -> Iterable[Notice]:
        for release in self._with_notices.copy():
            yield from self._cache.get(release).delivery.outbox

    def sendable(self) -> Iterable[Notice]:
        for release in self._with_notices.copy():
            published = {notice.id for notice in self._cache.published(release).delivery.outbox}
            yield from (notice for notice in self._cache.get(release).delivery.outbox if notice.id in published)

    def firing(self) -> Iterable[AlertNotice]:
        for memory in map(self._cache.published, self._cache.memories()):
            yield from memory.delivery.firing(memory.findings)

    def change(self, release: ReleaseId, change: Callable[[Delivery], Delivery]) -> None:
        self._cache.update(release, lambda memory: replace(memory, delivery=change(memory.delivery)))


class Sender:
    """Delivers one receiver's notices, and retries while the receiver fails."""

    def __init__(self, name: str, notifier: Notifier, outboxes: Outboxes, leading: Callable[[], bool]) -> None:
        self.name, self._notifier, self._outboxes, self._leading = name, notifier, outboxes, leading
        self._news, self._stopped, self._sending = threading.Event(), threading.Event(), threading.Lock()
        self._backoff = Backoff(1, 30)
        self.results: Counter[str] = Counter(sent=0, failed=0, rejected=0, superseded=0, dropped=0)

    @property
    def up(self) -> bool:
        return not self._backoff.failing and self._notifier.up

    def start(self, loops: Loops) -> None:
        loops.start(f"the receiver {self.name}", self._wait_and_step, until=self._stopped)

    def wake(self) -> None:
        self._news.set()

    def stop(self, timeout: float = 0) -> None:
        """Waits up to the timeout for a send under way to be noted, so that the next leader does not repeat it."""
        self._stopped.set()
        if self._sending.acquire(timeout=timeout):
            self._sending.release()

    def replace_notifier(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._backoff.succeed()

    def pending(self) -> int:
        return sum(self.name in notice.to for notice in self._outboxes.waiting())

    def send_round(self) -> bool:
        """Sends for a moment, the most pressing notices first. Returns whether nothing is left that could be sent."""
        notices, skipped = self._due()
        sent: list[Notice] = []
        with self._sending:
            try:
                return self._deliver(notices, sent)
            finally:
                self._mark_delivered(sent, skipped)

    def _wait_and_step(self) -> None:
        self._news.wait(0.5)
        self._news.clear()
        self.step()

    def step(self) -> None:
        """Sends the notices that are due, and then has the notifier repeat what its receiver would forget."""
        notifier = self._notifier
        if not self._leading():
            notifier.stand_by()
            return
        if self._stopped.is_set() or self._backoff.left or notifier.ready_in():
            return
        if (quiet := notifier.debounce_seconds()) and self.pending():
            give_up = time.monotonic() + _LONGEST_GATHERING
            while self._news.wait(quiet) and time.monotonic() < give_up:
                self._news.clear()
        if not self.send_round():
            self.wake()
            return
        for failure in notifier.keep_current(self._still_firing):
            self.results["failed"] += 1
            log("warning", f"the receiver {self.name} failed: {failure}")

    def _due(self) -> tuple[list[Notice], dict[Hashable, list[Notice]]]:
        """Returns the notices to send in order, and by alert those that a flap has superseded."""
        by_finding: dict[Hashable, list[Notice]] = defaultdict(list)
        skipped: dict[Hashable, list[Notice]] = defaultdict(list)
        owed = [notice for notice in self._outboxes.sendable() if self.name in notice.to]
        needless = superseded(owed)
        for notice in owed:
            if notice.id in needless:
                skipped[alert_of(notice)].append(notice)
            else:
                finding = None if isinstance(notice, EntryNotice) else notice.finding.key
                by_finding[notice.release, finding].append(notice)
        # What is critical now goes first, the newest first. The notices on one finding keep their order.
        critical, rest = [], []
        for run in by_finding.values():
            if any(map(is_critical, run)) and _last_state(run) is Status.FIRING:
                critical.append(run)
            else:
                rest += run
        critical.sort(key=lambda run: -run[-1].time)
        return [notice for run in critical for notice in run] + sorted(rest, key=lambda notice: notice.time), skipped

    def _still_firing(self) -> list[Notice]:
        return [notice for notice in self._outboxes.firing() if self.name in notice.to]

    def _deliver(self, notices: Sequence[Notice], done: list[Notice]) -> bool:
        """Adds to `done` what needs no further try. Returns whether all were sent."""
        size, deadline = self._notifier.batch, time.monotonic() + _ROUND
        for start in range(0, len(notices), size):
            batch = notices[start : start + size]
            if self._stopped.is_set() or not self._leading() or (start and time.monotonic() > deadline):
                return False
            try:
                self._notifier.send(batch)
                self.results["sent"] += len(batch)
            except Rejected as error:
                self.results["rejected"] += len(batch)
                log("error", f"the receiver {self.name} rejected a message, which is dropped: {error}")
            except Undelivered as error:
                self.results["failed"] += 1
                delay = self._backoff.fail(error.retry_after)
                log("warning", f"the receiver {self.name} failed: {error}; next try in {delay:g}s")
                return False
            self._backoff.succeed()
            done += batch
        return True

    def _mark_delivered(self, sent: list[Notice], skipped: dict[Hashable, list[Notice]]) -> None:
        """One change for each release. A superseded notice goes with the one that took its place."""
        ids: dict[ReleaseId, set[Hashable]] = defaultdict(set)
        for notice in sent:
            earlier = skipped.pop(alert_of(notice), [])
            self.results["superseded"] += len(earlier)
            ids[notice.release].update(each.id for each in (notice, *earlier))
        for release, delivered in ids.items():
            self._outboxes.change(release, partial(Delivery.delivered, receiver=self.name, ids=delivered))


def _last_state(run: list[Notice]) -> Status | None:
    return next((notice.status for notice in reversed(run) if isinstance(notice, AlertNotice)), None)


class Senders:
    """A sender for Kubernetes Events, and one for each receiver of the rules."""

    def __init__(
        self, outboxes: Outboxes, events: Notifier, loops: Loops, context: NotifierContext, leading: Callable[[], bool]
    ) -> None:
        self._outboxes, self._loops, self._context, self._leading = outboxes, loops, context, leading
        self._receivers: dict[str, Receiver] = {}
        self.by_name = {EVENTS: self._start(EVENTS, events)}

    def configure(self, rules: Rules) -> None:
        wanted, senders = {receiver.name: receiver for receiver in rules.receivers}, dict(self.by_name)
        for name in self._receivers.keys() - wanted.keys():
            senders.pop(name).stop()
        for name, receiver in wanted.items():
            if name not in senders:
                senders[name] = self._start(name, self._notifier(receiver))
            elif receiver != self._receivers[name]:
                senders[name].replace_notifier(self._notifier(receiver))
        self.by_name, self._receivers = senders, wanted

    def stop(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for sender in self.by_name.values():
            sender.stop(max(deadline - time.monotonic(), 0))

    def published(self, base: Memory, previous: Memory, memory: Memory) -> None:
        """Wakes the senders if there is a new notice, and counts the notices that an outbox had no room for."""
        outbox, earlier = memory.delivery.outbox, previous.delivery.outbox
        is_news = outbox and (not earlier or outbox[-1].time > earlier[-1].time)
        for name, sender in self.by_name.items():
            if total := memory.delivery.dropped.get(name):
                counted = max(each.delivery.dropped.get(name, 0) for each in (base, previous))
                sender.results["dropped"] += max(total - counted, 0)
            if is_news:
                sender.wake()

    def _start(self, name: str, notifier: Notifier) -> Sender:
        sender = Sender(name, notifier, self._outboxes, self._leading)
        sender.start(self._loops)
        return sender

    def _notifier(self, receiver: Receiver) -> Notifier:
        notifier: Notifier = resolve_name(receiver.kind.notifier)(receiver.endpoint, self._context)
        return notifier
