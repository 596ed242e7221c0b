"""Empties the outboxes. Each receiver has a thread of its own, so that a dead one delays no other."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from guardian.daemon.logs import log
from guardian.daemon.loops import Backoff, keep_running
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.notice import Notice
from guardian.notify.notifier import Notifier, Rejected, Undelivered
from guardian.store.cache import MemoryCache

_LONGEST_GATHERING = 30


class Sender:
    def __init__(self, name: str, receiver: Notifier, cache: MemoryCache, leading: Callable[[], bool]) -> None:
        self.name, self._receiver, self._cache, self._leading = name, receiver, cache, leading
        self._news, self._stopped = threading.Event(), threading.Event()
        self._backoff, self._repeat_at = Backoff(1, 30), 0.0
        self.results: Counter[str] = Counter(sent=0, failed=0, rejected=0)
        keep_running(f"the receiver {name}", self._step, self._stopped)

    @property
    def up(self) -> bool:
        return not self._backoff.failing

    def wake(self) -> None:
        self._news.set()

    def stop(self) -> None:
        self._stopped.set()

    def replace_receiver(self, receiver: Notifier) -> None:
        self._receiver, self._repeat_at = receiver, 0
        self._backoff.succeed()

    def waiting(self) -> list[Notice]:
        return self._addressed(self._cache.memories().values())

    def _addressed(self, memories: Iterable[Memory]) -> list[Notice]:
        return sorted((n for m in memories for n in m.outbox if self.name in n.to), key=lambda notice: notice.time)

    def _step(self) -> None:
        self._news.wait(0.5)
        self._news.clear()
        receiver = self._receiver
        if not self._leading() or self._backoff.left or receiver.ready_in():
            return
        if (quiet := receiver.gathers()) and self.waiting():
            give_up = time.monotonic() + _LONGEST_GATHERING
            while self._news.wait(quiet) and time.monotonic() < give_up:
                self._news.clear()
        if not self._deliver(self._addressed(self._cache.trusted()), self._mark) or not receiver.repeats:
            return
        if time.monotonic() >= self._repeat_at and self._deliver(self._still_firing(), lambda notices: None):
            self._repeat_at = time.monotonic() + receiver.repeats

    def _still_firing(self) -> list[Notice]:
        return [
            replace(notice, finding=memory.finding(*notice.finding.key) or notice.finding)
            for memory in self._cache.trusted()
            for notice in memory.announced
            if notice.status == "firing" and self.name in notice.to
        ]

    def _deliver(self, notices: Sequence[Notice], done: Callable[[Sequence[Notice]], None]) -> bool:
        size = self._receiver.batch
        for batch in (notices[start : start + size] for start in range(0, len(notices), size)):
            if self._stopped.is_set() or not self._leading():
                return False
            try:
                self._receiver.send(batch)
                self.results["sent"] += len(batch)
            except Rejected as error:
                self.results["rejected"] += len(batch)
                log("error", f"the receiver {self.name} rejected a message, which is dropped: {error}")
            except Undelivered as error:
                self.results["failed"] += 1
                log("warning", f"the receiver {self.name} failed: {error}; next try in {self._backoff.fail():g}s")
                return False
            self._backoff.succeed()
            done(batch)
        return True

    def _mark(self, delivered: Sequence[Notice]) -> None:
        by_release: dict[ReleaseId, list[Notice]] = defaultdict(list)
        for notice in delivered:
            by_release[notice.finding.release].append(notice)
        for release, notices in by_release.items():
            self._cache.update(release, partial(_delivered, self.name, notices))


def _delivered(name: str, notices: list[Notice], memory: Memory) -> Memory:
    outbox = (
        replace(notice, to=tuple(n for n in notice.to if n != name)) if any(map(notice.same_as, notices)) else notice
        for notice in memory.outbox
    )
    return replace(memory, outbox=tuple(notice for notice in outbox if notice.to))
