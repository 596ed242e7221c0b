"""Who is named, given what the webhook noted and what a look then shows."""

from dataclasses import replace

import pytest

from guardian.model.attempt import Act, Attempt
from guardian.model.finding import Actor
from guardian.model.ids import ObjectId, namespace_id
from guardian.model.snapshot import Live, Unseen
from tests.unit.scenes import APP, CONFIG, GONE, RUNNING, T0, Story, view

RECORD = ObjectId("", "Secret", "edge", "sh.helm.release.v1.ngf.v1")
UNINSTALL, DROP_RECORD = (Act.UNINSTALL, RECORD, f"{T0}-1"), (Act.DELETE_RECORD, RECORD, f"{T0}-1")
DROP_APP, DROP_CONFIG = (Act.DELETE_OBJECT, APP, "app"), (Act.DELETE_OBJECT, CONFIG, "config")
DROP_NAMESPACE = Act.DELETE_NAMESPACE, namespace_id("edge"), "ns"
UPGRADE = Act.REVISE, RECORD._replace(name="sh.helm.release.v1.ngf.v2"), f"{T0}-2"

WHOLE, VANISHED = view("deployed"), view(objects=GONE)
NO_APP = view("deployed", objects=RUNNING | {APP: Unseen.ABSENT})
NEW_APP = view("deployed", objects=RUNNING | {APP: Live("another")})
NO_NAMESPACE = view(objects=GONE, namespace=Unseen.ABSENT)


def installed():
    story = Story()
    story.see(WHOLE)
    return story


def ask(story, user, request, after=0.1):
    story.now += after
    act, obj, uid = request
    attempt = Attempt(story.now, act, Actor(user, "admission"), obj, uid)
    story.memory = replace(story.memory, attempts=(*story.memory.attempts, attempt))


def accused(story):
    return story.finding.actor and story.finding.actor.user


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
    story = installed()
    for request in requests:
        ask(story, *request)
    story.see(seen)
    assert accused(story) == user


def test_of_two_requests_at_the_same_instant_neither_is_named():
    story = installed()
    ask(story, "alice", DROP_APP)
    ask(story, "bob", DROP_APP, after=0.001)
    story.see(NO_APP)
    assert accused(story) is None


@pytest.mark.parametrize(("asked", "seen"), [(DROP_APP, NO_APP), (UNINSTALL, VANISHED), (DROP_NAMESPACE, NO_NAMESPACE)])
def test_a_request_that_came_to_nothing_is_not_blamed_for_a_later_loss(asked, seen):
    story = installed()
    ask(story, "alice", asked)
    story.see(WHOLE, after=4)
    story.see(seen)
    assert accused(story) is None


def test_word_that_comes_after_the_look_still_reaches_the_finding_and_the_trail():
    story = installed()
    story.see(VANISHED)
    ask(story, "alice", UNINSTALL, after=-0.5)
    story.see(VANISHED)
    assert accused(story) == "alice"
    assert [(e.event, e.actor.user) for e in story.memory.trail if e.actor] == [
        ("removed", "alice"),
        ("firing", "alice"),
    ]


def test_a_name_outlasts_its_evidence_but_not_its_finding():
    story = installed()
    ask(story, "alice", DROP_APP)
    story.see(NO_APP)
    story.see(NO_APP, after=3600)
    assert (accused(story), story.memory.attempts) == ("alice", ())
    story.see(view("superseded", "deployed"))
    story.see(view("superseded", "deployed", objects=NO_APP.objects))
    assert accused(story) is None


def test_whoever_removed_it_once_is_not_blamed_for_the_next_removal():
    story = installed()
    ask(story, "alice", UNINSTALL)
    story.see(VANISHED)
    story.see(view("deployed", installed=T0 + 12))
    assert accused(story) == "alice"
    story.see(VANISHED)
    assert story.memory.removal.actor is None
