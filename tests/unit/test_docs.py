import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from guardian.cli import main

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return [source for language, source in FENCE.findall(page.read_text()) if language == "yaml"]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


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
