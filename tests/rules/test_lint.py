import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from guardian.commands.rules import command
from guardian.rules.lint import warnings
from guardian.rules.load import parse_rules
from guardian.rules.sources import RulesError, Source
from tests.support.command import Guardian

ROOT = Path(__file__).parents[2]
HEAD = "apiVersion: guardian/v1\n"
SCHEMA = (ROOT / "rules/schema.json").read_text()
EDITOR = jsonschema.Draft202012Validator(json.loads(SCHEMA))


def warned(rules: str, extra: str = "") -> list[str]:
    return warnings(parse_rules([Source("r", f"{HEAD}rules: [{rules}]\n{extra}")]))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("{name: all}, {check: ApiRemoved}", "decided earlier, by 'all'"),
        ("{match: {namespace: 'pr-*'}}, {match: {namespace: [pr-1, 'pr-2?'], chart: a}}", "decided earlier"),
        ("{match: {release: '*'}}, {}", "decided earlier"),
        ("{check: ApiRemoved}, {check: ReleaseFailed}, {check: [ApiRemoved, ReleaseFailed]}", "'rule-1', 'rule-2'"),
        ("{match: {down: true}}, {match: {down: false}}, {}", "'rule-1', 'rule-2'"),
        ("{match: {releaseSelector: a=b}}, {match: {releaseSelector: 'c,a in (b)'}}", "decided earlier"),
        ("{check: ReleasePending, match: {name: ngf}}", "did you mean 'release'?"),
        ("{check: [ReleaseFailed, ObjectMissing], match: {kind: Job}}", "never apply to ReleaseFailed"),
        ("{check: ObjectRecreated, match: {cause: a}}", "has no 'cause'"),
        ("{check: ReleaseVanished, match: {cause: uninstall}}", "did you mean 'uninstalled'?"),
        ("{check: ReleaseVanished, match: {cause: [unknown, neverseen]}}", "did you mean 'never-seen'?"),
        ("{match: {namespaceSelector: 'env=a,env=b'}}", "no labels satisfy"),
        ("{ignore: true, for: 0s}", "do nothing"),
    ],
)
def test_a_rule_that_cannot_do_what_it_says_is_warned_of(rules, message):
    (line,) = warned(rules)
    assert message in line


@pytest.mark.parametrize(
    "rules",
    [
        "{check: ApiRemoved}, {}",
        "{match: {namespace: 'pr-?'}}, {match: {namespace: 'pr-*'}}",
        "{match: {namespace: 'a*'}}, {match: {namespace: '[ab]'}}",
        "{match: {namespace: '*a*'}}, {match: {namespace: '[ab]'}}",
        "{match: {kind: '*'}}, {}",
        "{match: {down: true}}, {}",
        "{match: {namespaceSelector: 'a,b'}}, {match: {namespaceSelector: a}}",
        "{match: {releaseSelector: 'a,a!=b,c>1'}}",
        "{check: WorkloadFailing, match: {cause: Anything}}",
        "{check: ReleaseVanished, match: {cause: 'n*'}}",
    ],
)
def test_a_rule_that_can_apply_is_left_alone(rules):
    assert warned(rules) == []


def test_a_rule_after_an_ignore_still_applies_to_an_expected_release():
    rules = "{ignore: true}, {check: ReleaseVanished, severity: info}"
    assert warned(rules)
    assert not warned(rules, "expect: {namespace: a, release: b}")


UNLOCK = "{check: ReleasePending, match: {namespace: a}, repair: {action: unlock}}"
ENFORCE = "repairs: {mode: enforce}\n"


def test_a_repair_is_shadowed_only_by_an_ignore_or_another_repair():
    assert warned(f"{{severity: info}}, {UNLOCK}", ENFORCE) == []
    for earlier in "{ignore: true}", UNLOCK:
        (line,) = warned(f"{earlier}, {UNLOCK}", ENFORCE)
        assert "decided earlier, by 'rule-1'" in line


def test_an_ignore_stops_the_restore_of_an_expected_release_though_not_its_alert():
    restore = "{check: ReleaseVanished, match: {namespace: a}, repair: {action: restore}}"
    (line,) = warned(f"{{ignore: true}}, {restore}", ENFORCE + "expect: {namespace: a, release: b}")
    assert "can never repair" in line


def test_a_mode_left_at_dry_run_is_warned_of_once_and_a_chosen_one_is_not():
    rules = f"{UNLOCK}, {UNLOCK.replace(': a}', ': b}')}"
    (line,) = warned(rules, "repairs: {haltAbove: 3}")
    assert "left at dry-run" in line
    assert warned(rules, "repairs: {mode: dry-run}") == []


def test_lint_passes_the_defaults_in_silence():
    result = CliRunner().invoke(command, ["lint", str(ROOT / "rules/default.yaml")])
    assert (result.exit_code, result.stderr) == (0, "")


def test_lint_puts_warnings_on_stderr_with_their_place_and_still_passes(tmp_path):
    (tmp_path / "r.yaml").write_text(HEAD + "rules:\n- name: a\n- name: b\n")
    result = CliRunner().invoke(command, ["lint", str(tmp_path)])
    assert result.exit_code == 0
    assert result.stderr.startswith(f"{tmp_path}/r.yaml:4:3: warning: rule 'b' can never apply")
    assert "2 rules" in result.stdout


def test_lint_fails_on_a_mistake(tmp_path):
    (tmp_path / "r.yaml").write_text("rules: []")
    assert isinstance(CliRunner().invoke(command, ["lint", str(tmp_path)]).exception, RulesError)


def test_the_committed_schema_is_what_the_command_prints():
    assert CliRunner().invoke(command, ["schema"]).stdout == SCHEMA
    EDITOR.check_schema(json.loads(SCHEMA))


@pytest.mark.parametrize(
    ("body", "valid"),
    [
        ("rules:", True),
        ("expect: {namespace: 2024, release: a.b}", True),
        ("rules: [{check: ApiRemoved, for: 10m, ignore: true, match: {namespace: 'pr-*', down: no}}]", True),
        ("rules: [{check: [apiremoved], severity: Info, ignore: 'yes', match: {kind: [Job]}}]", True),
        ("rule: []", False),
        ("expect: [{namespace: a}]", False),
        ("rules: [{check: Gone}]", False),
        ("rules: [{check: []}]", False),
        ("rules: [{for: 10}]", False),
        ("rules: [{match: null}]", False),
        ("rules: [{match: {namespace: A}}]", False),
    ],
)
def test_an_editor_and_the_loader_agree(body, valid):
    assert EDITOR.is_valid(yaml.safe_load(HEAD + body)) is valid
    if valid:
        parse_rules([Source("r", HEAD + body)])
    else:
        with pytest.raises(RulesError):
            parse_rules([Source("r", HEAD + body)])


@pytest.mark.parametrize("page", ["rules.md", "repairs.md", "alerts.md"])
def test_the_manuals_examples_are_valid(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    examples = [block for block in blocks if "\ncases:" not in block]
    assert examples
    for example in examples:
        assert warnings(parse_rules([Source("example", example)])) == []
        EDITOR.validate(yaml.safe_load(example))


@pytest.mark.parametrize(
    ("rule", "receiver", "copied", "message"),
    [
        ("{}", "findings: false", "team", "gets nothing"),
        ("{notify: chat}", "findings: false, events: failed", "team", "alerts nobody"),
        ("{}", "findings: true", "owner", "Helm reserves"),
        ("{notify: chat}", "events: failed", "team", None),
        ("{}", "findings: false, events: failed", "team", None),
    ],
)
def test_routing_that_reaches_nobody(rule, receiver, copied, message):
    receivers = f"receivers: [{{name: chat, webhook: {{url: 'http://127.0.0.1'}}, {receiver}}}]"
    lines = warned(rule, f"{receivers}\ncopyLabels: {{namespace: owner, release: {copied}}}")
    assert [message in line for line in lines] == ([True] if message else [])


def test_a_folder_without_a_rules_file_is_not_called_valid(tmp_path):
    guardian = Guardian(None, (), tmp_path)
    (tmp_path / "rules.yaml.txt").write_text(HEAD)
    assert "has no file that ends in .yaml" in guardian.run("rules", "lint", tmp_path).error()
    (tmp_path / "rules.yaml").write_text(HEAD)
    assert guardian.run("rules", "lint", tmp_path).code == 0
