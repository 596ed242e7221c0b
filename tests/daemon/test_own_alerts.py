"""What receivers are told when the rules lose one safeguard after another."""

from guardian.core.notice import EVENTS
from guardian.core.times import DAY
from guardian.daemon.own_alerts import OwnAlerts
from tests.support.doubles import ManualClock
from tests.support.rig import Inbox, NoThreads, named
from tests.support.scenario import CLUSTER, rules

PROTECT, BACKUP = "protect: {namespace: edge}\n", "backup: {namespace: edge}\n"


class Guarding:
    """The guardian's own alerts, which start from these rules."""

    def __init__(self, text):
        self.clock, self.inbox = ManualClock(), Inbox()
        given = {"cluster": CLUSTER, "clock": self.clock, "leading": lambda: True, "runbook_base": ""}
        self.alerts = OwnAlerts(named("guardian"), rules(text), self.inbox, NoThreads(), keep_last_rules=True, **given)

    def change_to(self, text, after=60):
        """Returns the notices that the change causes."""
        self.clock.advance(after)
        self.inbox.notices = []
        self.alerts.sync(rules(text), "")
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
