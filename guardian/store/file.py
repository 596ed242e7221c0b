"""The file store, which keeps memory in SQLite."""

import errno
import os
import sqlite3
import threading
import time
import uuid
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guardian.core.ids import ReleaseId
from guardian.core.repair import Backup
from guardian.kube.identity import ClusterId
from guardian.store.base import FORMAT, DiskFull, Settings, Store, Stored, StoreError, WriteConflict
from guardian.store.document import (
    damaged,
    decode,
    decode_backup,
    decode_settings,
    describe_backup,
    encode,
    encode_settings,
    require_format,
)

_APPLICATION = int.from_bytes(b"hgrd")
_LOCK_WAIT = 20
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")  # the second is how a quota shows
_TABLES = (
    "CREATE TABLE about (key TEXT PRIMARY KEY, value NOT NULL)",
    "CREATE TABLE releases (namespace TEXT, name TEXT, version TEXT NOT NULL, document BLOB NOT NULL,"
    " PRIMARY KEY (namespace, name))",
    "CREATE TABLE backups (namespace TEXT, name TEXT, about BLOB NOT NULL, packed BLOB NOT NULL,"
    " PRIMARY KEY (namespace, name))",
)


def _backup_version(about: bytes, size: int) -> str:
    return f"{zlib.crc32(about):x}-{size}"


class FileStore(Store):
    persistent = True

    def __init__(self, path: Path, cluster: ClusterId | None) -> None:
        """Without a cluster, the file is only for reading, whichever cluster it remembers."""
        super().__init__()
        self.name, self._where = str(path), f"the state file {path}"
        self._path, self._data_version = path, 0
        self._lock = threading.RLock()  # all threads share one connection
        with self._as_store_errors():
            if cluster and not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            if not path.is_file():
                raise StoreError(f"{self._where} {'is not a file' if path.exists() else 'does not exist'}")
            self._db = sqlite3.connect(path, timeout=_LOCK_WAIT, isolation_level=None, check_same_thread=False)
        try:
            self._open(cluster, empty=path.stat().st_size == 0)
        except StoreError:
            self.close()
            raise

    def _open(self, cluster: ClusterId | None, *, empty: bool) -> None:
        created = False
        if cluster and empty:
            with self.batch():
                if created := not self._query("SELECT 1 FROM sqlite_master"):  # another check may have come first
                    self._create(cluster)
        if self._query("PRAGMA application_id") != [(_APPLICATION,)]:
            raise damaged(self._where)
        written_in = require_format(self._query("PRAGMA user_version")[0][0], self._where)
        about = dict(self._query("SELECT key, value FROM about"))
        if self._query("PRAGMA quick_check(1)") != [("ok",)] or not isinstance(about.get("created"), float):
            raise damaged(self._where)
        remembered = ClusterId(about.get("uid", ""), about.get("fingerprint", ""))
        self._cluster_id = remembered.short
        if cluster and not cluster.same_as(remembered):
            raise StoreError(
                f"{self._where} is the store of another cluster, so give this one a file of its own. To bring its"
                " backups and trails along, use 'guardian backup export' and 'guardian backup import'"
            )
        self._query("PRAGMA secure_delete = ON")  # or a dropped backup's bytes would stay in the file
        self.since = None if created else about["created"]
        self.settings = decode_settings(about["settings"], self._where) if "settings" in about else None
        if cluster and written_in < FORMAT:
            self._migrate()

    def _migrate(self) -> None:
        """Rewrites the whole file in the current format, or leaves it as it is."""
        with self.batch():
            for row, data in self._query("SELECT rowid, document FROM releases"):
                old = decode(data, self._where)
                self._query("UPDATE releases SET document = ? WHERE rowid = ?", encode(old.memory, old.stamp), row)
            self._query(f"PRAGMA user_version = {FORMAT}")

    def _create(self, cluster: ClusterId) -> None:
        for statement in (*_TABLES, f"PRAGMA application_id = {_APPLICATION}", f"PRAGMA user_version = {FORMAT}"):
            self._query(statement)
        for pair in {"created": time.time(), **cluster._asdict()}.items():
            self._query("INSERT INTO about VALUES (?, ?)", *pair)

    def load(self, namespaces: Collection[str] = (), known: Mapping[ReleaseId, Stored] = {}) -> dict[ReleaseId, Stored]:
        found = {}
        for namespace, name, version, document in self._query(
            "SELECT namespace, name, version, document FROM releases"
        ):
            old = known.get(ReleaseId(namespace, name))
            stored = old if old and old.version == version else self._stored(version, document)
            found[stored.memory.release] = stored
        return found

    def read(self, release: ReleaseId) -> Stored | None:
        rows = self._query("SELECT version, document FROM releases WHERE namespace = ? AND name = ?", *release)
        return self._stored(*rows[0]) if rows else None

    def version(self, release: ReleaseId) -> str | None:
        rows = self._query("SELECT version FROM releases WHERE namespace = ? AND name = ?", *release)
        return rows[0][0] if rows else None

    def write(self, stored: Stored) -> str:
        release, new = stored.memory.release, uuid.uuid4().hex
        document = encode(stored.memory, stored.stamp)
        if stored.version is None:
            self._compare_and_swap("INSERT OR IGNORE INTO releases VALUES (?, ?, ?, ?)", *release, new, document)
        else:
            statement = "UPDATE releases SET version = ?, document = ? WHERE namespace = ? AND name = ? AND version = ?"
            self._compare_and_swap(statement, new, document, *release, stored.version)
        return new

    def delete(self, release: ReleaseId, version: str) -> None:
        self._compare_and_swap(
            "DELETE FROM releases WHERE namespace = ? AND name = ? AND version = ?", *release, version
        )

    def save_backup(self, release: ReleaseId, backup: Backup) -> str:
        with self._as_store_errors():
            self._path.chmod(0o600)  # it holds passwords from now on, whoever made the file
        about = describe_backup(backup)
        self._query("INSERT OR REPLACE INTO backups VALUES (?, ?, ?, ?)", *release, about, backup.packed)
        return _backup_version(about, len(backup.packed))

    def backup_versions(self) -> dict[ReleaseId, str]:
        rows = self._query("SELECT namespace, name, CAST(about AS BLOB), length(packed) FROM backups")
        return {ReleaseId(namespace, name): _backup_version(about, size) for namespace, name, about, size in rows}

    def read_backup(self, release: ReleaseId) -> Backup | None:
        rows = self._query("SELECT about, packed FROM backups WHERE namespace = ? AND name = ?", *release)
        return decode_backup(rows[0][0], rows[0][1], self._where) if rows else None

    def drop_backup(self, release: ReleaseId) -> None:
        self._query("DELETE FROM backups WHERE namespace = ? AND name = ?", *release)

    def save_settings(self, settings: Settings) -> None:
        if settings != self.settings:
            self._query("INSERT OR REPLACE INTO about VALUES ('settings', ?)", encode_settings(settings))
        self.settings = settings

    def changed_by_others(self) -> bool:
        """Whether another process has written to the file since this was last asked."""
        before, self._data_version = self._data_version, int(self._query("PRAGMA data_version")[0][0])
        return before != self._data_version

    @contextmanager
    def batch(self) -> Iterator[None]:
        with self._as_store_errors():
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _stored(self, version: str, data: bytes) -> Stored:
        document = decode(data, self._where)
        return Stored(document.memory, version, document.stamp)

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._as_store_errors():
            return self._db.execute(statement, values).fetchall()

    def _compare_and_swap(self, statement: str, *values: object) -> None:
        with self._as_store_errors():
            if not self._db.execute(statement, values).rowcount:
                raise WriteConflict

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else StoreError
            raise kind(f"cannot use {self._where}: {error.strerror}; choose another with --state") from None
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name in ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR", ""):
                raise damaged(self._where) from None
            raise (DiskFull if name in _NO_ROOM else StoreError)(f"cannot use {self._where}: {error}") from None
