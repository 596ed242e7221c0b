"""What receivers are told when the rules lose one safeguard after another."""

import json
from pathlib import Path

from guardian.alerts.own import OwnAlerts
from guardian.alerts.receivers.base import NotifierContext
from guardian.core.notice import EVENTS
from guardian.core.times import DAY
from guardian.daemon.problems import rules_refused
from guardian.store.document import decode_own_alerts, encode_own_alerts
from tests.support.doubles import ManualClock
from tests.support.rig import Inbox, NoThreads, named
from tests.support.scenario import CLUSTER, rules

PROTECT, BACKUP = "protect: {namespace: edge}\n", "backup: {namespace: edge}\n"
FORMAT_2 = json.loads((Path(__file__).parents[1] / "data/memory/format-2-notices.json").read_text())


class Guarding:
    """The guardian's own alerts, which start from these rules."""

    def __init__(self, text):
        self.clock, self.inbox = ManualClock(), Inbox()
        given = {"context": NotifierContext(CLUSTER, ""), "clock": self.clock, "leading": lambda: True}
        self.alerts = OwnAlerts(named("guardian"), rules(text), self.inbox, NoThreads(), **given)

    def change_to(self, text, after=60, problems=()):
        """Returns the notices that the change causes."""
        self.clock.advance(after)
        self.inbox.notices = []
        self.alerts.sync(rules(text), problems)
        self.alerts.senders.by_name[EVENTS].send_round()
        return [f"{notice.status} {notice.finding.cause}" for notice in self.inbox.notices]


def test_protection_that_ends_soon_after_the_backups_is_announced_too():
    guarding = Guarding(PROTECT + BACKUP)
    assert guarding.change_to(PROTECT) == ["firing backup"]
    assert guarding.change_to("") == ["firing protect"]
    assert guarding.change_to("") == []


def test_the_alert_stays_until_every_lost_part_is_back():
    guarding = Guarding(PROTECT + BACKUP)
    assert guarding.change_to("") == ["firing protect"]
    assert guarding.change_to(PROTECT) == []
    assert guarding.change_to(PROTECT + BACKUP) == ["resolved protect"]


def test_a_part_that_was_removed_days_ago_does_not_hold_a_new_alert_open():
    guarding = Guarding(PROTECT + BACKUP)
    guarding.change_to(PROTECT)
    guarding.change_to(PROTECT, after=2 * DAY)
    assert guarding.change_to("") == ["firing protect"]
    assert guarding.change_to(PROTECT) == ["resolved protect"]


def test_a_problem_is_announced_once_and_resolved_by_the_next_leader():
    first, second, problems = Guarding(""), Guarding(""), [rules_refused("line 1: no such key")]
    assert first.change_to("", problems=problems) == ["firing None"]
    second.alerts.take_over(decode_own_alerts(encode_own_alerts(first.alerts.state), "the store"), rules(""))
    assert second.change_to("", problems=problems) == []
    assert second.change_to("") == ["resolved None"]
    assert encode_own_alerts(second.alerts.state) == ""


def test_an_own_alert_of_format_2_is_delivered_once_and_waits_for_every_lost_part():
    guarding = Guarding("")
    guarding.alerts.take_over(decode_own_alerts(FORMAT_2["own_alerts"], "the sample"), rules(""))
    assert guarding.change_to("") == ["firing protect"]
    assert guarding.change_to(PROTECT) == []
    assert guarding.change_to(PROTECT + BACKUP) == ["resolved protect"]
