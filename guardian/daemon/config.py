"""How the daemon was asked to run."""

from dataclasses import dataclass
from pathlib import Path

from guardian.detect.hints import Hints


@dataclass(frozen=True, slots=True)
class Config:
    namespaces: tuple[str, ...]
    rules: Path | None
    state: str
    hints: Hints
    listen: tuple[str, int]
    interval: float
    events: bool
