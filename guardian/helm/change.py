"""A deploy as the checks compare it: the revision after it, those before it, and the live objects. It holds values."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from guardian.core.fields import Json, mapping, mappings, number, text
from guardian.core.ids import CRD, ObjectId
from guardian.core.record import DeclaredObject
from guardian.helm.codec import digest
from guardian.helm.document import BadManifest
from guardian.helm.effects import Live, Manifest, read_manifest
from guardian.helm.objects import crd_files, manifest_objects


class HookSecret(NamedTuple):
    id: ObjectId
    body: Json
    entry: Json  # in the record's list of hooks

    def __repr__(self) -> str:
        return str(self.id)


@dataclass(frozen=True, repr=False)
class Revision:
    """One whole record, or a dry run's. Each part is parsed when it is first used, and may raise BadManifest."""

    record: Json
    locate: Callable[[DeclaredObject], ObjectId]
    created: float = math.inf  # when its record was stored, by the API server's clock

    @property
    def number(self) -> int:
        return number(self.record, "version") or 0

    @property
    def is_stored(self) -> bool:
        """False for a dry run's record, of which nothing has reached the cluster."""
        return self.created != math.inf

    @property
    def rollback_to(self) -> int | None:
        return digest({"info": self.record.get("info")}).rollback_to

    @property
    def values(self) -> Json:
        """The values that the user supplied."""
        return mapping(self.record, "config")

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.record, self.locate)

    @cached_property
    def hook_secrets(self) -> Sequence[HookSecret]:
        """One that cannot be read is left out, since Helm parses a hook only to run it."""
        found = []
        for entry in mappings(self.record, "hooks"):
            if text(entry, "kind") == "Secret":
                with suppress(BadManifest):
                    items = manifest_objects(text(entry, "manifest"))
                    found += [HookSecret(self.locate(obj), body, entry) for obj, body in items if obj.name]
        return found

    @cached_property
    def crds(self) -> Mapping[ObjectId, Json]:
        """The CRDs of the chart's crds/. A file that cannot be read is left out."""
        found = {}
        for source in crd_files(mappings(self.record, "chart", "files")):
            with suppress(BadManifest):
                for declared, body in manifest_objects(source):
                    if declared.kind == CRD.kind and declared.name:
                        found[ObjectId(*CRD, "", declared.name)] = body
        return found


@dataclass(frozen=True, repr=False)
class Change:
    after: Revision
    history: Sequence[Revision] = ()  # the revisions that were deployed before it, oldest first, without charts
    live: Live = field(default_factory=dict)  # Of the objects that the check reads, one that is not here is absent.
    failures: Sequence[tuple[float, float]] = ()  # from each failed revision's record to the next record
    failed_values: Mapping[int, Json] = field(default_factory=dict)  # what the user supplied in those, by revision

    @property
    def before(self) -> Revision | None:
        return self.history[-1] if self.history else None

    def successor(self, revision: Revision) -> Revision:
        """Returns the revision that took the place of one of the history's."""
        return next((each for each in self.history if each.number > revision.number), self.after)
