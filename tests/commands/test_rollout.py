"""What `guardian wait` makes of one read after another, at times that the test chooses."""

from dataclasses import replace

import pytest

from guardian.checks.workloads.rollout import Traces, wait_hint
from guardian.commands.wait import Ending, Goal, RolloutTracker
from guardian.core import ids
from guardian.core.health import Diagnosis, Health
from guardian.core.hints import Hints
from guardian.core.record import Body
from guardian.core.view import Gap, LiveObject, ReleaseView, Unseen
from guardian.health.workloads import assess
from tests.support.scenario import APP, RELEASE, RUNNING, T0, view

CRASH = Diagnosis("crash-loop", "it crashes", fatal=True, pod="web-1")
READY, STARTING, CRASHING = Health(1, 1), Health(1, 0), Health(1, 0, diagnoses=(CRASH,))

STALLED_EARLIER = Health(1, 0, stall=Diagnosis("deadline-exceeded", "", since=T0 - 600))


def seen(health, *statuses):
    return view(
        *statuses or ["deployed"],
        objects=RUNNING | {APP: health if isinstance(health, Unseen) else LiveObject("app", health=health)},
    )


def ending(*steps, gaps=(), timeout=300, goal=None, traces=None):
    """Returns the second and the way in which the wait ends, or None if it goes on."""
    tracker = RolloutTracker(Hints(), goal=goal)
    for second, each in steps:
        each = each if isinstance(each, ReleaseView) else seen(each)
        if rollout := tracker.observe(each, gaps, T0 + second, time_is_up=second >= timeout, traces=traces):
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


UNPROBED = Health(1, 1, unprobed=True)


@pytest.mark.parametrize(
    ("steps", "restarted", "expected"),
    [
        ([(0, READY), (2, READY)], 0, (2, Ending.SUCCEEDED)),
        ([(0, UNPROBED), (9, UNPROBED), (10, UNPROBED)], 0, (10, Ending.SUCCEEDED)),
        ([(0, UNPROBED), (5, UNPROBED), (6, CRASHING), (36, CRASHING)], 0, (36, Ending.FAILED)),
        # A crash and its restart can both fall between two reads.
        ([(0, UNPROBED), (15, UNPROBED), (16, UNPROBED)], T0 + 6, (16, Ending.SUCCEEDED)),
        ([(60, replace(UNPROBED, changed=T0))], 0, (60, Ending.SUCCEEDED)),
        ([(299, UNPROBED), (300, UNPROBED)], 0, (300, Ending.TIMED_OUT)),
        ([(0, UNPROBED), (300, UNPROBED)], None, (300, Ending.TIMED_OUT)),
    ],
)
def test_a_container_without_a_probe_must_stay_up(steps, restarted, expected):
    steps = [(second + 10, health) for second, health in steps]  # Helm has finished by then.
    traces = Traces({}, {APP: restarted and restarted + 10})
    second, how = ending(*steps, timeout=310, goal=Goal(), traces=traces)
    assert (second - 10, how) == expected


@pytest.mark.parametrize(
    ("before", "is_rollback", "goal", "expected"),
    [
        ("failed", True, Goal(), Ending.FAILED),
        ("pending-upgrade", True, Goal(), Ending.FAILED),
        ("failed", True, Goal(3), Ending.SUCCEEDED),
        ("failed", True, None, Ending.SUCCEEDED),
        ("failed", False, Goal(), Ending.SUCCEEDED),
        ("superseded", True, Goal(), Ending.SUCCEEDED),
        ("superseded", False, Goal(2), Ending.FAILED),
        ("superseded", False, Goal(4), Ending.TIMED_OUT),
    ],
)
def test_which_revision_may_pass(before, is_rollback, goal, expected):
    shown = replace(seen(READY, "superseded", before, "deployed"), body=Body(100, rollback=is_rollback))
    assert ending((10, shown), (300, shown), goal=goal)[1] == expected
    assert ("--revision 3" in wait_hint(Hints(), shown)) == is_rollback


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
        (WIDGET, {"phase": "Failed"}, False),
        (WIDGET, {"phase": "Pending"}, False),
        (WIDGET, {"phase": "Running"}, True),
    ],
)
def test_when_a_workload_is_current(kind, status, is_current):
    obj = {"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": {"observedGeneration": 2} | status}
    assert assess(kind, obj).is_current == is_current


def test_a_paused_resource_has_not_failed():
    assert not assess(WIDGET, {"spec": {"paused": True}, "status": {"phase": "Failed"}}).failed
