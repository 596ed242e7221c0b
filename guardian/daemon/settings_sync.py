"""Keeps the leader's settings in the store, for the commands and for the next leader."""

import threading
from collections.abc import Callable
from contextlib import suppress

from guardian.core.errors import GuardianError
from guardian.core.ids import Cluster
from guardian.daemon.own_alerts import OwnAlerts
from guardian.rules.load import saved_rules
from guardian.rules.schema import Rules
from guardian.store.base import Settings, Store


class SettingsSync:
    def __init__(
        self,
        store: Store,
        own_alerts: OwnAlerts,
        *,
        rules: Callable[[], Rules],
        namespaces: tuple[str, ...],
        cluster: Cluster,
        webhook: bool,
    ) -> None:
        self._store, self._own_alerts, self._rules = store, own_alerts, rules
        self._namespaces, self._cluster, self._webhook = namespaces, cluster, webhook
        self._saved: tuple[Rules, str] | None = None
        self._lock = threading.Lock()

    def take_over(self) -> None:
        """Reads what the last leader saved, so that a change of the rules in between is noticed."""
        settings, previous = self._store.read_settings() or Settings(), None
        with suppress(GuardianError):  # There are none, or a newer version wrote them.
            previous = saved_rules(settings.rules, self._store.name)
        with self._lock, suppress(GuardianError):
            self._saved = None
            self._own_alerts.take_over(settings.own_alerts, previous, self._store.name)

    def lost(self) -> None:
        """Someone has deleted the settings from the store."""
        self._saved = None

    def sync(self) -> None:
        """Brings the guardian's own alerts up to date, and saves the settings if they have changed."""
        with self._lock:
            rules = self._rules()
            self._own_alerts.sync(rules)
            wanted = rules, self._own_alerts.saved_form()
            if wanted != self._saved:
                written = rules.model_dump(mode="json", by_alias=True, exclude={"receivers"})
                settings = Settings(
                    written, self._namespaces, *self._cluster, wanted[1], self._store.retention, self._webhook
                )
                self._store.save_settings(settings)
                self._saved = wanted
