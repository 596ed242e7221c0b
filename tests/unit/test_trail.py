"""The audit trail: folding, eviction, gaps, and changes of the rules."""

import csv
import io

from guardian.cli.trail_csv import as_csv
from guardian.model.finding import Actor
from guardian.model.memory import Memory
from guardian.model.times import DAY
from tests.unit.rig import Rig, named
from tests.unit.scenario import RELEASE, T0, Scenario, rules, view

ALICE, BOB = Actor("alice", "admission"), Actor("bob", "admission")


def test_215_refusals_fold_into_one_entry_and_another_users_do_not_join_it():
    memory = Memory(RELEASE).with_entry(T0, "installed", "Revision 1 was installed.")
    for second in range(215):
        memory = memory.with_entry(T0 + second, "refused", "It was refused.", actor=ALICE)
    memory = memory.with_entry(T0 + 300, "refused", "It was refused.", actor=BOB)
    assert [(entry.event, entry.count) for entry in memory.trail] == [
        ("installed", 1),
        ("refused", 215),
        ("refused", 1),
    ]
    assert (memory.trail[1].began, memory.trail[1].time, memory.entries) == (T0, T0 + 214, 217)


def test_stdout_gets_each_repeat_once(capsys):
    rig = Rig()
    for repeats in (0, 1, 3):
        for _ in range(repeats):
            rig.cache.update(RELEASE, lambda memory: memory.with_entry(T0, "refused", "It was refused."))
        rig.see(RELEASE, view("deployed"))
        rig.save()
    assert capsys.readouterr().out.count('"event": "refused"') == 4


def test_noise_never_evicts_a_deploy_and_what_it_evicts_is_a_gap():
    memory = Memory(RELEASE).with_entry(T0, "installed", "Revision 1 was installed.")
    for number in range(215):
        memory = memory.with_entry(T0 + 1 + number, "refused", f"Deleting object {number} was refused.")
    gap, first, *rest = memory.trail_with_gaps
    assert (first.event, len(rest)) == ("installed", 200)
    assert (gap.event, gap.began, gap.time) == ("gap", T0 + 1, T0 + 15)
    assert "no room for 15 entries" in gap.message


def test_a_change_of_the_rules_is_an_entry_only_for_the_releases_that_it_touches():
    rig, other = Rig("rules: [{name: ours, match: {release: ngf}, severity: info}]"), named("other")
    for text in (None, "rules: [{name: ours, match: {release: ngf}, ignore: true}]"):
        rig.rules = rules(text) if text else rig.rules
        for release in (RELEASE, other):
            rig.see(release, view("deployed"))
    assert (rig.events(RELEASE), rig.events(other)) == (["installed", "rules-changed"], ["installed"])
    assert "rule ours" in rig.cache.get(RELEASE).trail[-1].message


def test_a_vanished_release_is_kept_for_the_stores_retention():
    rig = Rig()
    rig.store.own_retention = 90 * DAY
    gone = view("uninstalled", objects={})
    rig.see(RELEASE, view("deployed"))
    rig.see(RELEASE, gone)
    for days, checks in ((89, ["ReleaseVanished"]), (2, [])):
        rig.clock.advance(days * DAY)
        rig.see(RELEASE, gone)
        assert rig.checks(RELEASE) == checks


def test_a_spreadsheet_gets_text_and_no_formula():
    scenario = Scenario()
    scenario.see(view("deployed"))
    memory = scenario.memory.with_entry(T0, "refused", '=SUM(A1),"x"', actor=Actor("@alice", "admission"))
    row = list(csv.DictReader(io.StringIO(as_csv("prod", [(RELEASE, entry) for entry in memory.trail]))))[-1]
    assert (row["message"], row["user"], row["cluster"]) == ('\'=SUM(A1),"x"', "'@alice", "prod")
