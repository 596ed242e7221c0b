"""One sender for each receiver of the current rules."""

import time
from collections.abc import Callable
from pkgutil import resolve_name

from guardian.daemon.loops import Loops
from guardian.daemon.sender import Sender
from guardian.model.ids import Cluster, ReleaseId
from guardian.model.memory import Memory
from guardian.model.notice import EVENTS
from guardian.notify.notifier import Notifier, NotifierContext
from guardian.rules.schema import Receiver, Rules
from guardian.store.cache import MemoryCache


class Senders:
    def __init__(
        self,
        cache: MemoryCache,
        events: Notifier,
        loops: Loops,
        *,
        cluster: Cluster,
        leading: Callable[[], bool],
        runbook_base: str = "",
    ) -> None:
        self._cache, self._loops, self._leading = cache, loops, leading
        self._context = NotifierContext(cluster, runbook_base)
        self._with_notices = {release for release, memory in cache.memories().items() if memory.delivery.outbox}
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

    def track(self, memory: Memory) -> None:
        """Keeps the list of releases with notices current, so that no sender has to go through all releases."""
        if memory.delivery.outbox:
            self._with_notices.add(memory.release)
        else:
            self._with_notices.discard(memory.release)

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
        sender = Sender(name, notifier, self._cache, with_notices=self._releases, leading=self._leading)
        sender.start(self._loops)
        return sender

    def _releases(self) -> set[ReleaseId]:
        return self._with_notices.copy()

    def _notifier(self, receiver: Receiver) -> Notifier:
        notifier: Notifier = resolve_name(receiver.kind.notifier)(receiver.endpoint, self._context)
        return notifier
