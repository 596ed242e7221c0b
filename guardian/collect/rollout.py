"""Reads what a release's objects do not show of a rollout: restarts of containers, and how a removed Job ended."""

from guardian.collect.pods import PODS
from guardian.collect.reader import Reader
from guardian.detect.rollout import JobEnd, Traces
from guardian.health.events import read_event
from guardian.health.pods import last_restart
from guardian.kube.api import EVENTS, named
from guardian.model.fields import Json, number, text
from guardian.model.ids import JOB, POD, ObjectId
from guardian.model.snapshot import LiveObject, ReleaseView, Unseen

# The reasons of the last Event that Kubernetes writes for a Job.
_FAILURES = (
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "PodFailurePolicy",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
)
_ENDS = {"Completed": JobEnd.COMPLETED} | dict.fromkeys(_FAILURES, JobEnd.FAILED)


def read_traces(reader: Reader, view: ReleaseView, *, restarts: bool) -> Traces:
    traces = Traces({}, {})
    for obj in (*view.declared, *view.operated) if view.status == "deployed" else ():
        seen = view.lookup(obj)
        if seen is Unseen.ABSENT and obj.type == JOB:
            traces.jobs[obj] = _job_end(reader, obj)
        health = seen.health if isinstance(seen, LiveObject) else None
        if restarts and health and health.unprobed and health.is_current and (health.selector or obj.type == POD):
            fields = "" if health.selector else named(obj.name)
            times = reader.read(PODS, obj.namespace, last_restart, labels=health.selector, fields=fields, whole=True)
            traces.restarts[obj] = None if isinstance(times, Unseen) else max(times, default=0)
    return traces


def _job_end(reader: Reader, job: ObjectId) -> JobEnd:
    """Each deploy may run a Job of this name, so only the Events of the newest one count."""

    def digest(event: Json) -> tuple[float, int, str, str]:
        read, version = read_event(event), number(event, "metadata", "resourceVersion") or 0
        return read.last, version, text(event, "involvedObject", "uid"), read.reason

    fields = f"involvedObject.kind=Job,involvedObject.name={job.name}"
    events = reader.read(EVENTS, job.namespace, digest, fields=fields, whole=True)
    if isinstance(events, Unseen):
        return JobEnd.UNREAD
    ends = (_ENDS[reason] for _, _, uid, reason in events if reason in _ENDS and uid == max(events)[2])
    return next(ends, JobEnd.UNTOLD)
