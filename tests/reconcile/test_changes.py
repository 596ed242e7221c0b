"""What the trail says that a deploy or an edit changed."""

from dataclasses import replace

import pytest

from guardian.core.drift import Change, Difference, DriftCause, DriftedField, Edits
from guardian.core.ids import ObjectId
from guardian.core.times import format_time
from guardian.core.trail import Chart, ImageChange
from guardian.core.view import LiveObject, PodTemplate, Unseen
from tests.support.scenario import APP, CONFIG, DECLARED, RUNNING, T0, Scenario, view

IMAGE = ".spec.template.spec.containers[app].image"


def running(image, *statuses, edits=None, **changes):
    app = RUNNING[APP]._replace(spec=PodTemplate({}, (), (), True, images=(("app", image),)), edits=edits)
    return view(*statuses, objects=RUNNING | {APP: app}, **changes)


def edited(*paths, at=T0):
    fields = (DriftedField(path, Change.CHANGED, "kubectl-edit") for path in paths)
    return {APP: tuple(Difference(field, DriftCause.BY_HAND, at) for field in fields)}


def last_deploy(*views):
    scenario = Scenario()
    for each in views:
        scenario.see(each)
    return [entry for entry in scenario.memory.trail if entry.event == "upgraded"][-1]


@pytest.mark.parametrize(
    ("before", "deleted"),
    [
        ([("deployed", Unseen.ABSENT)], ()),
        ([("deployed", Unseen.ABSENT), ("deployed pending-upgrade", Unseen.UNKNOWN)], ()),
        ([("deployed", Unseen.ABSENT), ("deployed", LiveObject("back"))], (CONFIG,)),
        ([("deployed", LiveObject("config")), ("deployed pending-upgrade", Unseen.ABSENT)], (CONFIG,)),
    ],
)
def test_an_upgrade_has_not_deleted_what_was_gone_before_it(before, deleted):
    earlier = (view(*statuses.split(), objects=RUNNING | {CONFIG: seen}) for statuses, seen in before)
    rest, objects = {APP: DECLARED[APP]}, RUNNING | {CONFIG: Unseen.ABSENT}
    second = view("superseded", "deployed", objects=objects, declared=rest, last_deployed_declared=rest)
    changes = last_deploy(*earlier, second).changes
    assert (changes.deleted, changes.kept) == (deleted, ())


def test_an_upgrade_names_its_versions_and_lists_a_bounded_number_of_objects():
    extra = {ObjectId("", "ConfigMap", "edge", f"c{n}"): DECLARED[CONFIG] for n in range(500)}
    second = running("app:2", "superseded", "deployed")
    body, declared = replace(second.body, chart_version="0.9.0", app_version="2"), {APP: DECLARED[APP]} | extra
    second = replace(second, body=body, last_deployed_body=body, declared=declared, last_deployed_declared=declared)
    second = replace(second, objects=second.objects | dict.fromkeys(extra, LiveObject("c")) | {CONFIG: Unseen.ABSENT})
    entry = last_deploy(running("app:1", "deployed"), second)
    assert (entry.changes.from_chart, entry.changes.chart) == (
        Chart("gateway", "1.0.0"),
        Chart("gateway", "0.9.0", "2"),
    )
    assert (len(entry.changes.added), entry.changes.added_count, entry.changes.deleted) == (10, 500, (CONFIG,))
    assert entry.message == (
        "Revision 2 (gateway 0.9.0) was deployed. The chart went from gateway 1.0.0 to gateway 0.9.0. "
        "The app version went from none to 2. Images changed: app:1 -> app:2 in Deployment edge/ngf (app). "
        "It added ConfigMap edge/c0, ConfigMap edge/c1, ConfigMap edge/c2 and 497 more. It deleted ConfigMap edge/ngf."
    )


@pytest.mark.parametrize(
    "meanwhile",
    [
        running("by-hand", "deployed", drift=edited(IMAGE)),
        running("app:2", "deployed", "pending-upgrade"),
        running("broken", "deployed", "failed"),
    ],
)
def test_the_earlier_image_is_the_one_that_was_deployed(meanwhile):
    statuses = ["superseded", *["failed"] * (meanwhile.status == "failed"), "deployed"]
    entry = last_deploy(running("app:1", "deployed"), meanwhile, running("app:2", *statuses))
    assert entry.changes.images == (ImageChange(APP, "app", "app:1", "app:2"),)


@pytest.mark.parametrize(
    "doubt",
    [
        {"drift": edited(IMAGE)},
        {"drift": {APP: None}},
        {"edits": Edits(9, 3, (("kubectl-set", format_time(T0 + 5)),), 3)},
    ],
)
def test_an_image_that_may_have_been_set_by_hand_is_not_the_deploys(doubt):
    changes = last_deploy(running("app:1", "deployed"), running("by-hand", "superseded", "deployed", **doubt)).changes
    assert (changes.images, changes.images_known) == ((), False)


def test_the_change_of_an_unseen_revision_is_not_the_next_ones():
    entry = last_deploy(running("app:1", "deployed"), running("app:2", "superseded", "superseded", "deployed"))
    assert (entry.revision, entry.changes) == (3, None)
    assert "What it changed is unknown" in entry.message


def test_pruned_revisions_are_one_gap():
    scenario, later = Scenario(), view(*["superseded"] * 5, "deployed")
    scenario.see(view("deployed"))
    for _ in range(2):
        scenario.see(replace(later, records=later.records[-2:]))
    assert scenario.events == ["installed", "gap", "upgraded", "upgraded"]
    assert "lacks 3 revisions between revisions 1 and 5" in scenario.memory.trail[1].message


@pytest.mark.parametrize(
    ("then", "events"),
    [
        (edited(IMAGE), []),
        (edited(IMAGE, ".spec.paused"), ["drift-changed"]),
        (edited(IMAGE, at=T0 + 5), ["drift-changed"]),
    ],
)
def test_a_further_edit_of_a_drifted_object_is_an_entry(then, events):
    scenario = Scenario("rules: [{check: ObjectDrifted, for: 0s}]")
    for drift in (edited(IMAGE), then, then):
        scenario.see(view("deployed", drift=drift))
    assert scenario.events == ["installed", "firing", *events]


def test_a_restored_record_is_no_install_even_if_the_repairs_intent_was_not_seen():
    scenario, back = Scenario(), view("deployed", installed=T0 + 100)
    scenario.see(view("deployed"))
    scenario.see(replace(back, last_deployed_body=replace(back.body, restored=True)), after=200)
    assert scenario.events == ["installed"]
