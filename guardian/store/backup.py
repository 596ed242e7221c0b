"""Encodes and decodes a backup. Every store uses the same encoding."""

import json

from guardian.model.fields import mapping, number, text
from guardian.model.repair import Backup
from guardian.store.document import damaged, require_format

FORMAT = 1


def describe_backup(backup: Backup) -> bytes:
    about = {"revision": backup.revision, "uid": backup.uid, "driver": backup.driver, "labels": backup.labels}
    return json.dumps({"format": FORMAT, **about}).encode()


def decode_backup(described: bytes, packed: bytes, where: str) -> Backup:
    try:
        about = json.loads(described)
    except (ValueError, TypeError, RecursionError):
        raise damaged(where) from None
    require_format(number(about, "format"), where, FORMAT)
    revision, driver = number(about, "revision"), text(about, "driver")
    if revision is None or driver not in ("secret", "configmap") or not isinstance(packed, bytes):
        raise damaged(where)
    labels = mapping(about, "labels")
    return Backup(revision, text(about, "uid"), "secret" if driver == "secret" else "configmap", labels, packed)
