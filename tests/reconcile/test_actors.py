"""Who is named, given the requests that the webhook noted and the view that is read afterwards."""

from dataclasses import replace

import pytest

from guardian.core.finding import Actor
from guardian.core.ids import ObjectId, namespace_id
from guardian.core.memory import Act, Admissions, Attempt
from guardian.core.view import LiveObject, Unseen
from tests.support.scenario import APP, CONFIG, GONE, RUNNING, T0, Scenario, view

RECORD = ObjectId("", "Secret", "edge", "sh.helm.release.v1.ngf.v1")
UNINSTALL, DROP_RECORD = (Act.UNINSTALL, RECORD, f"{T0}-1"), (Act.DELETE_RECORD, RECORD, f"{T0}-1")
DROP_APP, DROP_CONFIG = (Act.DELETE_OBJECT, APP, "app"), (Act.DELETE_OBJECT, CONFIG, "config")
DROP_NAMESPACE = Act.DELETE_NAMESPACE, namespace_id("edge"), "ns"
UPGRADE = Act.REVISE, RECORD._replace(name="sh.helm.release.v1.ngf.v2"), f"{T0}-2"

WHOLE, VANISHED = view("deployed"), view(objects=GONE)
NO_APP = view("deployed", objects=RUNNING | {APP: Unseen.ABSENT})
NEW_APP = view("deployed", objects=RUNNING | {APP: LiveObject("another")})
NO_NAMESPACE = view(objects=GONE, namespace=Unseen.ABSENT)


def installed():
    scenario = Scenario()
    scenario.see(WHOLE)
    return scenario


def ask(scenario, user, request, after=0.1):
    scenario.now += after
    act, obj, uid = request
    attempt = Attempt(scenario.now, act, Actor(user, "admission"), obj, uid)
    scenario.memory = replace(scenario.memory, admissions=Admissions((*scenario.memory.admissions.attempts, attempt)))


def named_user(scenario):
    return scenario.finding.actor and scenario.finding.actor.user


@pytest.mark.parametrize(
    ("requests", "seen", "user"),
    [
        ([], VANISHED, None),
        ([("alice", UNINSTALL)], VANISHED, "alice"),
        ([("alice", UNINSTALL), ("bob", DROP_APP)], VANISHED, "alice"),
        ([("alice", UNINSTALL), ("bob", UNINSTALL)], VANISHED, "bob"),
        ([("alice", DROP_APP), ("alice", DROP_RECORD)], VANISHED, "alice"),
        ([("bob", DROP_APP), ("alice", DROP_RECORD)], VANISHED, None),
        ([("alice", DROP_NAMESPACE), ("controller", DROP_RECORD)], NO_NAMESPACE, "alice"),
        ([("controller", DROP_RECORD)], NO_NAMESPACE, None),
        ([("alice", DROP_RECORD)], view(), "alice"),
        ([("alice", DROP_APP)], NO_APP, "alice"),
        ([("alice", DROP_APP)], NEW_APP, "alice"),
        ([("alice", DROP_CONFIG)], NO_APP, None),
        ([("alice", (Act.DELETE_OBJECT, APP, "an earlier one"))], NO_APP, None),
        ([("alice", UNINSTALL)], NO_APP, None),
        ([("alice", DROP_NAMESPACE)], NO_APP, None),
        ([("alice", UPGRADE)], view("deployed", "failed"), "alice"),
        ([("alice", UPGRADE), ("bob", (*UPGRADE[:2], "lost the race"))], view("deployed", "pending-upgrade"), "alice"),
    ],
)
def test_a_finding_names_only_someone_whose_request_explains_it(requests, seen, user):
    scenario = installed()
    for request in requests:
        ask(scenario, *request)
    scenario.see(seen)
    assert named_user(scenario) == user


def test_of_two_requests_at_the_same_instant_neither_is_named():
    scenario = installed()
    ask(scenario, "alice", DROP_APP)
    ask(scenario, "bob", DROP_APP, after=0.001)
    scenario.see(NO_APP)
    assert named_user(scenario) is None


@pytest.mark.parametrize(("asked", "seen"), [(DROP_APP, NO_APP), (UNINSTALL, VANISHED), (DROP_NAMESPACE, NO_NAMESPACE)])
def test_a_request_that_came_to_nothing_is_not_blamed_for_a_later_loss(asked, seen):
    scenario = installed()
    ask(scenario, "alice", asked)
    scenario.see(WHOLE, after=4)
    scenario.see(seen)
    assert named_user(scenario) is None


def test_word_that_comes_after_the_look_still_reaches_the_finding_and_the_trail():
    scenario = installed()
    scenario.see(VANISHED)
    ask(scenario, "alice", UNINSTALL, after=-0.5)
    scenario.see(VANISHED)
    assert named_user(scenario) == "alice"
    assert [(e.event, e.actor.user) for e in scenario.memory.trail if e.actor] == [
        ("removed", "alice"),
        ("firing", "alice"),
    ]


def test_a_name_outlasts_its_evidence_but_not_its_finding():
    scenario = installed()
    ask(scenario, "alice", DROP_APP)
    scenario.see(NO_APP)
    scenario.see(NO_APP, after=3600)
    assert (named_user(scenario), scenario.memory.admissions.attempts) == ("alice", ())
    scenario.see(view("superseded", "deployed"))
    scenario.see(view("superseded", "deployed", objects=NO_APP.objects))
    assert named_user(scenario) is None


def test_whoever_removed_it_once_is_not_blamed_for_the_next_removal():
    scenario = installed()
    ask(scenario, "alice", UNINSTALL)
    scenario.see(VANISHED)
    scenario.see(view("deployed", installed=T0 + 12))
    assert (named_user(scenario), "a removal by alice" in scenario.finding.message) == (None, True)
    scenario.see(VANISHED)
    assert scenario.memory.lifecycle.removal.actor is None
