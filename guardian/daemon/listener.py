"""Passes on what happens in the memory cache to the parts of the daemon that must know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from guardian.alerts.announce import keep_announcements
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.daemon.loops import TrailLog, log
from guardian.daemon.senders import Senders
from guardian.daemon.store_sync import StoreSync
from guardian.daemon.triggers import SOON
from guardian.daemon.workqueue import WorkQueue
from guardian.store.cache import Listener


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
            log("warning", f"the memory of {memory.release} was deleted or set back in the store, and is written again")
        return keeps
