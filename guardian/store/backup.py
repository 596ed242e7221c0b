"""Encodes and decodes a backup. Every store uses the same encoding."""

import json
from dataclasses import replace

from guardian.model.dependencies import COPIED_KINDS
from guardian.model.fields import Json, mapping, mappings, number, text
from guardian.model.ids import ObjectId
from guardian.model.repair import Backup, DependencyCopy
from guardian.store.document import damaged, require_format

FORMAT = 1
_LARGEST = 1 << 20  # A Secret holds this much. A file store keeps to the same limit.


def describe_backup(backup: Backup) -> bytes:
    about = {"revision": backup.revision, "uid": backup.uid, "driver": backup.driver, "labels": backup.labels}
    # A guardian that does not know this key ignores it, and can still restore the record.
    copies = {"dependencies": [copy.stored for copy in backup.dependencies]} if backup.dependencies else {}
    return json.dumps({"format": FORMAT, **about, **copies}).encode()


def room_for_dependencies(backup: Backup) -> int:
    """Returns how many bytes of dependencies fit beside the record."""
    about = describe_backup(replace(backup, dependencies=()))
    return _LARGEST - len(backup.packed) - len(about) - len(', "dependencies": []')


def decode_backup(described: bytes, packed: bytes, where: str) -> Backup:
    try:
        about = json.loads(described)
    except (ValueError, TypeError, RecursionError):
        raise damaged(where) from None
    require_format(number(about, "format"), where, FORMAT)
    revision, driver = number(about, "revision"), text(about, "driver")
    if revision is None or driver not in ("secret", "configmap") or not isinstance(packed, bytes):
        raise damaged(where)
    labels, copies = mapping(about, "labels"), tuple(_copy(each, where) for each in mappings(about, "dependencies"))
    return Backup(revision, text(about, "uid"), "secret" if driver == "secret" else "configmap", labels, packed, copies)


def _copy(stored: Json, where: str) -> DependencyCopy:
    body = mapping(stored, "object")
    obj = ObjectId("", text(body, "kind"), text(body, "metadata", "namespace"), text(body, "metadata", "name"))
    if obj.type not in COPIED_KINDS or text(body, "apiVersion") != "v1" or not (obj.namespace and obj.name):
        raise damaged(where)
    return DependencyCopy(obj, text(stored, "version"), body)
