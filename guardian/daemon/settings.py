"""What the daemon goes by: its command line and its rules, and the copy of them that it keeps in the store."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from guardian.alerts.own import OwnAlerts
from guardian.core.errors import GuardianError
from guardian.core.guard import Guard, Pulse
from guardian.core.hints import Hints
from guardian.core.ids import Cluster, ReleaseId
from guardian.core.notice import OwnState
from guardian.rules.decide import with_default_backup
from guardian.rules.lint import warnings
from guardian.rules.load import load_rules, saved_rules, valid_receivers
from guardian.rules.receivers import BadUrlFile, Receiver, check_url_files
from guardian.rules.schema import BackupEntry, Rules
from guardian.rules.sources import Source, read_sources
from guardian.runtime import log
from guardian.store.base import Settings, Store
from guardian.store.cluster import ClusterStore
from guardian.store.document import decode_own_alerts, encode_own_alerts
from guardian.store.pulse import FILE_PULSE_EVERY


@dataclass(frozen=True, slots=True)
class WebhookConfig:
    listen: tuple[str, int]
    cert: Path
    key: Path
    token_file: Path


@dataclass(frozen=True, slots=True)
class Config:
    namespaces: tuple[str, ...]
    rules: Path | None
    state: str
    hints: Hints
    listen: tuple[str, int]
    page: Literal["local", "all"]
    interval: float
    retention: float
    events: bool
    runbook_base: str
    keep_last_rules: bool
    default_backups: bool
    backup_budget: int
    own_release: ReleaseId | None
    webhook: WebhookConfig | None


class RulesFile:
    """The rules in force. They follow their file, unless its new text is refused."""

    def __init__(self, path: Path | None, *, has_webhook: bool, keep_last: bool) -> None:
        """With `keep_last`, a refused file is no error yet. Call `fall_back` before using the rules."""
        self._path, self._has_webhook = path, has_webhook
        self._default_backup: tuple[BackupEntry, ...] = ()
        self._loaded = self._seen = self._sources()
        self.refusal, self.reloads = "", 0  # why the file is refused, with one line for each mistake
        try:
            self.rules = self._load()
        except GuardianError as error:
            if not keep_last:
                raise
            self.refusal = str(error)

    def fall_back(self, store: Store) -> None:
        """If the file is refused, uses the rules that are saved in the store, and the file's valid receivers."""
        if not (self.refusal and self._path):
            return
        if store.settings is None:
            raise GuardianError(f"{self.refusal}\n{store.name} holds no earlier rules to use instead")
        receivers = tuple(filter(_can_send_to, valid_receivers(self._path)))
        self.rules = saved_rules(store.settings.rules, store.name).model_copy(update={"receivers": receivers})
        self._log_refusal(f"the rules are refused, so those saved in {store.name} are in force")

    def back_up_by_default(self) -> None:
        """From now on, rules that have no `backup` select every release."""
        self._default_backup = (BackupEntry.model_construct(),)
        self.rules = with_default_backup(self.rules, self._default_backup)

    def reload(self, *, at_once: bool = False) -> bool:
        """Reloads the rules if their files have changed, or if `at_once` is set. Returns whether rules were loaded."""
        sources = self._sources()
        # A file that is being saved is empty for a moment, and empty rules are valid. So the file must have the same
        # text in two reads.
        steady, self._seen = sources == self._seen, sources
        is_news = at_once or sources != self._loaded
        if not at_once and not (steady and (is_news or self._awaits_url_file)):
            return False
        self._loaded = sources
        try:
            rules = self._load()
        except GuardianError as error:
            self.refusal = str(error)
            if is_news:
                self._log_refusal("the new rules are refused, and the old ones stay in force")
            return False
        if rules != self.rules:  # Cached verdicts stay valid while the rules are the same object.
            self.rules = rules
        self.refusal = ""
        self.reloads += 1
        log("info", "the rules were reloaded")
        return True

    def _log_refusal(self, consequence: str) -> None:
        for line in (*self.refusal.splitlines(), consequence):
            log("error", line)

    def _load(self) -> Rules:
        self._awaits_url_file = False
        rules = load_rules(self._path)
        try:
            check_url_files(rules.receivers)
        except BadUrlFile:
            self._awaits_url_file = True  # It can be put right with no change to the rules.
            raise
        for receiver in rules.receivers:
            if not _can_send_to(receiver):
                extra = receiver.kind.extra
                raise GuardianError(
                    f"the receiver {receiver.name} needs {extra.title()}; install the guardian with its {extra!r} extra"
                )
        for warning in warnings(rules):
            log("warning", warning)
        if rules.protect and not self._has_webhook:
            log("warning", "the rules have 'protect', which protects nothing without the admission webhook")
        return with_default_backup(rules, self._default_backup) if self._default_backup else rules

    def _sources(self) -> list[Source] | None:
        """Returns the files' text.

        Their times are of no use, because a mounted ConfigMap changes by a swap of links.
        """
        with suppress(GuardianError):
            return read_sources(self._path) if self._path else []
        return None


def _can_send_to(receiver: Receiver) -> bool:
    return not receiver.kind.extra or find_spec(receiver.kind.extra) is not None


class SettingsSync:
    """Keeps the leader's settings in the store, for the commands and for the next leader."""

    def __init__(
        self, store: Store, config: Config, cluster: Cluster, rules_file: RulesFile, own_alerts: OwnAlerts
    ) -> None:
        self._store, self._config, self._rules_file, self._own_alerts = store, config, rules_file, own_alerts
        self._cluster = cluster
        self._saved: tuple[Rules, OwnState, Pulse | None] | None = None
        self.failing = False  # whether the last save failed
        self._lock = threading.Lock()

    def take_over(self) -> None:
        """Reads what the last leader saved, so that a change of the rules in between is noticed."""
        settings = self._store.read_settings() or Settings()
        previous, own = self._rules_file.rules, self._own_alerts.state
        with suppress(GuardianError):  # There are none, or a newer version wrote them.
            previous = saved_rules(settings.rules, self._store.name)
        with suppress(GuardianError):
            own = decode_own_alerts(settings.own_alerts, self._store.name)
        with self._lock:
            self._saved = None
            self._own_alerts.take_over(own, previous)

    def lost(self) -> None:
        """Someone has deleted the settings from the store."""
        self._saved = None

    def sync(self, guard: Guard, *, stopped: bool = False) -> None:
        """Brings the guardian's own alerts up to date, and saves the settings if they have changed."""
        with self._lock:
            rules = self._rules_file.rules
            self._own_alerts.sync(rules, guard.problems)
            current = rules, self._own_alerts.state, self._pulse(guard, stopped=stopped)
            if current != self._saved:
                self.failing = True
                self._store.save_settings(self._settings(*current))
                self._saved = current
            self.failing = False

    def _pulse(self, guard: Guard, *, stopped: bool) -> Pulse | None:
        if isinstance(self._store, ClusterStore):
            return None
        now = time.time()
        return Pulse(now if stopped else now - now % FILE_PULSE_EVERY, guard, stopped)

    def _settings(self, rules: Rules, own: OwnState, pulse: Pulse | None) -> Settings:
        return Settings(
            rules=rules.model_dump(mode="json", by_alias=True, exclude={"receivers"}),
            namespaces=self._config.namespaces,
            cluster_name=self._cluster.name,
            cluster_id=self._cluster.id,
            own_alerts=encode_own_alerts(own),
            retention=self._store.retention,
            pulse=pulse,
        )
