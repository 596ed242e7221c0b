import json
import re
import shlex
import textwrap
from pathlib import Path

import click
import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from guardian.checks.registry import FINDING_TYPES
from guardian.commands.main import main

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
PAGES = [
    *(ROOT / name for name in ("README.md", "ARCHITECTURE.md", "CHANGELOG.md", "CONTRIBUTING.md", "SOAK.md")),
    *sorted((ROOT / "docs").glob("*.md")),
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# A command begins a line, or follows a prompt, a pipe or a colon. It ends at a pipe, a redirection or a comment.
COMMAND = re.compile(r"(?:^ *|[$|:] )(?:helm )?guardian ([^|<>#\n]+)", re.MULTILINE)
RUNBOOK_PARTS = ["Meaning", "Impact", "Diagnosis", "Fix"]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return [textwrap.dedent(source) for language, source in FENCE.findall(page.read_text()) if language == "yaml"]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page):
    """Returns the arguments of each `guardian` command, in the code blocks and between backticks."""
    blocks = [source.replace("\\\n", " ") for _, source in FENCE.findall(page.read_text())]
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    return [line.strip() for text in blocks + spans for line in COMMAND.findall(text)]


def parse(line):
    """Raises a UsageError for an unknown command or option, a wrong choice, or a surplus argument. It runs nothing.

    A sentence may name a command without its arguments, or end with an option that lacks its value.
    """
    words = shlex.split(re.sub(r"\[[A-Z \[\]]+\]|\.\.\.", "", line))
    command, context = main, click.Context(main)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(context, name := words.pop(0))
        if command is None:
            raise click.UsageError(f"no command {name}")
        context = click.Context(command, parent=context, **command.context_settings)
    words += ["VALUE"] if _lacks_value(command, words) else []
    given, surplus, _ = command.make_parser(context).parse_args(words)
    if surplus:
        raise click.UsageError(f"surplus arguments {surplus}")
    for parameter in command.params:
        value = given.get(parameter.name)
        if isinstance(parameter.type, click.Choice) and isinstance(value, str) and value != "VALUE":
            parameter.type.convert(value, parameter, context)


def _lacks_value(command, words):
    options = (each for each in command.params if isinstance(each, click.Option) and not each.is_flag)
    return any(word in option.opts for option in options for word in words[-1:])


def section(page, heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", prose(page), re.MULTILINE | re.DOTALL)[1]


def runbook_parts(text):
    return re.findall(r"^\*\*([\w ]+)\.\*\*", text, re.MULTILINE)[: len(RUNBOOK_PARTS)]


def over(defaults, values):
    if isinstance(defaults, dict) and isinstance(values, dict):
        return defaults | {key: over(defaults.get(key), value) for key, value in values.items()}
    return values


def guardian(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert (result.exit_code, result.stderr) == (0, ""), result.output


@EACH_PAGE
def test_every_example_of_rules_cases_or_values_is_valid(page, tmp_path):
    """Cases are put to the rules above them. An example with no apiVersion is the chart's values."""
    rules, cases = tmp_path / "rules.yaml", tmp_path / "cases.yaml"
    for source in examples(page):
        document = yaml.safe_load(source)
        if "cases" in document:
            cases.write_text(source)
            guardian("rules", "test", cases, "--rules", rules)
            continue
        if "apiVersion" not in document:
            schema = json.loads((CHART / "values.schema.json").read_text())
            jsonschema.validate(over(yaml.safe_load((CHART / "values.yaml").read_text()), document), schema)
            source = json.dumps({"apiVersion": "guardian/v1", **document.get("rules", {})})
        rules.write_text(source)
        guardian("rules", "lint", rules)


@EACH_PAGE
def test_every_relative_link_leads_to_a_file_and_its_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@EACH_PAGE
def test_every_guardian_command_parses(page):
    refused = {}
    for line in command_lines(page):
        try:
            parse(line)
        except click.UsageError as error:
            refused[line] = error.message
    assert not refused


@pytest.mark.parametrize("line", ["chek", "backup dump", "check --fial-on info", "repair a --action undo", "wait a b"])
def test_a_wrong_command_does_not_parse(line):
    with pytest.raises(click.UsageError):
        parse(line)


def test_commands_are_found_in_sentences_lists_and_pipes(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `guardian check\n-A`.\n\n1. Then:\n\n   ```sh\n   cat a | guardian backup import - > b\n   ```\n"
    )
    assert command_lines(page) == ["backup import -", "check -A"]


@pytest.mark.parametrize("check", FINDING_TYPES)
def test_every_check_has_a_runbook(check):
    runbook = section(ROOT / "docs/checks.md", check)
    assert runbook_parts(runbook) == RUNBOOK_PARTS
    shared = section(ROOT / "docs/checks.md", "Releases that Argo CD has taken over")
    assert [cause for cause in check.causes if f"`{cause}`" not in runbook + shared] == []


def test_every_prometheus_alert_links_to_a_runbook():
    links = re.findall(r"runbook_url: (\S+)#(\S+)", (CHART / "files/alerts.yaml").read_text())
    assert links
    for name, anchor in links:
        runbook = section(ROOT / name, f"(?i:{anchor})")
        # An alert that the daemon also raises as a finding shares that finding's runbook.
        if f"](checks.md#{(finding := anchor.removeprefix('guardian'))})" in runbook:
            runbook = section(ROOT / "docs/checks.md", f"(?i:{finding})")
        assert runbook_parts(runbook) == RUNBOOK_PARTS, anchor


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"]({page.relative_to(ROOT)})" not in readme.read_text()] == []
