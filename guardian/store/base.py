"""What every store of memory offers. On its own, this is the store that remembers nothing."""

import threading
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from guardian.model.errors import GuardianError
from guardian.model.fields import Json
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.repair import Backup


class StoreError(GuardianError):
    pass


class StoreUnreachable(StoreError):
    """A request for it failed, which says nothing about what it holds."""


class WriteConflict(Exception):
    """Someone else wrote first."""


class Stored(NamedTuple):
    memory: Memory
    version: str | None  # None if the store does not hold it


@dataclass(frozen=True, slots=True)
class Settings:
    """What a daemon leaves in its store, so that a command judges as it does. Part of the stored format."""

    rules: Json = field(default_factory=dict)  # without the receivers
    namespaces: tuple[str, ...] = ()


class Store:
    name = "none"
    since: float | None = None  # when it began to remember, unless that is now
    settings: Settings | None = None  # None if no daemon uses it

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.unreadable: dict[ReleaseId, str] = {}  # documents that are left as they are, and why

    def load(self, namespaces: Collection[str] = ()) -> dict[ReleaseId, Stored]:
        """At least the releases of these namespaces; with none, all."""
        return {}

    def read(self, release: ReleaseId) -> Stored | None:
        return None

    def write(self, memory: Memory, version: str | None) -> str | None:
        """Replaces that version, and returns the new one. Raises Stale if it is no longer the one there."""
        return None

    def delete(self, release: ReleaseId, version: str) -> None:
        """Raises Stale as `write` does."""

    def save_backup(self, release: ReleaseId, backup: Backup) -> None:
        pass

    def read_backup(self, release: ReleaseId) -> Backup | None:
        return None

    def drop_backup(self, release: ReleaseId) -> None:
        pass

    def save_settings(self, settings: Settings) -> None:
        self.settings = settings

    def lock(self, release: ReleaseId) -> AbstractContextManager[object]:
        """Keeps this process's threads from changing one release at once."""
        return self._lock

    def batch(self) -> AbstractContextManager[object]:
        """Lets the store save many writes at once."""
        return nullcontext()

    def close(self) -> None:
        pass
