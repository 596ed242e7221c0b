"""One courier for each receiver of the current rules."""

from collections.abc import Callable
from importlib.util import find_spec
from pkgutil import resolve_name

from guardian.daemon.config import Config
from guardian.daemon.sender import Sender
from guardian.engine.announce import event_subjects
from guardian.kube.api import Api
from guardian.model.errors import GuardianError
from guardian.model.memory import Memory
from guardian.model.notice import EVENTS
from guardian.notify.events import EventNotifier
from guardian.notify.notifier import Notifier
from guardian.rules import schema
from guardian.store.cache import MemoryCache


def require_senders(rules: schema.Rules) -> None:
    for receiver in rules.receivers:
        if (extra := receiver.kind.extra) and not find_spec(extra):
            raise GuardianError(
                f"the receiver {receiver.name} needs {extra.title()}; install the guardian with its {extra!r} extra"
            )


class Senders:
    def __init__(self, api: Api, config: Config, cache: MemoryCache, leading: Callable[[], bool]) -> None:
        self._cache, self._leading, self._cluster = cache, leading, config.hints.context
        self._settings: dict[str, schema.Receiver] = {}
        events = EventNotifier(
            api, lambda release: event_subjects(cache.store, cache.get(release)) if config.events else ()
        )
        self.by_name = {EVENTS: Sender(EVENTS, events, cache, leading)}

    def configure(self, rules: schema.Rules) -> None:
        wanted, senders = {receiver.name: receiver for receiver in rules.receivers}, dict(self.by_name)
        for name in self._settings.keys() - wanted.keys():
            senders.pop(name).stop()
        for name, settings in wanted.items():
            if name not in senders:
                senders[name] = Sender(name, self._receiver(settings), self._cache, self._leading)
            elif settings != self._settings[name]:
                senders[name].replace_receiver(self._receiver(settings))
        self.by_name, self._settings = senders, wanted

    def wake(self, before: Memory, after: Memory) -> None:
        if after.outbox and (not before.outbox or after.outbox[-1].time > before.outbox[-1].time):
            for sender in self.by_name.values():
                sender.wake()

    def _receiver(self, settings: schema.Receiver) -> Notifier:
        notifier: Notifier = resolve_name(settings.kind.notifier)(settings.endpoint, self._cluster)
        return notifier
