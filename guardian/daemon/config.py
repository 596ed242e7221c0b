"""The daemon's configuration, from its command line."""

from dataclasses import dataclass
from pathlib import Path

from guardian.core.hints import Hints
from guardian.core.ids import ReleaseId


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
    interval: float
    retention: float
    events: bool
    runbook_base: str
    keep_last_rules: bool
    backup_budget: int
    own_release: ReleaseId | None
    webhook: WebhookConfig | None
