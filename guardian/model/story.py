"""One release's story, as `explain` tells it."""

from dataclasses import dataclass
from typing import NamedTuple

from guardian.model.fields import Json
from guardian.model.ids import ObjectId
from guardian.model.memory import Memory
from guardian.model.report import Report, entry_json, object_json, report_json
from guardian.model.times import format_time


class Revision(NamedTuple):
    revision: int
    status: str
    created: float
    chart: str  # empty if its record was not opened
    chart_version: str


class ObjectState(NamedTuple):
    object: ObjectId
    state: str
    detail: str


@dataclass(frozen=True, slots=True)
class Story:
    report: Report  # on this release alone
    memory: Memory
    status: str  # its newest record's, or else vanished, orphaned, removed or unknown
    revisions: tuple[Revision, ...]
    objects: tuple[ObjectState, ...]
    steps: tuple[str, ...]


def story_json(story: Story) -> Json:
    memory, report = story.memory, report_json(story.report)
    del report["releases"]
    return report | {
        "namespace": memory.release.namespace,
        "release": memory.release.name,
        "status": story.status,
        "revision": memory.revision,
        "chart": memory.chart,
        "chartVersion": memory.chart_version,
        "targetNamespace": memory.target_namespace or memory.release.namespace,
        "manager": memory.manager or None,
        "revisions": [
            {
                "revision": revision.revision,
                "status": revision.status,
                "created": format_time(revision.created),
                "chart": revision.chart or None,
                "chartVersion": revision.chart_version or None,
            }
            for revision in story.revisions
        ],
        "objects": [{**(object_json(o.object) or {}), "state": o.state, "detail": o.detail} for o in story.objects],
        "timeline": [entry_json(memory.release, entry) for entry in memory.trail],
        "next": list(story.steps),
    }
