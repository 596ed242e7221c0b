"""What `guardian wait` makes of one read after another, at times that the test chooses."""

from dataclasses import replace

import pytest

from guardian.detect.hints import Hints
from guardian.engine.rollout import Ending, RolloutTracker
from guardian.health.workloads import assess
from guardian.model import ids
from guardian.model.health import Diagnosis, Health
from guardian.model.snapshot import Gap, LiveObject, ReleaseView, Unseen
from tests.unit.scenario import APP, RELEASE, RUNNING, T0, view

CRASH = Diagnosis("crash-loop", "it crashes", fatal=True, pod="web-1")
READY, STARTING, CRASHING = Health(1, 1), Health(1, 0), Health(1, 0, diagnoses=(CRASH,))

STALLED_EARLIER = Health(1, 0, stall=Diagnosis("deadline-exceeded", "", since=T0 - 600))


def seen(health, *statuses):
    return view(
        *statuses or ["deployed"],
        objects=RUNNING | {APP: health if isinstance(health, Unseen) else LiveObject("app", health=health)},
    )


def ending(*steps, gaps=(), timeout=300):
    """Returns the second and the way in which the wait ends, or None if it goes on."""
    tracker = RolloutTracker(Hints())
    for second, each in steps:
        each = each if isinstance(each, ReleaseView) else seen(each)
        if rollout := tracker.observe(each, gaps, T0 + second, time_is_up=second >= timeout):
            return second, rollout.ending
    return None


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0, STARTING), (1, READY), (2, READY), (3, READY)], (3, Ending.SUCCEEDED)),
        ([(0, STARTING), (299, STARTING), (300, STARTING)], (300, Ending.TIMED_OUT)),
        ([(0, CRASHING), (29, CRASHING), (30, CRASHING)], (30, Ending.FAILED)),
        ([(0, CRASHING), (20, READY), (29, READY), (30, READY)], (30, Ending.SUCCEEDED)),
        # A container without a readiness probe is Ready for a moment after each restart.
        ([(0, READY), (1, CRASHING), (11, READY), (15, READY), (16, CRASHING), (36, CRASHING)], (36, Ending.FAILED)),
        ([(0, CRASHING), (40, Health(1, 0, diagnoses=(CRASH._replace(pod="web-2"),)))], None),
        (
            [(0, Health(1, 0, diagnoses=(CRASH._replace(outdated=True),)))] * 2
            + [(99, Health(1, 0, diagnoses=(CRASH._replace(outdated=True),)))],
            None,
        ),
        ([(0, Health(1, 0, diagnoses=(CRASH._replace(cause="image-invalid"),)))], (0, Ending.FAILED)),
        ([(0, Health(1, 1, stall=Diagnosis("deadline-exceeded", "", since=T0 + 5)))], (0, Ending.FAILED)),
        ([(0, STALLED_EARLIER), (9, READY), (19, READY)], (19, Ending.SUCCEEDED)),
        ([(0, STALLED_EARLIER), (30, STALLED_EARLIER)], (30, Ending.FAILED)),
        (
            [
                (0, Health(1, 1, stall=Diagnosis("not-observed", ""))),
                (9, Health(1, 1, stall=Diagnosis("not-observed", ""))),
            ],
            None,
        ),
        ([(0, Unseen.ABSENT), (30, Unseen.ABSENT)], (30, Ending.FAILED)),
        ([(0, READY), (1, view(objects={}))], (1, Ending.FAILED)),
        # Helm has not applied the fix yet.
        ([(second, seen(CRASHING, "deployed", "pending-upgrade")) for second in (0, 60)], None),
        (
            [(second, seen(replace(CRASHING, newest_pod=T0 + 2), "deployed", "pending-upgrade")) for second in (0, 60)],
            (60, Ending.FAILED),
        ),
        # Under --atomic, the failure and its rollback can both fall between two reads.
        (
            [(0, seen(READY, "deployed", "pending-upgrade")), (1, seen(READY, "superseded", "failed", "deployed"))],
            (1, Ending.FAILED),
        ),
        ([(second, seen(READY, "superseded", "failed", "deployed")) for second in (0, 2)], (2, Ending.SUCCEEDED)),
    ],
)
def test_how_a_wait_ends(steps, expected):
    assert ending(*steps) == expected


@pytest.mark.parametrize("unread", [Unseen.UNKNOWN, ReleaseView(RELEASE)])
def test_a_failed_read_is_tried_again_and_is_never_a_verdict(unread):
    gaps = (Gap("deployments.apps", "it did not answer"),)
    assert ending((0, unread), (99, unread), (300, unread), gaps=gaps) == (300, Ending.UNREADABLE)
    assert ending((0, unread), (99, READY), (101, READY), gaps=gaps) == (101, Ending.SUCCEEDED)


COMPLETE = {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}
COUNTS = {"replicas": 2, "readyReplicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
NODES = {"desiredNumberScheduled": 2, "numberReady": 2, "updatedNumberScheduled": 2, "numberAvailable": 2}
WIDGET = ids.Kind("example.com", "Widget")


@pytest.mark.parametrize(
    ("kind", "status", "is_current"),
    [
        (ids.DEPLOYMENT, COUNTS | {"conditions": [COMPLETE]}, True),
        (ids.DEPLOYMENT, COUNTS | {"conditions": [COMPLETE], "updatedReplicas": 0}, False),
        (ids.DEPLOYMENT, COUNTS | {"replicas": 3}, False),
        (ids.DEPLOYMENT, COUNTS | {"availableReplicas": 1}, False),
        (ids.DEPLOYMENT, COUNTS | {"observedGeneration": 1}, False),
        (ids.STATEFUL_SET, COUNTS, True),
        (ids.STATEFUL_SET, COUNTS | {"updateRevision": "b", "updatedReplicas": 1}, False),
        (ids.DAEMON_SET, NODES, True),
        (ids.DAEMON_SET, NODES | {"updatedNumberScheduled": 1}, False),
        (ids.JOB, {"active": 1, "ready": 1}, False),
        (ids.JOB, {"conditions": [{"type": "Complete", "status": "True"}]}, True),
        (WIDGET, {"conditions": [{"type": "Ready", "status": "True"}]}, True),
        (WIDGET, {"conditions": [{"type": "Ready", "status": "Unknown"}]}, False),
        (WIDGET, {}, True),
    ],
)
def test_when_a_workload_is_current(kind, status, is_current):
    obj = {"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": {"observedGeneration": 2} | status}
    assert assess(kind, obj).is_current == is_current
