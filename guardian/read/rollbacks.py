"""Finds out where an unfinished rollback was going.

When a rollback fails, Helm writes the error over the only mention of its target. But the rollback's record is a copy
of the target's, so the two can be matched.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from guardian.core.fields import Json, dig, mappings, text
from guardian.core.ids import ReleaseId
from guardian.core.record import LEAVING, Body, Record, UnfinishedRollback, Version
from guardian.core.view import ReleaseView
from guardian.helm.codec import BadRecord, inflate, read_body, unwrap
from guardian.read.records import read_whole
from guardian.read.round import Round, Stage


class Opened(NamedTuple):
    body: Body
    content: object  # is equal for a record and its copy. It comes from values, so it is never kept.
    origin: object  # is equal for a failed record and the copy that map-apis makes of it, with other APIs


def find_unfinished(records: Sequence[Record], read: Callable[[Record], Opened]) -> UnfinishedRollback | None:
    """Returns the latest rollback since the last deploy. It opens as few records as it can."""
    seen: dict[str, Opened] = {}

    def opened(record: Record) -> Opened:
        return seen.get(record.uid) or seen.setdefault(record.uid, read(record))

    def was_deployed(record: Record) -> bool:
        # A rollback that fails marks the revision before it superseded, even if that one had failed too.
        if record.status != "superseded":
            return record.status == "deployed"
        body = opened(record).body
        # A killed rollback is described like one that has ended, but that one supersedes every revision before it.
        was_killed = body.rollback and any(each.status == "deployed" for each in records[: records.index(record)])
        return not (body.aborted or was_killed)

    def failed_deploys(content: object) -> list[Record]:
        """Returns the installs and upgrades with this content, unless it has ever been deployed."""
        same = [each for each in records if opened(each).content == content]
        return [] if any(map(was_deployed, same)) else [each for each in same if not opened(each).body.rollback]

    left = next(filter(was_deployed, reversed(records)), None)
    if left is None:
        return None
    older, later = records[: records.index(left)], records[records.index(left) + 1 :]
    for attempt in (record for record in reversed(later) if opened(record).body.rollback):
        body, content, origin = opened(attempt)
        if content == opened(left).content:
            return UnfinishedRollback(left, left)
        named_first = sorted(older, key=lambda record: (record.revision != body.rollback_to, -record.revision))
        copied = (record for record in named_first if opened(record).content == content and was_deployed(record))
        if target := next(copied, None):
            return UnfinishedRollback(target, left)
        # `helm rollback` without a number goes to the revision before the newest, even to a failed upgrade.
        originals = (opened(each).content for each in reversed(records) if opened(each).origin == origin)
        failed = next(filter(None, map(failed_deploys, (content, *originals))), None)
        if not failed:
            return UnfinishedRollback(attempt, left)  # The target is pruned or outdated, and this copy will do.
        if failed[-1] in older:
            return UnfinishedRollback(failed[-1], left)
    return None


class _Unread(Exception):
    """A record has changed, or could not be read."""


class RollbackStage(Stage):
    """It reads only for a failed or pending release that may have been rolled back, and once for each change."""

    def __init__(self) -> None:
        self._known: dict[ReleaseId, tuple[list[Version], UnfinishedRollback | None]] = {}

    def extend(self, batch: Round) -> None:
        for view in filter(_may_have_one, batch.known()):
            versions = [record.version for record in view.records]
            earlier, found = self._known.get(view.release, ([], None))
            try:
                if versions != earlier:
                    found = find_unfinished(view.records, partial(_open, batch))
            except _Unread:
                batch.views[view.release] = replace(view, known=False)
            else:
                self._known[view.release] = versions, found
                batch.views[view.release] = replace(view, rollback=found)

    def keep_only(self, releases: Iterable[ReleaseId]) -> None:
        self._known = {release: self._known[release] for release in releases if release in self._known}


def _may_have_one(view: ReleaseView) -> bool:
    if not (view.body and view.last_deployed) or view.status in (*LEAVING, "deployed", "superseded"):
        return False
    follows_a_deploy = view.last_deployed.status == "deployed" and view.last_deployed in view.records[-2:]
    return view.body.rollback or not follows_a_deploy


def _open(batch: Round, record: Record) -> Opened:
    found: list[Opened] = []

    def take(record: Record, item: Json) -> None:
        found.append(Opened(read_body(item, record.driver), *_content_and_origin(record, item)))

    has_failed = read_whole(batch.reader, [record], take, cached=False)
    if found:
        return found[0]
    if not has_failed:
        batch.changing.add(record.release)
    raise _Unread


def _content_and_origin(record: Record, item: Json) -> tuple[object, object]:
    with suppress(BadRecord, RecursionError):
        release = inflate(unwrap(item, record.driver))
        chart = [text(release, "chart", "metadata", key) for key in ("name", "version", "appVersion")]
        hooks = sorted(text(hook, "manifest") for hook in mappings(release, "hooks"))
        shared = json.dumps([chart, dig(release, "config") or {}], sort_keys=True)
        return _hash(shared, text(release, "manifest"), *hooks), _hash(shared, text(release, "info", "description"))
    return record.uid, record.uid  # A record that cannot be read is the copy of none.


def _hash(*parts: str) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()
