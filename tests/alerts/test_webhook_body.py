"""The webhook's body is a documented format."""

from guardian.alerts.receivers.base import NotifierContext
from guardian.alerts.receivers.webhook import WebhookNotifier
from guardian.core.notice import RepairNotice
from guardian.core.repair import Action, Outcome, Permit, Result
from guardian.rules.receivers import Endpoint
from sandbox.receiver import RecordingReceiver
from tests.support.scenario import CLUSTER, firing_notice


def test_a_repair_is_posted_with_only_its_documented_fields():
    outcome = Outcome(Action.RESTORE, Result.HELD, "It is held.", lifted_by=(Permit.FORCE,))
    with RecordingReceiver() as receiver:
        notifier = WebhookNotifier(Endpoint(url=receiver.url), NotifierContext(CLUSTER, ""))
        notifier.send([RepairNotice(firing_notice().finding, outcome, time=0)])
    documented = {"action": "restore", "result": "held", "message": "It is held.", "rule": None, "refused": False}
    assert [body["repair"] for body in receiver.bodies] == [documented]
