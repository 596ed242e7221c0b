"""The cluster store: one ConfigMap for each release, and one that describes the store."""

import base64
import gzip
import hashlib
import re
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from guardian.checks.registry import REMEMBERED
from guardian.core.fields import Json, mapping, moment, number, text
from guardian.core.ids import WORKLOADS, ReleaseId
from guardian.core.memory import Memory
from guardian.core.repair import Backup
from guardian.core.times import format_time
from guardian.core.trail import trimmed
from guardian.kube.api import CONFIG_MAPS, METADATA, SECRETS, Api
from guardian.kube.errors import ApiError, Conflict, Forbidden, NotFound
from guardian.kube.identity import ClusterId
from guardian.store.base import (
    FORMAT,
    Settings,
    Store,
    Stored,
    StoreError,
    StoreUnreachable,
    WriteConflict,
    WriteUnconfirmed,
    who_may_write,
)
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

ABOUT = "guardian-store"
LEASE = "guardian"  # the Lease of the daemon that uses the store
ROLE, NAMESPACE, RELEASE = (f"helm-guardian/{key}" for key in ("role", "namespace", "release"))
_PLAIN_UP_TO = 64 << 10  # small documents stay readable with kubectl
_MOST_INFLATED = 64 << 20
_WRITE_TIMEOUT = 5
_NO_CLEAR_ANSWER = (0, 502, 504)  # no answer at all, or a timeout on the way
_MOST_PACKED = 900 << 10  # a ConfigMap holds 1 MiB
_ASK_FOR_RIGHT = ". Ask an administrator of that namespace for this right, or to do it for you"


def object_name(role: str, release: ReleaseId) -> str:
    readable = re.sub(r"[^a-z0-9]", "-", f"{release.namespace}-{release.name}".lower())
    return f"guardian-{role}-{readable}-{hashlib.sha256(str(release).encode()).hexdigest()[:10]}"


def object_metadata(role: str, release: ReleaseId) -> Json:
    labels = {ROLE: role, NAMESPACE: release.namespace, RELEASE: release.name}
    return {"name": object_name(role, release), "labels": labels}


def release_of(obj: Json) -> ReleaseId:
    labels = mapping(obj, "metadata", "labels")
    return ReleaseId(text(labels, NAMESPACE), text(labels, RELEASE))


def find_about(api: Api, namespace: str) -> Json | None:
    return api.find(CONFIG_MAPS, namespace, ABOUT)


class ClusterStore(Store):
    persistent = True

    def __init__(
        self, api: Api, namespace: str, cluster: ClusterId, about: Json | None, *, foreign: bool = False
    ) -> None:
        """Without `about`, the store is created. With `foreign`, it may be a copy of another cluster's store."""
        super().__init__(cluster._replace(uid=cluster.uid or text(about, "data", "cluster")).short)
        self.api, self.namespace, self.name = api, namespace, f"cluster:{namespace}"
        self.writer, self._where = who_may_write(namespace), f"the ConfigMap {namespace}/{ABOUT}"
        self._about = {"format": str(FORMAT), "created": format_time(time.time()), "cluster": cluster.uid}
        if about is None:
            with self._as_store_errors("create"), suppress(Conflict):  # another replica came first
                api.send("POST", CONFIG_MAPS.path(namespace), self._about_object())
            about = find_about(api, namespace)
        self._about = mapping(about, "data")
        self._format = require_format(number(self._about, "format"), self._where)
        if cluster.uid and text(self._about, "cluster") not in ("", cluster.uid) and not foreign:
            raise StoreError(
                f"{self.name} is the store of another cluster. To keep its backups and trails, run 'guardian backup"
                f" export FILE --state {self.name}'. Then remove the ConfigMaps labelled {ROLE} there, start the"
                " daemon, and run 'guardian backup import FILE'"
            )
        self.since = moment(self._about, "created")
        self.settings = decode_settings(saved, self._where) if (saved := text(self._about, "settings")) else None

    def load(self, namespaces: Collection[str] = (), known: Mapping[ReleaseId, Stored] = {}) -> dict[ReleaseId, Stored]:
        labels = f"{ROLE}=memory" + (f",{NAMESPACE} in ({','.join(namespaces)})" if namespaces else "")
        found = []
        with self._as_store_errors("read"):
            for item in self.api.items(CONFIG_MAPS, self.namespace, labels=labels, whole=True):
                release = release_of(item)
                old = known.get(release)
                same = old and old.version == text(item, "metadata", "resourceVersion")
                found.append((release, old if same else self._stored(item)))
        for release in self.unreadable.copy().keys() - {release for release, stored in found if not stored}:
            self.unreadable.pop(release, None)
        return {stored.memory.release: stored for _, stored in found if stored}

    def read(self, release: ReleaseId) -> Stored | None:
        with self._as_store_errors("read"):
            item = self.api.find(CONFIG_MAPS, self.namespace, object_name("memory", release), timeout=_WRITE_TIMEOUT)
        stored = self._stored(item) if item else None
        if stored or not item:
            self.unreadable.pop(release, None)
        return stored

    def version(self, release: ReleaseId) -> str | None:
        name = object_name("memory", release)
        with self._as_store_errors("read"):
            found = self.api.find(CONFIG_MAPS, self.namespace, name, whole=False, timeout=_WRITE_TIMEOUT)
        return text(found, "metadata", "resourceVersion") if found else None

    def write(self, stored: Stored) -> str:
        release, version = stored.memory.release, stored.version
        if not release.valid:  # its name cannot be a label's value, so it is remembered only in the process
            return ""
        metadata = object_metadata("memory", release)
        body = {"metadata": metadata | {"resourceVersion": version}, **self._contents(stored)}
        saved = self._compare_and_swap("PUT" if version else "POST", metadata["name"] if version else "", body)
        return text(saved, "metadata", "resourceVersion")

    def delete(self, release: ReleaseId, version: str) -> None:
        if release.valid:
            self._compare_and_swap(
                "DELETE", object_name("memory", release), {"preconditions": {"resourceVersion": version}}
            )

    def save_backup(self, release: ReleaseId, backup: Backup) -> str:
        """Writes the backup as a Secret. It has neither a record's name nor its labels, so that Helm ignores it."""
        self._require_current_format()
        parts = {"about.json": describe_backup(backup), "record.gz": backup.packed}
        data = {key: base64.b64encode(part).decode() for key, part in parts.items()}
        secret = {"metadata": object_metadata("backup", release), "type": "helm-guardian/backup", "data": data}
        with self._as_store_errors("write a backup to", writes=True):
            try:
                path = SECRETS.path(self.namespace, object_name("backup", release))
                saved = self.api.send("PUT", path, secret, accept=METADATA)
            except NotFound:
                saved = self.api.send("POST", SECRETS.path(self.namespace), secret, accept=METADATA)
        return text(saved, "metadata", "resourceVersion")

    def backup_versions(self) -> dict[ReleaseId, str]:
        with self._as_store_errors("list the backups of"):
            return {
                release: text(item, "metadata", "resourceVersion")
                for item in self.api.items(SECRETS, self.namespace, labels=f"{ROLE}=backup")
                if text(item, "metadata", "name") == object_name("backup", release := release_of(item))
            }

    def read_backup(self, release: ReleaseId) -> Backup | None:
        name = object_name("backup", release)
        with self._as_store_errors("read a backup from"):
            found = self.api.find(SECRETS, self.namespace, name)
        if not found:
            return None
        about, packed = (base64.b64decode(text(found, "data", key)) for key in ("about.json", "record.gz"))
        return decode_backup(about, packed, f"the Secret {self.namespace}/{name}")

    def drop_backup(self, release: ReleaseId) -> None:
        self._require_current_format()
        with self._as_store_errors("drop a backup from"), suppress(NotFound):
            self.api.send("DELETE", SECRETS.path(self.namespace, object_name("backup", release)))

    def read_settings(self) -> Settings | None:
        with self._as_store_errors("read"):
            saved = text(find_about(self.api, self.namespace), "data", "settings")
        return decode_settings(saved, self._where) if saved else self.settings

    def save_settings(self, settings: Settings) -> None:
        """Saves the daemon's settings, and creates the store's own ConfigMap again if someone has deleted it."""
        saved = encode_settings(settings)
        with self._as_store_errors("write to", writes=True):
            about = find_about(self.api, self.namespace)
            wanted = {"settings": saved, "format": str(FORMAT)}
            if not wanted.items() <= mapping(about, "data").items():
                require_format(number(about, "data", "format") or FORMAT, self._where)
                self._about |= mapping(about, "data") | wanted
                path = CONFIG_MAPS.path(self.namespace, ABOUT if about else "")
                self.api.send("PUT" if about else "POST", path, self._about_object())
        self.settings, self._format = settings, FORMAT

    def _contents(self, stored: Stored) -> Json:
        """Returns the ConfigMap's data. A memory that is too large is cut down until it fits."""
        for memory in ever_smaller(stored.memory):
            document = encode(memory, stored.stamp)
            if len(document) <= _PLAIN_UP_TO:
                return {"data": {"memory.json": document.decode()}}
            if len(document) <= _MOST_INFLATED and len(packed := gzip.compress(document, 6)) <= _MOST_PACKED:
                return {"binaryData": {"memory.json.gz": base64.b64encode(packed).decode()}}
        raise StoreError(f"the stored document of {stored.memory.release} is too large for a ConfigMap")

    def _about_object(self) -> Json:
        return {"metadata": {"name": ABOUT, "labels": {ROLE: "store"}}, "data": self._about}

    def _require_current_format(self) -> None:
        """An older daemon cannot read what this version writes, so its store is only read until a newer one leads."""
        if self._format < FORMAT:
            with self._as_store_errors("read"):
                self._format = number(find_about(self.api, self.namespace), "data", "format") or self._format
        if self._format < FORMAT:
            raise StoreError(
                f"{self.name} has format {self._format}, which this guardian only reads; upgrade the daemon first"
            )

    def _compare_and_swap(self, method: str, name: str, body: Json) -> Json:
        self._require_current_format()
        with self._as_store_errors("write to", writes=True):
            try:
                return self.api.send(
                    method, CONFIG_MAPS.path(self.namespace, name), body, accept=METADATA, timeout=_WRITE_TIMEOUT
                )
            except (Conflict, NotFound) as error:
                if name or isinstance(error, Conflict):  # for a POST it is the namespace that is not found
                    raise WriteConflict from None
                raise

    def _stored(self, item: Json) -> Stored | None:
        release, name = release_of(item), text(item, "metadata", "name")
        if name != object_name("memory", release):
            return None  # a copy that someone made
        where = f"the ConfigMap {self.namespace}/{name}"
        try:
            document = decode(_document(item), where)
            if document.memory.release != release:
                raise damaged(where)
        except StoreError as error:  # One damaged document must not hide all the other releases.
            self.unreadable[release] = str(error)
            return None
        return Stored(document.memory, text(item, "metadata", "resourceVersion"), document.stamp)

    @contextmanager
    def _as_store_errors(self, verb: str, *, writes: bool = False) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            unconfirmed = writes and error.status in _NO_CLEAR_ANSWER
            kind = WriteUnconfirmed if unconfirmed else StoreUnreachable
            advice = _ASK_FOR_RIGHT if isinstance(error, Forbidden) else ""
            raise kind(f"cannot {verb} the store in {self.name}: {error}{advice}") from None


def _document(item: Json) -> bytes:
    if packed := text(item, "binaryData", "memory.json.gz"):
        with suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(base64.b64decode(packed), _MOST_INFLATED)
    return text(item, "data", "memory.json").encode()


def ever_smaller(memory: Memory) -> Iterator[Memory]:
    """Yields the memory, and then smaller versions of it. Each has every list cut to half the length before."""
    yield memory
    lists = memory.observed.objects, memory.findings, memory.delivery.announced, memory.delivery.outbox, memory.trail
    length = max(*map(len, (*lists, memory.observed.namespaces)), *(each.longest_list(memory) for each in REMEMBERED))
    while length > 1:
        length //= 2
        memory = _cut_to(memory, length)
        yield memory
    observed = replace(memory.observed, labels={}, namespace_labels=None, namespaces={})
    yield replace(memory, observed=observed)


def _cut_to(memory: Memory, length: int) -> Memory:
    """Keeps the workloads, the worst findings and the newest entries."""
    observed, delivery = memory.observed, memory.delivery
    objects = sorted(observed.objects, key=lambda obj: obj.id.type not in WORKLOADS)[:length]
    worst = sorted(memory.findings, key=lambda finding: (finding.object is not None, finding.urgency))[:length]
    kept = {finding.key for finding in worst}
    for state in REMEMBERED:
        memory = state.cut_to(memory, length)
    intent = memory.repairs.intent
    if intent and intent.request.only:
        intent = replace(intent, request=replace(intent.request, only=intent.request.only[:length]))
    trail, dropped = trimmed(memory.trail, memory.dropped_entries, length)
    own_first = sorted(observed.namespaces.items(), key=lambda item: item[0] != memory.release.namespace)
    observed = replace(observed, namespaces=dict(own_first[:length]))
    if len(objects) < len(observed.objects):  # The next deploy would seem to add the objects that are cut.
        observed = replace(observed, deployed_chart=None)
    return replace(
        memory,
        observed=replace(observed, objects=tuple(objects), pre_delete=observed.pre_delete[:length]),
        findings=tuple(finding for finding in memory.findings if finding.key in kept),
        trail=trail,
        dropped_entries=dropped,
        admissions=replace(memory.admissions, attempts=memory.admissions.attempts[-length:]),
        repairs=replace(memory.repairs, intent=intent),
        delivery=delivery.cut_to(length, kept),
    )
