"""What holds for every check."""

import copy

import pytest

from guardian.checks.data.state import HELD_DATA, DataHolder, HeldData
from guardian.checks.registry import FINDING_TYPES, REMEMBERED
from guardian.core.finding import FindingType
from guardian.core.memory import Memory
from guardian.core.repair import Permit
from guardian.core.view import Unseen
from guardian.health.pods import absent_object
from guardian.store.base import Damaged
from guardian.store.document import decode, encode
from tests.support.scenario import APP, CONFIG, RELEASE, RUNNING, Scenario, view

HELD = HeldData((DataHolder(APP, "a", True, True), DataHolder(CONFIG, "b", True, True)))


def test_every_declared_type_is_registered_once_and_is_a_singleton():
    assert sorted(FindingType.declared()) == sorted(FINDING_TYPES)
    assert all(FindingType.named(each.name) is each is copy.deepcopy(each) for each in FINDING_TYPES)


def test_no_two_checks_share_a_key():
    assert len({each.slot.key for each in REMEMBERED}) == len(REMEMBERED)


def test_a_state_is_stored_with_its_types_and_an_empty_one_leaves_no_trace():
    memory = HELD_DATA.put(Memory(RELEASE), HELD)
    assert HELD_DATA.of(decode(encode(memory), "here").memory) == HELD
    assert HELD_DATA.put(memory, HeldData()) == Memory(RELEASE)


def test_every_list_of_a_state_is_cut_to_fit():
    memory = HELD_DATA.put(Memory(RELEASE), HELD)
    assert max(each.longest_list(memory) for each in REMEMBERED) == 2
    for each in REMEMBERED:
        memory = each.cut_to(memory, 1)
    assert memory.checks == {"data": HeldData(HELD.holders[:1])}


def test_a_stored_finding_that_no_check_reports_is_damage():
    scenario = Scenario()
    assert scenario.see(view("failed")) == {"ReleaseFailed": "firing"}
    with pytest.raises(Damaged):
        decode(encode(scenario.memory).replace(b"ReleaseFailed", b"Unheard"), "here")


@pytest.mark.parametrize(
    ("message", "absent"),
    [
        ('secret "tls" not found', ("Secret", "tls")),
        ("couldn't find key a in ConfigMap edge/settings", None),
        ('error looking up service account edge/app: serviceaccount "app" not found', ("ServiceAccount", "app")),
        ("failed to sync secret cache: timed out waiting for the condition", None),
    ],
)
def test_a_diagnosis_names_the_object_that_pods_lack(message, absent):
    assert absent_object(message) == absent


@pytest.mark.parametrize(("namespace", "permits"), [("edge", ()), ("other", (Permit.OUTSIDE_NAMESPACE,))])
def test_a_finding_stores_the_permits_of_the_repair_that_it_offers(namespace, permits):
    scenario, lost, config = Scenario(), CONFIG._replace(namespace=namespace), view("deployed").declared[CONFIG]
    declared = {lost: config}
    scenario.see(
        view("deployed", objects=RUNNING | {lost: Unseen.ABSENT}, declared=declared, last_deployed_declared=declared)
    )
    (finding,) = decode(encode(scenario.memory), "here").memory.findings
    assert finding.hint_permits == permits
