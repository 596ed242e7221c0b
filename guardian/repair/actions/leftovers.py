"""Finds the objects that failed revisions left in the cluster, and that the newest manifest does not list.

Helm rolls back from that manifest alone. It leaves what an earlier failed revision added or changed, and Helm 3 and
early Helm 4 stop halfway at an object that the newest revision dropped but did not get to delete.
"""

import json
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from guardian.core.fields import Json, text
from guardian.core.ids import ObjectId, annotated_release
from guardian.core.repair import Permit
from guardian.core.text import some
from guardian.helm.codec import BadRecord
from guardian.helm.document import BadManifest
from guardian.helm.effects import is_kept
from guardian.helm.manifest import declared_objects, split
from guardian.helm.objects import manifest_objects
from guardian.kube.api import Resource
from guardian.repair.plan import CannotRepair, RepairContext
from guardian.repair.records import open_record

_MERGE_KEYS = "mountPath", "containerPort", "port", "name"  # what tells apart the items of a built-in kind's lists


class Leftovers(NamedTuple):
    objects: list[ObjectId]
    release: Json  # the newest, with a manifest that lists them


class _Listed(NamedTuple):
    document: str
    resource: Resource


def find_leftovers(context: RepairContext, newest: Json, target: Json, since: int) -> Leftovers | None:
    """Returns the leftovers, or None if there are none. Only the revisions after `since` count."""
    view = context.view
    in_newest, wanted = _listed(context, text(newest, "manifest")), _listed(context, text(target, "manifest"))
    candidates = {obj: listed for obj, listed in wanted.items() if obj not in in_newest}
    for record in (record for record in view.records[:-1] if record.revision > since):
        with suppress(BadRecord, BadManifest):  # Helm needs none of these
            for obj, listed in _listed(context, text(open_record(context.api, record), "manifest")).items():
                if listed == wanted.get(obj):
                    continue
                later = candidates.get(obj) or in_newest.get(obj)
                if later in (None, wanted.get(obj)):
                    candidates[obj] = listed
                elif later and obj in wanted and (both := _with_fields_of(listed, later)):
                    candidates[obj] = both
    find = cache(context.find)
    chosen = {
        obj: listed
        for obj, listed in candidates.items()
        if (live := find(listed.resource, obj))
        and (obj in wanted or (annotated_release(live) == view.release and not is_kept(live)))
    }
    if not chosen:
        return None
    # A list brings its other items along, and of two documents for one object Helm reads the first.
    ordered = {obj: chosen[obj] for obj in chosen if obj in in_newest} | in_newest | chosen
    manifest = "".join(f"---\n{document}\n" for document in dict.fromkeys(item.document for item in ordered.values()))
    listing = _listed(context, manifest).items()
    live_objects = {
        obj: live for obj, listed in listing if obj not in in_newest and (live := find(listed.resource, obj))
    }
    _refuse_takeover(context, live_objects)
    return Leftovers([*(chosen | live_objects)], newest | {"manifest": manifest})


def require_still_owned(context: RepairContext, left: Json, target: Json) -> None:
    """Raises if an object that the release once let go of, and that the rollback takes back, has another owner."""
    before, wanted = (_listed(context, text(record, "manifest")) for record in (left, target))
    returning = {obj: context.find(listed.resource, obj) for obj, listed in wanted.items() if obj not in before}
    _refuse_takeover(context, {obj: live for obj, live in returning.items() if live})


def _refuse_takeover(context: RepairContext, live_objects: dict[ObjectId, Json]) -> None:
    view = context.view
    taken = [
        obj for obj, live in live_objects.items() if annotated_release(live) != view.release and obj not in view.hooks
    ]
    if taken and not context.request.force:
        raise CannotRepair(
            f"Helm would take over {some(taken)}, which this release no longer owns;"
            " to allow that, repair with --force",
            Permit.FORCE,
        )


def _with_fields_of(other: _Listed, listed: _Listed) -> _Listed | None:
    """Returns the document with the fields that only the other has, or None if there are none.

    Helm 3 removes only the fields of the document that it rolls back from.
    """
    bodies = [item.body for each in (other, listed) for item in manifest_objects(each.document)]
    if len(bodies) != 2 or (both := _union(*bodies)) == bodies[1]:
        return None
    return listed._replace(document=json.dumps(both))


def _union(first: object, second: object) -> object:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _union(first.get(key), second.get(key)) for key in first | second}
    if isinstance(first, list) and isinstance(second, list):
        for key in _MERGE_KEYS:
            if all(isinstance(item, dict) and key in item for item in (*first, *second)):
                old, new = ({str(item[key]): item for item in items} for items in (first, second))
                return [_union(old.get(name), new.get(name)) for name in new | old]
    return first if second is None else second


def _listed(context: RepairContext, manifest: str) -> dict[ObjectId, _Listed]:
    found: dict[ObjectId, _Listed] = {}
    for document in split(manifest):
        for declared in declared_objects(document):
            obj, resource = context.discovery.locate(declared, context.view.release.namespace)
            if resource and declared.name and context.discovery.serves(declared.api_version, declared.kind):
                found.setdefault(obj, _Listed(document.strip("\n"), resource))
    return found
