"""Reads and writes whole Helm records, and reads whole objects. Both hold values."""

import json
import time

from guardian.core.fields import Json, mapping, text
from guardian.core.ids import ObjectId, ReleaseId, group_of
from guardian.core.record import REPAIR_NOTE, Driver, Record, RepairNote, record_name, version_of
from guardian.core.repair import Backup
from guardian.core.times import format_time
from guardian.helm.codec import BadRecord, inflate, pack, unwrap, wrap
from guardian.helm.objects import as_helm_sends, manifest_objects
from guardian.kube.api import RECORDS, Api, Resource
from guardian.kube.discovery import Discovery
from guardian.repair.plan import TryAgain


def read_record(api: Api, record: Record) -> Json:
    """Returns the record's Secret or ConfigMap. Raises CannotRepair if it has changed since it was judged."""
    obj = api.find(RECORDS[record.driver], record.release.namespace, record.name)
    if obj is None or version_of(obj) != record.version:
        raise TryAgain("the record changed after the guardian checked the release")
    return obj


def record_uids(api: Api, release: ReleaseId, driver: Driver) -> set[str]:
    found = api.items(RECORDS[driver], release.namespace, labels=f"owner=helm,name={release.name}")
    return {text(obj, "metadata", "uid") for obj in found}


def copy_record(api: Api, record: Record) -> Backup:
    return as_backup(record, read_record(api, record))


def as_backup(record: Record, obj: Json) -> Backup:
    labels = mapping(obj, "metadata", "labels")
    return Backup(record.revision, record.uid, record.driver, labels, unwrap(obj, record.driver))


def open_record(api: Api, record: Record) -> Json:
    return inflate(copy_record(api, record).packed, strict=True)


def mark_record(api: Api, record: Record, status: str, description: str = "") -> Json:
    """Sets the record's status, unless the record has changed since it was judged.

    The label and the body change in one write, because Helm obeys the body.
    """
    obj = read_record(api, record)
    release = inflate(unwrap(obj, record.driver))
    _fill(obj, record.driver, release, status, description or text(release, "info", "description"))
    return api.send("PUT", RECORDS[record.driver].path(record.release.namespace, record.name), obj)


def leave_note(api: Api, record: Record, note: RepairNote) -> None:
    """Annotates the record, unless it has changed since it was read."""
    metadata = {"resourceVersion": record.resource_version, "annotations": {REPAIR_NOTE: json.dumps(note)}}
    path, query = RECORDS[record.driver].path(record.release.namespace, record.name), {"fieldManager": REPAIR_NOTE}
    api.send("PATCH", path, {"metadata": metadata}, query=query, content_type="application/merge-patch+json")


def create_record(api: Api, release: ReleaseId, backup: Backup, description: str) -> None:
    body = inflate(backup.packed)
    if text(body, "name") != release.name:
        raise BadRecord("it is of another release")
    obj: Json = {"metadata": {"name": record_name(release, backup.revision), "labels": backup.labels}}
    _fill(obj, backup.driver, body, "deployed", description)
    _create(api, release, backup.driver, obj)


def append_record(
    api: Api, like: Record, revision: int, body: Json, status: str, description: str, note: RepairNote | None = None
) -> Json:
    """Creates the next revision, with another's labels. This fails if Helm has created that revision meanwhile."""
    release = like.release
    labels = {**(like.labels or {}), "owner": "helm", "name": release.name, "version": str(revision)}
    obj: Json = {"metadata": {"name": record_name(release, revision), "labels": labels}}
    if note:
        obj["metadata"]["annotations"] = {REPAIR_NOTE: json.dumps(note)}
    info = mapping(body, "info") | {"last_deployed": format_time(time.time())}
    _fill(obj, like.driver, body | {"version": revision, "info": info}, status, description)
    return _create(api, release, like.driver, obj)


def _create(api: Api, release: ReleaseId, driver: Driver, obj: Json) -> Json:
    obj |= {"type": "helm.sh/release.v1"} if driver == "secret" else {}
    return api.send("POST", RECORDS[driver].path(release.namespace), obj, query={"fieldManager": "helm"})


def _fill(obj: Json, driver: Driver, release: Json, status: str, description: str) -> None:
    info = {key: value for key, value in mapping(release, "info").items() if key != "deleted"}
    release = release | {"info": info | {"status": status, "description": description}}
    obj["metadata"]["labels"] = obj["metadata"]["labels"] | {"status": status, "modifiedAt": str(int(time.time()))}
    obj["data"] = mapping(obj, "data") | {"release": wrap(pack(release), driver)}


class WholeObjects:
    """The objects of one revision as Helm sends them, and a way to read each from the cluster."""

    def __init__(self, api: Api, discovery: Discovery, release: ReleaseId, record: Json) -> None:
        self._api = api
        self.wanted: dict[ObjectId, Json] = {}
        self.resources: dict[ObjectId, Resource] = {}
        target = text(record, "namespace") or release.namespace
        for declared, body in manifest_objects(text(record, "manifest")):
            obj = ObjectId(group_of(declared.api_version), declared.kind, declared.namespace or target, declared.name)
            resource = discovery.resource(obj.type, declared.api_version)
            if resource and obj.name and discovery.serves(declared.api_version, declared.kind):
                obj = obj if resource.namespaced else obj._replace(namespace="")
                self.wanted[obj] = as_helm_sends(body, obj.namespace, release.name, target)
                # An object is read in its manifest's version, since fields differ between versions.
                self.resources[obj] = resource._replace(api_version=declared.api_version)

    def live(self, obj: ObjectId) -> Json | None:
        """Returns the object, or None if it is absent or terminating."""
        live = self._api.find(self.resources[obj], obj.namespace, obj.name)
        return None if text(live, "metadata", "deletionTimestamp") else live
