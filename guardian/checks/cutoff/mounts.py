"""Which claims a manifest's workloads mount, and which of those hold data."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, moment, text
from guardian.core.ids import ObjectId
from guardian.health.specs import TEMPLATE_PATHS, containers_of
from guardian.helm.effects import Live, ordinals_of

_MOST_REPLICAS = 1000


class Mount(NamedTuple):
    """One volume of a workload, with the claims that its pods have for it."""

    workload: ObjectId
    claims: tuple[ObjectId, ...]
    stem: str  # of the claims' names, if a StatefulSet numbers them
    places: frozenset[str]  # the volume's name, and the paths that it is mounted at
    programs: frozenset[str]  # the names of the workload's images

    def covers(self, claim: ObjectId) -> bool:
        """Whether the claim is one of these, or would be with more replicas."""
        stem, _, ordinal = claim.name.rpartition("-")
        numbered = ordinal.isdecimal() and (stem, claim.namespace) == (self.stem, self.workload.namespace)
        return numbered or claim in self.claims

    def takes_over_from(self, old: "Mount") -> bool:
        return bool(self.places & old.places and (self.workload == old.workload or self.programs & old.programs))


def pod_of(workload: ObjectId, body: Json) -> tuple[Json, list[Json]]:
    pod = mapping(body, *TEMPLATE_PATHS[workload.type], "spec")
    return pod, containers_of(pod)


def mounts_of(objects: Live) -> Iterator[Mount]:
    for obj, body in objects.items():
        if obj.type not in TEMPLATE_PATHS:
            continue
        pod, containers = pod_of(obj, body)
        listed = mappings(pod, "volumes")
        volumes = {text(each, "name"): ("", [text(each, "persistentVolumeClaim", "claimName")]) for each in listed}
        for template in mappings(body, "spec", "volumeClaimTemplates"):
            stem = f"{text(template, 'metadata', 'name')}-{obj.name}"
            numbered = [f"{stem}-{n}" for n in islice(ordinals_of(body) or [0], _MOST_REPLICAS)]
            volumes[text(template, "metadata", "name")] = stem, numbered
        uses = [use for each in containers for use in mappings(each, "volumeMounts")]
        programs = frozenset(re.split("[:@]", text(each, "image").rpartition("/")[2])[0] for each in containers[:1])
        for volume, (stem, names) in volumes.items():
            if claims := tuple(ObjectId(*ids.CLAIM, obj.namespace, name) for name in names if name):
                paths = (text(use, "mountPath") for use in uses if text(use, "name") == volume)
                yield Mount(obj, claims, stem, frozenset([volume, *paths]), programs)


def holds_data(claim: ObjectId, live: Live) -> bool:
    body = live.get(claim)
    return text(body, "status", "phase") == "Bound" and not text(body, "metadata", "deletionTimestamp")


def created_at(claim: ObjectId, live: Live) -> float:
    return moment(live.get(claim), "metadata", "creationTimestamp") or 0
