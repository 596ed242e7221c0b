"""Passes on what happens in the memory cache to the parts of the daemon that must know, and to stdout."""

import json
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from guardian.alerts.announce import keep_announcements
from guardian.alerts.senders import Senders
from guardian.core.ids import API_VERSION, Cluster, ReleaseId
from guardian.core.memory import Memory
from guardian.core.repair import Action, Result
from guardian.core.report import entry_json
from guardian.core.trail import Entry
from guardian.daemon.triggers import SOON
from guardian.runtime import WorkQueue, log
from guardian.store.cache import Listener
from guardian.store.sync import StoreSync

_stdout = threading.Lock()


class TrailLog:
    """Writes each trail entry to stdout once, and counts the repairs among them."""

    def __init__(self, cluster: Cluster) -> None:
        self._heading = {"apiVersion": API_VERSION, "cluster": str(cluster)}
        self.repairs: Counter[tuple[str, str]] = Counter(
            {(action, result): 0 for action in Action for result in Result}
        )

    def write(self, base: Memory, previous: Memory, memory: Memory) -> None:
        """Writes the entries that this process has marked as logged since `base`, unless `previous` had them."""
        first, last = base.delivery.logged + 1, memory.delivery.logged
        if first > last:
            return
        # A replay on top of someone else's write renumbers the entries, so numbers cannot tell which are written.
        written = {_identity(entry): _times_through(entry, previous.delivery.logged) for entry in previous.trail}
        for entry in memory.trail:
            already = max(_times_through(entry, first - 1), written.get(_identity(entry), 0))
            for repeat in range(already, _times_through(entry, last)):
                # A folded entry has only its first and its last time.
                single = replace(entry, count=1, first_time=None, time=entry.time if repeat else entry.began)
                _write_line(
                    json.dumps(self._heading | entry_json(memory.release, single if entry.count > 1 else entry))
                )
                if (key := (entry.action or "", entry.event.removeprefix("repair-"))) in self.repairs:
                    self.repairs[key] += 1


def _times_through(entry: Entry, number: int) -> int:
    """Returns how many of the entry's repeats have at most this number."""
    return max(0, entry.count - max(0, entry.number - number))


def _write_line(line: str) -> None:
    with _stdout, suppress(OSError):  # a closed pipe must not cost an alert
        sys.stdout.write(f"{line}\n")
        sys.stdout.flush()


def _identity(entry: Entry) -> object:
    return entry.began, entry.event, entry.message


@dataclass(frozen=True)
class DaemonListener(Listener):
    queue: WorkQueue
    sync: StoreSync
    senders: Senders
    trail: TrailLog
    trackers: Sequence[Callable[[Memory], None]]
    leading: Callable[[], bool]

    def changed(self, memory: Memory) -> None:
        for track in self.trackers:
            track(memory)

    def rebased(self, release: ReleaseId) -> None:
        self.queue.add([release], SOON)  # a request is noted before it takes effect

    def needs_saving(self, memory: Memory) -> None:
        self.sync.save_soon(memory)

    def published(self, base: Memory, previous: Memory, memory: Memory) -> None:
        self.trail.write(base, previous, memory)
        self.senders.published(base, previous, memory)

    def after_replay(self, published: Memory, held: Memory, replayed: Memory) -> Memory:
        """A standby's earlier announcements yield to those of the replica that leads now."""
        return keep_announcements(published, held, replayed) if self.leading() else replayed

    def keeps_lost(self, memory: Memory) -> bool:
        """The leader deletes a memory that has expired, so a standby keeps only one that cannot have."""
        is_guarded = memory.lifecycle.seen_deployed and (memory.observed.has_records or memory.findings)
        keeps = bool(self.leading() or is_guarded or memory.delivery.announced or memory.delivery.outbox)
        if keeps:
            log(
                "warning",
                f"the stored document of {memory.release} was deleted or set back in the store, and is written again",
            )
        return keeps
