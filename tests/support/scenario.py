"""Builds views of one release, and replays them through the real judging code."""

from dataclasses import replace

from guardian.alerts.announce import announce
from guardian.core.health import Health
from guardian.core.hints import Hints
from guardian.core.ids import Cluster, ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body, DeclaredObject, Record
from guardian.core.view import LiveObject, ReleaseView, Unseen
from guardian.reconcile.judge import judge
from guardian.rules.load import parse_rules
from guardian.rules.sources import Source

T0 = 1_800_000_000.0
CLUSTER = Cluster("prod", "1a2b3c4d")
RELEASE = ReleaseId("edge", "ngf")
APP = ObjectId("apps", "Deployment", "edge", "ngf")
CONFIG = ObjectId("", "ConfigMap", "edge", "ngf")
DECLARED = {
    APP: DeclaredObject("apps/v1", "Deployment", "", "ngf"),
    CONFIG: DeclaredObject("v1", "ConfigMap", "", "ngf"),
}
RUNNING = {APP: LiveObject("app", health=Health(1, 1)), CONFIG: LiveObject("config")}
GONE = dict.fromkeys(RUNNING, Unseen.ABSENT)


def rules(text=""):
    return parse_rules([Source("rules.yaml", f"apiVersion: guardian/v1\n{text}")])


def view(*statuses, objects=RUNNING, installed=T0, **changes):
    """One record for each status, from revision 1."""
    records = tuple(
        Record(RELEASE, n, status, "secret", f"v{n}", f"{installed}-{n}", status, installed + n, installed + n, {})
        for n, status in enumerate(statuses, 1)
    )
    result = ReleaseView(
        RELEASE,
        True,
        records,
        objects=objects,
        searched=True,
        namespace=LiveObject("ns"),
        namespace_labels={},
        manager="",
    )
    if records:
        body = Body(100, namespace="edge", chart="gateway", chart_version="1.0.0", first_deployed=installed)
        last_deployed = next(
            (record for record in reversed(records) if record.status in ("deployed", "superseded")), None
        )
        result = replace(result, body=body, declared=DECLARED)
        if last_deployed:
            result = replace(
                result, last_deployed=last_deployed, last_deployed_body=body, last_deployed_declared=DECLARED
            )
    return replace(result, **changes)


class Scenario:
    def __init__(self, text=""):
        self.rules, self.memory, self.now = rules(text), Memory(RELEASE), T0 + 10

    def see(self, seen, after=1):
        """The findings, as check and state."""
        self.now += after
        self.memory = judge(self.memory, seen, self.rules, Hints(), self.now) or Memory(RELEASE)
        return {finding.check.name: finding.state for finding in self.memory.findings}

    @property
    def finding(self):
        (only,) = self.memory.findings
        return only

    @property
    def events(self):
        return [entry.event for entry in self.memory.trail]


def firing_notice():
    """Returns the notice of a failed upgrade in CLUSTER."""
    scenario = Scenario()
    scenario.see(view("deployed", "failed"))
    [notice] = announce(scenario.memory, scenario.rules, scenario.now, CLUSTER).delivery.outbox
    return notice
