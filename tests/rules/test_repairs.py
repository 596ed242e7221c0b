import math

import pytest

from guardian.checks.objects import OBJECT_MISSING
from guardian.core.finding import Finding
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.rules.decide import repair_due, wants_backup
from guardian.rules.load import parse_rules, saved_rules
from guardian.rules.schema import Rules
from guardian.rules.sources import RulesError, Source

MEMORY = Memory(ReleaseId("a", "b"))


def parse(text: str) -> Rules:
    return parse_rules([Source("r", f"apiVersion: guardian/v1\n{text}")])


def rule(repair: str, check: str = "ObjectMissing", match: str = "namespace: a") -> str:
    return f"{{check: {check}, match: {{{match}}}, repair: {{{repair}}}}}"


def test_left_to_themselves_repairs_are_cautious():
    rules = parse(f"rules: {rule('action: restore')}")
    settings, repair = rules.repairs, rules.rules[0].repair
    assert (settings.mode, settings.per_release, settings.total) == ("dry-run", (2, 86400), (5, 3600))
    assert (settings.halt_above, repair.after, repair.outside_namespace, repair.volumes) == (10, 1800, False, False)


def test_the_repair_keys_survive_being_saved_by_a_daemon():
    repair = rule("action: Restore, after: 0s, outsideNamespace: yes, volumes: true")
    rules = parse(f"repairs: {{mode: enforce, total: 3/90m, haltAbove: 0}}\nbackup: {{chart: c}}\nrules: {repair}")
    saved = saved_rules(rules.model_dump(mode="json", by_alias=True), "a store")
    assert (saved.repairs.mode, saved.repairs.total, saved.repairs.halt_above) == ("enforce", (3, 5400), 0)
    assert (saved.rules[0].repair, saved.backup) == (rules.rules[0].repair, rules.backup)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repairs: {mode: enforced}", "did you mean 'enforce'?"),
        ("repairs: {total: 5}", "like 2/24h"),
        ("repairs: {perRelease: 2/0s}", "like 2/24h"),
        ("repairs: {perRelease: 2/31d}", "at most 30d"),
        ("repairs: {haltAbove: -1}", "whole number"),
        ("repairs: {}\n---\napiVersion: guardian/v1\nrepairs: {}", "given twice, first at r:2"),
        ("backup: {name: b}", "did you mean 'release'?"),
        ("backup: {down: true}", "picks whole releases"),
        ("rules: {check: ReleasePending, repair: {action: unlock}}", "needs 'check' and 'match'"),
        ("rules: {match: {namespace: a}, repair: {action: unlock}}", "needs 'check' and 'match'"),
        (f"rules: {rule('action: restore', match='')}", "needs 'check' and 'match'"),
        (f"rules: {rule('action: restore', check='ObjectMissing, ignore: on')}", "both ignore and repair"),
        (f"rules: {rule('after: 1m')}", "'action' is missing"),
        (f"rules: {rule('action: finish-uninstall', 'ReleaseUninstalling')}", "by hand only"),
        (f"rules: {rule('action: map-apis', 'ApiRemoved')}", "by hand only"),
        (f"rules: {rule('action: unlock', '[ReleasePending, releasefailed]')}", "unlock is not for ReleaseFailed"),
        (f"rules: {rule('action: restore, outsideNamespace: true', match='release: b')}", "literal 'namespace'"),
        (f"rules: {rule('action: restore, outsideNamespace: YES', match='namespace: [a, b*]')}", "literal 'namespace'"),
    ],
)
def test_a_mistake_about_repairs_is_told_once(text, message):
    with pytest.raises(RulesError) as caught:
        parse(text)
    (mistake,) = caught.value.mistakes
    assert message in mistake.message


@pytest.mark.parametrize(
    ("earlier", "due"),
    [
        ("{severity: info}", 160),
        ("{for: 1h}", 3600),
        ("{ignore: true}", math.inf),
        (rule("action: restore, after: 0s"), 100),
    ],
)
def test_the_first_rule_with_a_repair_sets_its_time_unless_an_ignore_comes_first(earlier, due):
    rules = parse(f"rules: [{earlier}, {rule('action: restore, after: 1m')}]")
    finding = Finding(OBJECT_MISSING, MEMORY.release, "", "", since=0, first_seen=100)
    assert repair_due(rules, finding, MEMORY) == due


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", False),
        ("backup: {namespace: a}", True),
        ("backup: {namespace: other}", False),
        (f"rules: {rule('action: restore', match='namespace: a, kind: Service, down: true')}", True),
        (f"rules: {rule('action: restore', match='namespace: other')}", False),
        (f"rules: {rule('action: unlock', 'ReleasePending')}", False),
    ],
)
def test_only_a_release_that_is_selected_or_may_be_restored_is_backed_up(text, wanted):
    assert wants_backup(parse(text), MEMORY) is wanted
