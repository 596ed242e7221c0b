import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.checks.records import RELEASE_PENDING
from guardian.core.finding import Severity
from guardian.core.ids import ReleaseId
from guardian.rules.load import load_rules, parse_rules
from guardian.rules.schema import Rules
from guardian.rules.sources import RulesError, Source

HEAD = "apiVersion: guardian/v1\n"
CLEAN = f"""{HEAD}# Café
expect:
  - {{namespace: edge, release: ngf}}
rules:
  - name: unstick
    check: [ReleasePending]
    match:
      namespace: ["dev-*"]
      down: false
      namespaceSelector: env in (dev, test)
    for: 1d1h30m5s
    severity: warning
"""


def parse(text: str) -> Rules:
    return parse_rules([Source("r.yaml", text)])


def mistakes(text: str) -> list[str]:
    with pytest.raises(RulesError) as caught:
        parse(text)
    return str(caught.value).splitlines()


def test_a_clean_file_means_what_it_says():
    rules = parse(CLEAN)
    (rule,) = rules.rules
    assert rules.expected == {ReleaseId("edge", "ngf")}
    assert (rule.check, rule.for_, rule.match.down) == ((RELEASE_PENDING,), 91805, False)
    assert rule.severity is Severity.WARNING


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "r").write_bytes(CLEAN.replace("\n", newline).encode(encoding))
    assert load_rules(tmp_path / "r") == parse(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("[ReleasePending]", "releasepending"),
        ('["dev-*"]', "dev-*"),
        ("warning", "WARNING"),
        ("false", "No"),
        ("  - {namespace", "  {namespace"),
        ("rules:", f"---\n---\n{HEAD}rules:"),
    ],
)
def test_other_ways_to_type_it_mean_the_same(clean, typed):
    assert parse(CLEAN.replace(clean, typed)) == parse(CLEAN)


@pytest.mark.parametrize(
    "text", ["", "# nothing yet\n", "---\n# no\n...\n", HEAD, HEAD + "rules:\n#  - {}\nexpect: []"]
)
def test_a_file_with_nothing_in_it_leaves_the_defaults(text):
    assert parse(text) == load_rules(None)


def test_words_that_yaml_would_type_stay_text():
    (rule,) = parse(HEAD + "rules: [{name: 22:00, match: {namespace: [no, on, 007], chart: 1.10}}]").rules
    assert (rule.name, rule.match.namespace, rule.match.chart) == ("22:00", ("no", "on", "007"), ("1.10",))


def test_a_rule_can_be_merged_into_another_whose_own_keys_win():
    _, second = parse(HEAD + "rules:\n- &a {name: a, for: 1m, severity: info}\n- {name: b, for: 2m, <<: *a}").rules
    assert (second.name, second.for_, second.severity) == ("b", 120, Severity.INFO)


def test_a_rule_with_no_name_is_called_by_its_number():
    assert [rule.name for rule in parse(HEAD + "rules: [{}, {}, {name: rule-1}]").rules] == [
        "rule-1+",
        "rule-2",
        "rule-1",
    ]


@pytest.mark.parametrize("text", ["", CLEAN, HEAD + "rules: [{for: 0s, ignore: yes, match: {}}]"])
def test_saved_rules_come_back_the_same(text):
    rules = parse(text)
    saved = json.dumps(rules.model_dump(mode="json", by_alias=True))
    assert Rules.model_validate(json.loads(saved)) == parse(saved) == rules


def test_a_mounted_configmap_is_read_once_in_name_order(tmp_path):
    (tmp_path / "..data").mkdir()
    for name in ("b.yml", "a.json", "c.yaml", ".c.yaml", "notes.txt"):
        (tmp_path / "..data" / name).write_text(json.dumps({"apiVersion": "guardian/v1", "rules": [{"name": name}]}))
        (tmp_path / name).symlink_to(Path("..data") / name)
    assert [rule.name for rule in load_rules(tmp_path).rules] == ["a.json", "b.yml", "c.yaml"]


@pytest.mark.parametrize(
    ("rule", "column", "message"),
    [
        ("{sevrity: info}", 4, "unknown key 'sevrity'; did you mean 'severity'?"),
        ("{for_: 1m}", 4, "did you mean 'for'?"),
        ("{namespace: a}", 4, "it belongs under 'match'"),
        ("{match: {target_namespace: a}}", 12, "did you mean 'targetNamespace'?"),
        ("{check: [ApiRemoved, ObjectMising]}", 24, "did you mean 'ObjectMissing'?"),
        ("{severity: high}", 14, "use one of info, warning, critical"),
        ("{for: 10}", 9, "bad duration '10'"),
        ("{for: 999999d}", 9, "at most 3650d"),
        ("{for: 1m, for: 2m}", 13, "duplicate key 'for'"),
        ("{ignore: ture}", 12, "did you mean 'true'?"),
        ("{match: null}", 11, "'match' needs a value"),
        ("{match: edge}", 11, "'match' must be a mapping"),
        ("{check: []}", 11, "at least one"),
        ("{match: {namespace: pr-.*}}", 23, "glob"),
        ("{match: {release: 'a, b'}}", 21, "write several as [a, b]"),
        ("{match: {name: a\xa0}}", 18, "U+00A0"),
        ("{match: {release: *-prod}}", 21, "put quotes"),
        ("{match: {releaseSelector: a b}}", 29, "not a label selector"),
        ("{match: {releaseSelector: !old }}", 29, "put quotes"),
        ("{name: caf\ufffd}", 10, "not UTF-8"),
        ("{name: a\x1b}", 11, "U+001B"),
        ("{<<: a}", 8, "only a mapping"),
        ("{[a]: b}", 4, "a key must be a word"),
        ("&loop [*loop]", 10, "no anchor"),
        ("a: b: c", 7, "not valid YAML"),
    ],
)
def test_a_mistake_is_told_with_its_place_and_a_way_out(rule, column, message):
    lines = mistakes(f"{HEAD}rules:\n- {rule}\n")
    assert any(line.startswith(f"r.yaml:3:{column}: ") and message in line for line in lines), lines


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules: []", "'apiVersion' is missing"),
        ("apiversion: guardian/v1", "did you mean 'apiVersion'?"),
        ("apiVersion: guardian/v2", "did you mean 'guardian/v1'?"),
        ("- a", "the file must be a mapping"),
        (HEAD + "expect: [{namespace: a, release: 'b*'}]", "exact name"),
        (HEAD + "expect: [{namespace: a, release: NGF}]", "a-z"),
        (HEAD + "rules:\n\t- {}", "not tabs"),
    ],
)
def test_one_slip_is_one_line(text, message):
    (line,) = mistakes(text)
    assert message in line


def test_all_mistakes_in_all_files_are_told_at_once(tmp_path):
    (tmp_path / "a.yaml").write_text(HEAD + "rules:\n- {name: x, for: soon, severity: loud}")
    (tmp_path / "b.yaml").write_text("[")
    (tmp_path / "c.yaml").symlink_to("gone")
    (tmp_path / "d.yaml").write_text(HEAD + "rules:\n- {name: x}")
    with pytest.raises(RulesError) as caught:
        load_rules(tmp_path)
    assert [Path(mistake.place.file).stem for mistake in caught.value.mistakes] == list("aabcd")
    assert f"d.yaml:3:10: duplicate rule name, first at {tmp_path}/a.yaml:3:10" in str(caught.value)


@pytest.mark.parametrize(
    "form",
    ["URL", "URL: a", "a: URL", "a: 'URL", "a: !URL", "a: *URL", "expect: URL", "rules: [{URL}]"]
    + [f"rules: [{{{key}: URL}}]" for key in ("check", "for", "severity", "ignore", "match")]
    + [f"rules: [{{match: {{{key}: URL}}}}]" for key in ("namespace", "releaseSelector")],
)
def test_a_misplaced_secret_is_not_quoted(form):
    assert "hunter2" not in "".join(mistakes(HEAD + form.replace("URL", "https://example.com/hunter2")))


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("#" * (1 << 20) + "\n", "larger than 1 MiB", id="large"),
        pytest.param("[" * 500_000, "deeper than 50", id="deep"),
        pytest.param(TOWER, "deeper than 50", id="deep by aliases"),
        pytest.param(LAUGHS, "aliases expand", id="many aliases"),
        pytest.param(f"[&a {'x' * 100_000}, {'*a,' * 100}]", "aliases expand", id="long text repeated"),
    ],
)
def test_rules_past_a_limit_are_refused(text, message):
    (line,) = mistakes(text)
    assert message in line


def test_a_flood_of_mistakes_is_cut_short():
    lines = mistakes(HEAD + "rules:\n" + "- a\n" * 1500)
    assert (len(lines), lines[-1]) == (1001, "r.yaml:1003:3: and 500 more from here on")


def test_a_pipe_a_huge_file_and_a_missing_one_are_refused_by_name(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 1 << 33)
    for name, message in (("pipe", "not a regular file"), ("huge", "1 MiB"), ("gone", "no such file")):
        with pytest.raises(RulesError, match=f"{name}:.*{message}"):
            load_rules(tmp_path / name)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("[]{}:,-&*!|>'\"#%?~<\\ \n\t\x85\ufeffa1é", max_size=4))
def test_any_slip_of_the_hand_gives_rules_or_placed_mistakes(at, lost, typed):
    try:
        parse(CLEAN[:at] + typed + CLEAN[at + lost :])
    except RulesError as error:
        assert all(mistake.place.line and mistake.place.column for mistake in error.mistakes)


def test_the_tail_of_an_unquoted_url_is_not_quoted_as_a_key():
    with pytest.raises(RulesError, match="unknown key;") as refusal:
        parse_rules([Source("r", "apiVersion: guardian/v1\nreceivers: {name: a, webhook: {url: http://a/b,SECRET}}")])
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "is_values"),
    [
        ((Path(__file__).parents[2] / "deploy/chart/values.yaml").read_text(), True),
        ("rules:\n  protect: [{namespace: prod}]\n", True),
        ("rules:\n  apiVersion: guardian/v1\n  rules: [{check: ReleaseFailed}]\n", True),
        ("image: {repository: mine}\n", True),
        ("rules: {check: ReleaseFailed}\n", False),
        ("rules: [{check: ReleaseFailed}]\n", False),
        (f"{HEAD}backups: []\n", False),
    ],
    ids=range(7),
)
def test_the_charts_values_are_named_as_such(text, is_values):
    (line,) = mistakes(text)
    assert ("looks like the chart's values" in line) == is_values
