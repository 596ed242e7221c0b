from dataclasses import replace

import pytest

from guardian.daemon.loops import HUNG_AFTER, Pulses
from guardian.engine.announce import announce
from guardian.engine.silence import silence
from guardian.model.memory import Memory, Silence
from guardian.model.times import DAY, HOUR
from guardian.notify.chat import summary
from guardian.rules.load import RulesError, saved_rules
from guardian.store.base import Stale, Store, Stored, StoreError
from guardian.store.ledger import Ledger
from tests.unit.scenes import GONE, RELEASE, Story, rules, view

RECEIVERS = """
receivers:
  - {name: pager, alertmanager: {url: "http://127.0.0.1:1"}}
  - {name: hook, webhook: {url: "http://127.0.0.1:1/s3cret"}}
"""


def told(story, seen, after=1):
    """What one more look posts, once all that came before has been delivered."""
    story.see(seen, after)
    memory = announce(story.memory, story.rules, story.now)
    story.memory = replace(memory, outbox=())
    return [(notice.status, *notice.to) for notice in memory.outbox]


def test_a_finding_is_announced_once_again_when_it_fades_and_once_when_it_ends():
    story, everyone = Story(RECEIVERS), ("pager", "hook", "events")
    assert told(story, view("deployed")) == []
    assert told(story, view(objects=GONE)) == [("firing", *everyone)]
    assert told(story, view(objects={})) == []
    assert told(story, view(objects={}), after=DAY) == [("withdrawn", "pager"), ("firing", *everyone)]
    assert ("resolved", *everyone) in told(story, view("deployed"))


def test_a_silence_withdraws_an_alert_and_its_end_brings_it_back():
    story, failed = Story(RECEIVERS + "rules: [{notify: pager}]"), view("deployed", "failed")
    assert told(story, failed) == [("firing", "pager", "events")]
    story.memory = silence(story.memory, Silence(story.now + HOUR), None, story.now)
    assert told(story, failed) == [("withdrawn", "pager")]
    assert told(story, failed, after=HOUR) == [("firing", "pager", "events")]


def test_a_new_receiver_hears_of_what_is_already_firing():
    story, failed = Story(), view("deployed", "failed")
    told(story, failed)
    story.rules = rules(RECEIVERS)
    assert told(story, failed) == [("firing", "pager", "hook")]


@pytest.mark.parametrize(("allowed", "left"), [(True, {}), (False, {"ReleaseVanished": "firing"})])
def test_only_an_allowed_removal_stays_quiet_after_its_silence(allowed, left):
    story = Story()
    story.see(view("deployed"))
    story.memory = silence(story.memory, Silence(story.now + HOUR, allow_removal=allowed), None, story.now)
    assert "firing" not in story.see(view(objects=GONE)).values()
    assert story.see(view(objects={}), after=HOUR) == left


def test_many_notices_are_one_short_summary():
    story = Story()
    story.see(view("deployed", "failed"))
    (notice,) = announce(story.memory, story.rules, story.now).outbox
    many = [
        replace(notice, finding=replace(notice.finding, release=RELEASE._replace(name=f"r{n}"))) for n in range(300)
    ]
    title, body = summary(many)
    assert (title, len(body.splitlines())) == ("300 Helm releases: 300 ReleaseFailed firing", 17)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (RECEIVERS + "rules: [{notify: pagr}]", "did you mean 'pager'"),
        ("receivers: [{name: a}]", "exactly one of: alertmanager"),
        ("receivers: [{name: a, webhook: {url: 'http://s3cret', urlFile: /a}}]", "exactly one of: url"),
        ("receivers: [{name: a, webhook: {url: 'slack://s3cret'}}]", "must start with http"),
        ("receivers: [{name: a, webhook: {url: s3cret}}]", "must be a URL"),
        ("rules: [{labels: {severity: x}}]", "the guardian's own"),
        ("rules: [{labels: {my-team: x}}]", "bad label name"),
    ],
)
def test_a_mistake_about_receivers_is_named_without_the_url(text, said):
    with pytest.raises(RulesError, match=said) as caught:
        rules(text)
    assert "s3cret" not in str(caught.value)


def test_saved_rules_read_back_the_same():
    given = rules("rules: [{notify: [], labels: {team: a}, for: 90s}]")
    assert saved_rules(given.model_dump(mode="json", by_alias=True), "a store").rules == given.rules


class Unsteady(Store):
    """Fails on demand, as a store does when the API server is away."""

    stored, down = Stored(Memory(RELEASE), "0"), False

    def read(self, release):
        return self.stored

    def write(self, memory, version):
        if self.down:
            raise StoreError("away")
        if version != self.stored.version:
            raise Stale
        self.stored = Stored(memory, version + "+")
        return self.stored.version


def test_a_change_that_could_not_be_saved_is_made_again_over_someone_elses(monkeypatch):
    monkeypatch.setattr("guardian.store.ledger._REST", 0)
    store, failures = Unsteady(), []
    ledger = Ledger(store)
    ledger.on_failure, store.down = failures.append, True
    assert ledger.update(RELEASE, lambda memory: replace(memory, chart="mine")).chart == "mine"
    with pytest.raises(StoreError):
        ledger.update(RELEASE, lambda memory: replace(memory, revision=9), surely=True)
    store.stored, store.down = Stored(Memory(RELEASE, status="theirs"), "1"), False
    ledger.flush()
    assert (store.stored.memory, ledger.unsaved, len(failures)) == (
        Memory(RELEASE, chart="mine", status="theirs"),
        0,
        1,
    )


def test_only_work_that_has_stopped_beating_is_hung(monkeypatch):
    pulses, clock = Pulses(), [0]
    monkeypatch.setattr("guardian.daemon.loops.time.monotonic", lambda: clock[0])
    with pulses.working("the scan"):
        assert pulses.hung(HUNG_AFTER + 1) == ["the scan"]
        clock[0] = HUNG_AFTER
        pulses.beat()
        assert pulses.hung(HUNG_AFTER + 1) == []
    assert pulses.hung(9 * HUNG_AFTER) == []


def test_whoever_heard_that_it_fired_hears_that_it_ended():
    story, failed = Story(RECEIVERS), view("deployed", "failed")
    told(story, failed)
    story.rules = rules(RECEIVERS + "rules: [{notify: []}]")
    assert told(story, failed) == []
    assert told(story, view("superseded", "failed", "deployed")) == [("resolved", "pager", "hook", "events")]


def test_a_vanished_release_is_resolved_when_it_expires():
    story = Story()
    told(story, view("deployed"))
    told(story, view(objects=GONE))
    assert told(story, view(objects={}), after=30 * DAY) == [("resolved", "events")]
