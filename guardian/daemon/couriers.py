"""One courier for each receiver of the current rules."""

from collections.abc import Callable
from importlib.util import find_spec

from guardian.daemon.config import Config
from guardian.daemon.courier import Courier
from guardian.engine.announce import event_subjects
from guardian.kube.api import Api
from guardian.model.errors import GuardianError
from guardian.model.memory import Memory
from guardian.model.notice import EVENTS
from guardian.notify.alertmanager import Alertmanager
from guardian.notify.chat import Chat
from guardian.notify.events import Events
from guardian.notify.receiver import Receiver
from guardian.notify.webhook import Webhook
from guardian.rules import schema
from guardian.store.ledger import Ledger


def require_senders(rules: schema.Rules) -> None:
    for receiver in rules.receivers:
        if receiver.apprise and not find_spec("apprise"):
            raise GuardianError(
                f"the receiver {receiver.name} needs Apprise; install the guardian with its 'apprise' extra"
            )


class Couriers:
    def __init__(self, api: Api, config: Config, ledger: Ledger, leading: Callable[[], bool]) -> None:
        self._ledger, self._leading, self._cluster = ledger, leading, config.hints.context
        self._settings: dict[str, schema.Receiver] = {}
        events = Events(api, lambda release: event_subjects(ledger.store, ledger.get(release)) if config.events else ())
        self.by_name = {EVENTS: Courier(EVENTS, events, ledger, leading)}

    def configure(self, rules: schema.Rules) -> None:
        wanted, couriers = {receiver.name: receiver for receiver in rules.receivers}, dict(self.by_name)
        for name in self._settings.keys() - wanted.keys():
            couriers.pop(name).stop()
        for name, settings in wanted.items():
            if name not in couriers:
                couriers[name] = Courier(name, self._receiver(settings), self._ledger, self._leading)
            elif settings != self._settings[name]:
                couriers[name].replace_receiver(self._receiver(settings))
        self.by_name, self._settings = couriers, wanted

    def wake(self, before: Memory, after: Memory) -> None:
        if after.outbox and (not before.outbox or after.outbox[-1].time > before.outbox[-1].time):
            for courier in self.by_name.values():
                courier.wake()

    def _receiver(self, settings: schema.Receiver) -> Receiver:
        if settings.alertmanager:
            return Alertmanager(settings.alertmanager)
        if settings.apprise:
            return Chat(settings.apprise, self._cluster)
        assert settings.webhook
        return Webhook(settings.webhook)
