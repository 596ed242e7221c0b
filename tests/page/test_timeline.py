from dataclasses import replace
from itertools import pairwise

from guardian.checks.records import RELEASE_FAILED
from guardian.core.finding import Actor
from guardian.core.memory import Memory
from guardian.core.repair import Action
from guardian.core.times import DAY
from guardian.page.explanation import Revision
from guardian.page.timeline import COLUMN, MOST_STEPS, draw
from tests.support.page_samples import NOW, missing, release

WEB = Memory(release(0))


def test_a_second_of_incident_after_a_month_of_calm_gets_a_column_for_each_step():
    runner = Actor("system:serviceaccount:ci:runner", "admission")
    memory = (
        WEB.with_entry(NOW - 30 * DAY, "installed", "", revision=1)
        .with_entry(NOW + 0.1, "removed", "", actor=runner)
        .with_entry(NOW + 0.2, "repair-done", "", action=Action.RESTORE)
        .with_entry(NOW, "upgraded", "", revision=2)
    )
    steps = draw(memory.trail, ()).steps
    assert [(step.lane, step.label, step.detail, step.who, step.pause) for step in steps] == [
        ("Revisions", "installed", "revision 1", "", ""),
        ("Deletions", "removed", "", "runner", "30d"),
        ("Repairs", "done", "restore", "", ""),
        ("Revisions", "upgraded", "revision 2", "", ""),
    ]
    assert {later.x - earlier.x for earlier, later in pairwise(steps)} == {COLUMN}


def test_objects_that_go_in_one_second_are_one_step_for_each_person():
    memory = WEB
    for number, user in enumerate(["alice"] * 20 + ["bob"]):
        memory = memory.with_entry(
            NOW, "firing", "", about=missing(WEB.release, str(number)), actor=Actor(user, "audit")
        )
    steps = draw(memory.trail, ()).steps
    assert [(step.label, step.who) for step in steps] == [("20 missing", "alice"), ("missing", "bob")]


def test_revisions_from_before_the_trail_are_drawn_once_and_only_the_newest_steps_are_kept():
    revisions = [Revision(number, "superseded", NOW + number, "", "") for number in range(1, 101)]
    drawing = draw(WEB.with_entry(NOW + 100, "upgraded", "", revision=100).trail, revisions)
    assert (len(drawing.steps), drawing.left_out) == (MOST_STEPS, 100 - MOST_STEPS)
    assert [step.label for step in drawing.steps[-2:]] == ["created", "upgraded"]


def test_a_finding_is_drawn_in_the_colour_of_its_severity_and_its_time_is_that_of_detection():
    failed, memory = replace(missing(WEB.release), check=RELEASE_FAILED), WEB
    for second, severity in enumerate(("critical", "warning", "info")):
        memory = memory.with_entry(NOW + second, "firing", "It failed.", about=failed, severity=severity)
    steps = draw(memory.trail, ()).steps
    assert [step.tone for step in steps] == ["critical", "warning", "info"]
    assert steps[0].clock == "seen 08:00:00"
