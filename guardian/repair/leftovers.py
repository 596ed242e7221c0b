"""Finds the objects that failed revisions left in the cluster, and that the newest manifest does not list.

Helm rolls back from that manifest alone. It leaves what an earlier failed revision added or changed, and Helm 3 and
early Helm 4 stop halfway at an object that the newest revision dropped but did not get to delete.
"""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

from guardian.helm.codec import BadRecord
from guardian.helm.document import BadManifest
from guardian.helm.effects import is_kept
from guardian.helm.manifest import declared_objects, split
from guardian.kube.api import Resource
from guardian.model.fields import Json, text
from guardian.model.ids import ObjectId, annotated_release
from guardian.model.text import some
from guardian.repair.plan import CannotRepair, RepairContext
from guardian.repair.records import open_record


class Leftovers(NamedTuple):
    objects: list[ObjectId]
    release: Json  # the newest, with a manifest that lists them


class _Listed(NamedTuple):
    document: str
    resource: Resource


def find_leftovers(context: RepairContext, newest: Json, target: Json, since: int) -> Leftovers | None:
    """Returns the leftovers, or None if there are none. `since` is the revision to roll back to."""
    view, in_newest, wanted = (
        context.view,
        _listed(context, text(newest, "manifest")),
        _listed(context, text(target, "manifest")),
    )
    candidates = {obj: listed for obj, listed in wanted.items() if obj not in in_newest}
    for record in (record for record in view.records[:-1] if record.revision > since):
        with suppress(BadRecord, BadManifest):  # Helm needs none of these
            for obj, listed in _listed(context, text(open_record(context.api, record), "manifest")).items():
                if listed != wanted.get(obj) and in_newest.get(obj) in (None, wanted.get(obj)):
                    candidates[obj] = listed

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
    taken = [
        obj for obj, live in live_objects.items() if annotated_release(live) != view.release and obj not in view.hooks
    ]
    if taken and not context.request.force:
        raise CannotRepair(
            f"Helm would take over {some(taken)}, which this release no longer owns; to allow that, repair with --force"
        )
    return Leftovers([*(chosen | live_objects)], newest | {"manifest": manifest})


def _listed(context: RepairContext, manifest: str) -> dict[ObjectId, _Listed]:
    found: dict[ObjectId, _Listed] = {}
    for document in split(manifest):
        for declared in declared_objects(document):
            obj, resource = context.discovery.locate(declared, context.view.release.namespace)
            if resource and declared.name and context.discovery.serves(declared.api_version, declared.kind):
                found.setdefault(obj, _Listed(document.strip("\n"), resource))
    return found
