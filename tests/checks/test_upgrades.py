"""Replacements and downgrades, their harmless twins, and which records may become the backup."""

from dataclasses import replace

import pytest

from guardian.backups.decision import is_harmful
from guardian.backups.keeper import Backups
from guardian.checks.upgrades import is_lower
from guardian.core.health import Health
from guardian.core.ids import ObjectId
from guardian.core.memory import Silence
from guardian.core.record import DeclaredObject
from guardian.core.repair import BackupNote
from guardian.core.times import HOUR
from guardian.core.view import NO_SURROUNDINGS, LiveObject, Unseen
from guardian.helm.codec import pack, wrap
from guardian.reconcile.accept import forget
from guardian.rules.match import matches
from tests.support.rig import Rig
from tests.support.scenario import APP, RELEASE, T0, Scenario, view

OTHER = ObjectId("apps", "Deployment", "edge", "other")
DATA = ObjectId("", "Namespace", "", "data")
REPLACED, DOWNGRADED = {"ReleaseReplaced": "firing"}, {"ReleaseDowngraded": "firing"}


def deployed(revision, chart="gateway", version="1.0.0", has=(APP,), gone=(), installed=T0, **body):
    declared = {obj: DeclaredObject("apps/v1" if obj.group else "v1", obj.kind, "", obj.name) for obj in has}
    objects = {obj: LiveObject(obj.name, health=Health(1, 1) if obj.group else None) for obj in has}
    seen = view(*["superseded"] * (revision - 1), "deployed", objects=objects, installed=installed)
    body = replace(seen.body, chart=chart, chart_version=version, objects=tuple(declared.values()), **body)
    around = NO_SURROUNDINGS._replace(objects=dict.fromkeys(gone, Unseen.ABSENT))
    return replace(
        seen,
        body=body,
        last_deployed_body=body,
        declared=declared,
        last_deployed_declared=declared,
        surroundings=around,
    )


WRONG = deployed(3, "other", "0.1.0", has=[OTHER])


def running(text="", **first):
    scenario = Scenario(text)
    assert scenario.see(deployed(2, **first)) == {}
    return scenario


def harmful(scenario, seen):
    return is_harmful(seen.last_deployed, seen.body, scenario.memory, scenario.rules, scenario.now)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (WRONG, REPLACED),
        (deployed(3, "renamed", "0.1.0", has=[APP, OTHER]), {}),
        (deployed(3, has=[OTHER]), {}),
        (deployed(3, "other", has=[OTHER], rollback=True), {}),
        (deployed(1, "other", has=[OTHER], restored=True), {}),
        (deployed(1, "other", has=[OTHER], installed=T0 + 5, install=True), {"ReleaseReinstalled": "firing"}),
        (deployed(3, version="0.9.0"), DOWNGRADED),
        (deployed(3, version="0.9.0", rollback=True), {}),
        (deployed(3, version="1.0.1"), {}),
        (deployed(1, install=True), DOWNGRADED),
    ],
)
def test_what_a_deploy_raises(after, expected):
    scenario = running()
    assert harmful(scenario, after) == (expected == REPLACED)
    assert scenario.see(after) == expected
    assert harmful(scenario, after) == (expected == REPLACED)


def test_a_downgrade_is_a_finding_for_an_hour():
    scenario, after = running(), deployed(3, version="0.9.0")
    scenario.see(after)
    assert scenario.see(after, HOUR - 1)
    assert scenario.see(after) == {}
    assert not harmful(scenario, after)


def test_a_replacement_lasts_through_further_upgrades_and_failed_reads_until_it_is_rolled_back():
    scenario = running("protect: {chart: gateway}")
    scenario.see(WRONG)
    assert scenario.see(replace(WRONG, known=False)) == REPLACED
    assert scenario.see(deployed(4, "other", "0.2.0", has=[OTHER])) == REPLACED
    assert matches(scenario.rules.protect[0], scenario.memory)
    assert scenario.see(deployed(5, rollback=True)) == {}


def test_forget_accepts_a_replacement():
    scenario = running("protect: {chart: gateway}")
    scenario.see(WRONG)
    scenario.memory = forget(scenario.memory, scenario.now)
    assert scenario.see(WRONG) == {}
    assert not harmful(scenario, WRONG)
    assert not matches(scenario.rules.protect[0], scenario.memory)


@pytest.mark.parametrize(("allow_removal", "expected"), [(True, {}), (False, {"ReleaseReplaced": "silenced"})])
def test_only_a_silence_that_allows_removal_accepts_a_replacement(allow_removal, expected):
    scenario = running()
    scenario.memory = replace(scenario.memory, silence=Silence(T0 + 100, allow_removal=allow_removal))
    assert scenario.see(WRONG) == expected


def test_a_replacement_that_a_rule_ignores_may_become_the_backup():
    assert not harmful(running("rules: [{check: ReleaseReplaced, ignore: true}]"), WRONG)


def test_data_that_a_replacement_lost_is_a_finding_of_its_own_only_after_the_rollback():
    scenario = running(has=[APP, DATA])
    assert scenario.see(deployed(3, "other", has=[OTHER], gone=[DATA])) == REPLACED
    assert "The data in Namespace data went too" in scenario.finding.message
    assert scenario.see(back := deployed(4, has=[APP, DATA], rollback=True)) == {"DataLost": "firing"}
    assert not harmful(scenario, back)


def test_an_upgrade_that_lost_data_is_harmful_until_the_loss_is_accepted():
    scenario, after = running(has=[APP, DATA]), deployed(3, gone=[DATA])
    assert harmful(scenario, after)
    assert scenario.see(after) == {"DataLost": "firing"}
    assert harmful(scenario, after)
    scenario.memory = forget(scenario.memory, scenario.now)
    assert not harmful(scenario, after)


@pytest.mark.parametrize(("chart", "revision"), [("other", 2), ("gateway", 3)])
def test_a_standby_copies_an_offered_record_unless_it_is_a_replacement(chart, revision):
    rig = Rig("backup: {chart: gateway}")
    rig.see(RELEASE, deployed(2))
    rig.cache.update(RELEASE, lambda memory: replace(memory, backup=BackupNote(2, "uid", "1", 100)))
    backups = Backups(None, rig.cache, rules=lambda: rig.rules, clock=rig.clock)
    labels = {"owner": "helm", "name": "ngf", "version": "3", "status": "deployed"}
    metadata = {"namespace": "edge", "name": "v3", "uid": "new", "resourceVersion": "9", "labels": labels}
    metadata["creationTimestamp"] = "2030-01-01T00:00:00Z"
    data = {"release": wrap(pack({"namespace": "edge", "chart": {"metadata": {"name": chart}}}), "secret")}
    assert backups.offer({"metadata": metadata, "data": data}, "secret")
    backups.keep(RELEASE, None)
    assert rig.cache.get(RELEASE).backup.revision == revision


@pytest.mark.parametrize(
    ("lower", "higher"),
    [("1.9.0", "1.10.0"), ("v1.0", "1.0.1"), ("1.0.0-rc.1", "1.0.0"), ("1.0.0-rc.2", "1.0.0-rc.10"), ("1-1", "1-a")],
)
def test_the_order_of_versions(lower, higher):
    assert (is_lower(lower, higher), is_lower(higher, lower)) == (True, False)


@pytest.mark.parametrize("pair", [("1.0.0+a", "1.0.0+b"), ("latest", "1.0.0")])
def test_versions_without_an_order(pair):
    assert not is_lower(*pair) and not is_lower(*reversed(pair))
