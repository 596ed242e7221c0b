import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from guardian.commands.rules import command
from guardian.rules.sources import RulesError

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "rules" / "examples"
HEAD = "apiVersion: guardian/v1\n"
PENDING = "check: ReleasePending, namespace: a, release: b"
RULES = """
receivers: [{name: x, webhook: {urlFile: x}}, {name: y, webhook: {urlFile: y}}]
rules:
  - {name: quiet, match: {chart: toy}, ignore: true}
  - {name: flux, match: {targetNamespace: t, releaseSelector: team=web}, notify: y}
  - {name: by-name, match: {namespaceSelector: kubernetes.io/metadata.name=n}}
  - {name: oom, match: {kind: Job, name: j, cause: out-of-memory}}
  - {name: slow, check: ReleasePending, for: 1h}
  - {name: unstick, check: ReleasePending, match: {namespace: a}, repair: {action: unlock, after: 1m}}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(cases: str, rules: str = RULES):
        Path("c.yaml").write_text(cases)
        Path("r.yaml").write_text(HEAD + rules)
        return CliRunner().invoke(command, ["test", "c.yaml", "--rules", "r.yaml"])

    return run


def case(finding: str, expect: str, age: str = "0s") -> str:
    return f"{HEAD}cases:\n- finding: {{{finding}}}\n  age: {age}\n  expect: {{{expect}}}\n"


@pytest.mark.parametrize(
    ("finding", "age", "expect"),
    [
        (PENDING, "59m", "state: waiting, severity: critical, rule: slow, receivers: [], repair: none"),
        (PENDING, "1h", "state: firing, receivers: [y, x], repair: unlock"),
        (f"{PENDING}, chart: toy", "1d", "state: ignored, rule: quiet, receivers: [], repair: none"),
        (f"{PENDING}, targetNamespace: t, labels: {{team: web, e: ''}}", "15m", "rule: flux, receivers: y"),
        ("check: ReleaseFailed, namespace: n, release: b", "0s", "rule: by-name"),
        (
            "check: WorkloadFailing, namespace: a, release: b, kind: Job, name: j, cause: out-of-memory",
            "0s",
            "rule: oom",
        ),
        ("check: ReleaseVanished, namespace: a, release: b", "1d", "severity: info"),
    ],
)
def test_a_case_gets_what_a_real_finding_of_that_age_would(run, finding, age, expect):
    result = run(case(finding, expect, age))
    assert (result.exit_code, result.stdout) == (0, "c.yaml: 1 case against r.yaml; passed\n")


def test_a_failed_case_names_the_place_of_each_unmet_expectation_and_the_reason(run):
    result = run(case(PENDING, "state: firing, rule: slow, repair: unlock", "5m"))
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "c.yaml:5:19: this case expects state firing, and gets waiting (rule 'slow' decides)",
        "c.yaml:5:47: this case expects repair unlock, and gets none (rule 'unstick' repairs from 1h)",
        "c.yaml: 1 case against r.yaml; 1 failed",
    ]


@pytest.mark.parametrize("expect", ["severity: info", "rule: quiet", "receivers: []", "receivers: x", "repair: none"])
def test_every_expectation_can_fail(run, expect):
    assert run(case(PENDING, expect, "1h")).exit_code == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: there are no cases"),
        (HEAD + "cases: []", "1:1: there are no cases"),
        (case(PENDING, ""), "5:11: this case expects nothing"),
        (HEAD + f"cases: [{{finding: {{{PENDING}}}}}]", "2:9: 'expect' is missing"),
        (case(PENDING, "severty: info"), "5:12: unknown key 'severty'; did you mean 'severity'?"),
        (case(PENDING, "state: firing, state: waiting"), "duplicate key"),
        (case(PENDING, "receivers: "), "needs a value"),
        (case(PENDING, "repair: finish-uninstall"), "unknown repair"),
        (case(PENDING, "state: firing", "10"), "4:8: bad duration"),
        (case(f"{PENDING}, kind: Job", "state: firing"), "about a whole release"),
        (case(f"{PENDING}, cause: x", "state: firing"), "has no 'cause'"),
        (case("check: ReleaseVanished, namespace: a, release: b, cause: uninstall", "rule: x"), "'uninstalled'?"),
        (HEAD + "cases: " + "[" * 60 + "]" * 60, "nested deeper"),
        pytest.param("#" * (1 << 21), "the cases are larger", id="large"),
    ],
)
def test_a_mistake_in_the_cases_is_told_with_its_place(run, text, message):
    error = run(text).exception
    assert isinstance(error, RulesError)
    assert str(error).startswith("c.yaml:") and message in str(error)


def test_mistakes_in_cases_and_rules_are_told_together(run):
    assert [mistake.place.file for mistake in run("", "rule: []").exception.mistakes] == ["c.yaml", "r.yaml"]


def test_a_folder_without_cases_does_not_pass(tmp_path):
    assert "no cases" in str(CliRunner().invoke(command, ["test", str(tmp_path)]).exception)


@pytest.mark.parametrize("name", sorted(file.name for file in EXAMPLES.glob("*.yaml")))
def test_each_example_lints_in_silence_and_passes_its_cases(name):
    linted = CliRunner().invoke(command, ["lint", str(EXAMPLES / name)])
    assert (linted.exit_code, linted.stderr) == (0, "")
    tested = CliRunner().invoke(command, ["test", str(EXAMPLES / "cases" / name), "--rules", str(EXAMPLES / name)])
    assert tested.exit_code == 0, tested.output


def test_the_manuals_cases_pass_against_the_manuals_rules(run):
    rules, cases = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.DOTALL)
    assert run(cases, rules.removeprefix(HEAD)).exit_code == 0
