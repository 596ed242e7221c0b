"""What every store of memory offers. On its own, this is the store that remembers nothing."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.guard import Pulse
from guardian.core.ids import Cluster, ReleaseId
from guardian.core.lifecycle import EXPIRES_AFTER
from guardian.core.memory import Memory
from guardian.core.repair import Backup

FORMAT = 3


class StoreError(GuardianError):
    pass


class StoreUnreachable(StoreError):
    """A request to the store failed, which says nothing about what the store holds."""


class WriteUnconfirmed(StoreUnreachable):
    """A write got no clear answer, so it may have landed."""


class Damaged(StoreError):
    """What the store holds cannot be decoded."""


class DiskFull(StoreError):
    """The state file cannot grow."""


class WriteConflict(Exception):
    """Someone else wrote first."""


@dataclass(frozen=True, slots=True)
class Stamp:
    """What a document says about its own writes. Part of the stored format."""

    serial: int = 0  # counts the writes
    time: float = 0
    # For each of the last processes that wrote, the number of its last change that the document holds. A process
    # that never got the answer to a write learns from this whether the write landed.
    writers: dict[str, int] = field(default_factory=dict)


class Stored(NamedTuple):
    memory: Memory
    version: str | None = None  # None if the store does not hold the memory
    stamp: Stamp = Stamp()


@dataclass(frozen=True, slots=True)
class Settings:
    """What a daemon leaves in its store, so that a command judges as the daemon does. Part of the stored format."""

    rules: Json = field(default_factory=dict)  # without the receivers
    namespaces: tuple[str, ...] = ()
    cluster_name: str = ""
    cluster_id: str = ""  # saved, because a user with other rights or another address would work out another
    own_alerts: str = ""  # the open alerts about the guardian itself, from `encode_own_alerts`
    retention: float = EXPIRES_AFTER  # how long a release that is gone is remembered
    pulse: Pulse | None = None  # only in a state file, since a cluster store has a Lease


def who_may_write(namespace: str) -> str:
    """Returns who can change the cluster store in this namespace, as a sentence's subject."""
    right = f"list, create and update ConfigMaps in the namespace {namespace}"
    return f"someone who may {right} (the guardian's administrator)"


class Store:
    name = "none"
    writer = "someone who may write the daemon's state file"
    persistent = False
    since: float | None = None  # when the store began to remember, unless that is now
    settings: Settings | None = None  # None if no daemon uses the store
    doubt = ""  # why `--state auto` picked this store, although a daemon may use another
    remark = ""  # what else the user should know of how `--state auto` picked it
    own_retention: float | None = None  # A daemon goes by its own option, even before it has saved its settings.

    def __init__(self, cluster_id: str = "") -> None:
        self._cluster_id = cluster_id
        self.unreadable: dict[ReleaseId, str] = {}  # documents that are left as they are, and why

    @property
    def is_stand_in(self) -> bool:
        return bool(self.doubt)

    @property
    def retention(self) -> float:
        """How many seconds a release that is gone is remembered for."""
        return self.own_retention or (self.settings.retention if self.settings else EXPIRES_AFTER)

    def cluster(self, name: str = "") -> Cluster:
        """Returns the cluster that this store remembers. Without a `name`, it has the one that a daemon saved."""
        saved = self.settings or Settings()
        return Cluster(name or saved.cluster_name, saved.cluster_id or self._cluster_id)

    def load(self, namespaces: Collection[str] = (), known: Mapping[ReleaseId, Stored] = {}) -> dict[ReleaseId, Stored]:
        """Returns at least the releases of these namespaces; with none, all.

        A document whose version is the one in `known` is not decoded again.
        """
        return {}

    def read(self, release: ReleaseId) -> Stored | None:
        return None

    def version(self, release: ReleaseId) -> str | None:
        """Returns the version that `read` would find. A store may tell that without reading the document."""
        stored = self.read(release)
        return stored.version if stored else None

    def write(self, stored: Stored) -> str:
        """Replaces the version that `stored` names, and returns the new one. Raises WriteConflict if it is gone."""
        return ""

    def delete(self, release: ReleaseId, version: str) -> None:
        """Raises WriteConflict as `write` does."""

    def save_backup(self, release: ReleaseId, backup: Backup) -> str:
        """Returns the version that the copy has in the store."""
        return ""

    def backup_versions(self) -> dict[ReleaseId, str]:
        """Returns the version of each backup that the store holds."""
        return {}

    def read_backup(self, release: ReleaseId) -> Backup | None:
        return None

    def drop_backup(self, release: ReleaseId) -> None:
        pass

    def read_settings(self) -> Settings | None:
        """Reads the settings again, since another replica may have saved its own."""
        return self.settings

    def save_settings(self, settings: Settings) -> None:
        """Only a daemon that leads calls this, so it also moves a cluster store to the current format."""
        self.settings = settings

    def batch(self) -> AbstractContextManager[object]:
        """Lets the store save many writes at once."""
        return nullcontext()

    def close(self) -> None:
        pass
