"""What an object's own status says about it."""

from guardian.model.fields import Json, mappings, number, text
from guardian.model.health import Health
from guardian.model.ids import DAEMON_SET, JOB, POD, WORKLOADS, Kind


def has_health(kind: Kind) -> bool:
    return kind in WORKLOADS or kind == JOB


def assess(kind: Kind, obj: Json) -> Health | None:
    true = {text(c, "type") for c in mappings(obj, "status", "conditions") if c.get("status") == "True"}
    if kind in (JOB, POD):
        phase = text(obj, "status", "phase")
        failed = "Failed" in true or phase == "Failed"
        finished = failed or "Complete" in true or phase == "Succeeded"
        return Health(int(kind == POD and not finished), int("Ready" in true), finished, "it failed" if failed else "")
    if kind == DAEMON_SET:
        return Health(number(obj, "status", "desiredNumberScheduled") or 0, number(obj, "status", "numberReady") or 0)
    return Health(number(obj, "spec", "replicas") or 0, number(obj, "status", "readyReplicas") or 0)
