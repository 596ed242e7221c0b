"""Watches one kind."""

from collections.abc import Iterator
from typing import NamedTuple

from guardian.core.fields import Json, mapping, number, text
from guardian.kube.api import JSON, METADATA, Api, Resource
from guardian.kube.errors import ApiError, Expired
from guardian.kube.stream import parse_object

# Bookmarks are not a reliable heartbeat. So the server is asked to end each watch after this time, and a watch that
# stays open longer is treated as dead.
SECONDS = 45
_GRACE = 5


class WatchTarget(NamedTuple):
    resource: Resource
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    role: str = ""  # tells this watch from another on the same kind and namespace
    whole: bool = False  # events carry the whole object, and not only its metadata


def current_version(api: Api, target: WatchTarget) -> str:
    rest: Json = {}
    for _ in api.items(target.resource, target.namespace, fields=target.fields, rest=rest, limit=1):
        pass
    return text(rest, "metadata", "resourceVersion")


def watch(api: Api, target: WatchTarget, version: str) -> Iterator[tuple[str, Json]]:
    """Yields OPENED, then each event's type and object, until the server ends the watch."""
    query = {
        "watch": "1",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(SECONDS),
        "labelSelector": target.labels,
        "fieldSelector": target.fields,
    }
    path = target.resource.path(target.namespace)
    with api.open(
        "GET", path, query, {"Accept": JSON if target.whole else METADATA}, timeout=SECONDS + _GRACE
    ) as response:
        yield "OPENED", {}
        for line in response:
            event = parse_object(line)
            kind, obj = text(event, "type"), mapping(event, "object")
            if kind == "ERROR":
                code = number(obj, "code")
                raise (
                    Expired("the watch is too far behind (410)")
                    if code == 410
                    else ApiError(f"the watch failed ({code})")
                )
            yield kind, obj
