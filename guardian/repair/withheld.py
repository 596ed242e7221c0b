"""Objects that a repair does not create by default: a Job would run twice, and an empty volume hides data loss."""

from guardian.kube.api import Resource
from guardian.model import ids
from guardian.model.fields import Json, mappings, number, text
from guardian.model.ids import ObjectId
from guardian.repair.plan import RepairContext

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_EMPTY = (
    "a new volume would be empty, and could hide that the data is lost (allow it with --volumes, or 'volumes: true')"
)


def runs_once(obj: ObjectId, body: Json) -> bool:
    return obj.type == ids.JOB or (
        obj.type == ids.POD and text(body, "spec", "restartPolicy") in ("Never", "OnFailure")
    )


def why_withheld(context: RepairContext, obj: ObjectId, body: Json) -> str:
    """Returns why the repair must not create this object, or an empty string if it may."""
    if runs_once(obj, body):
        return "no repair runs a Job a second time"
    if context.request.volumes:
        return ""
    if obj.type in (ids.CLAIM, ids.VOLUME):
        return _EMPTY
    if obj.type == ids.STATEFUL_SET and (templates := mappings(body, "spec", "volumeClaimTemplates")):
        first, replicas = number(body, "spec", "ordinals", "start") or 0, number(body, "spec", "replicas")
        claims = [claim["metadata"] for claim in context.api.items(CLAIMS, obj.namespace)]
        there = {text(claim, "name") for claim in claims if not text(claim, "deletionTimestamp")}
        ordinals = range(first, first + (1 if replicas is None else replicas))
        if any(f"{text(t, 'metadata', 'name')}-{obj.name}-{n}" not in there for n in ordinals for t in templates):
            return f"its claims are gone: {_EMPTY}"
    return ""
