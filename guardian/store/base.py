"""What every store of memory offers. On its own, this is the store that remembers nothing."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from guardian.model.errors import GuardianError
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory


class StoreError(GuardianError):
    pass


class Stale(Exception):
    """Someone else wrote first."""


class Stored(NamedTuple):
    memory: Memory
    version: str | None  # None if the store does not hold it


class Store:
    name = "none"
    since: float | None = None  # when it began to remember, unless that is now

    def load(self) -> dict[ReleaseId, Stored]:
        return {}

    def read(self, release: ReleaseId) -> Stored | None:
        return None

    def write(self, memory: Memory, version: str | None) -> str | None:
        """Replaces that version, and returns the new one. Raises Stale if it is no longer the one there."""
        return None

    def delete(self, release: ReleaseId, version: str) -> None:
        """Raises Stale as `write` does."""

    def batch(self) -> AbstractContextManager[object]:
        """Lets the store save many writes at once."""
        return nullcontext()

    def close(self) -> None:
        pass
