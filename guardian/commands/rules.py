"""`guardian rules`: works on rules files alone, with no cluster."""

import json
import time
from pathlib import Path

import click

from guardian.commands.main import examples
from guardian.core.errors import GuardianError
from guardian.core.text import counted, printable


@click.group("rules", epilog=examples("rules lint rules.yaml", "rules test cases.yaml --rules rules.yaml"))
def command() -> None:
    """Check or test rules files, or print their schema."""


@command.command(epilog=examples("rules lint rules.yaml"))
@click.argument("path", type=click.Path(path_type=Path, readable=False))
def lint(path: Path) -> None:
    """Check the rules in PATH, a file or a folder.

    Exits 2 on a mistake. A rule that can never apply is a warning, and leaves the exit code 0.
    It prints when each window next opens.
    """
    from guardian.rules.lint import describe_window, warnings
    from guardian.rules.load import load_with_places
    from guardian.rules.receivers import check_url_files
    from guardian.rules.sources import SUFFIXES, read_sources

    rules, places = load_with_places(path)
    check_url_files(rules.receivers)
    if not read_sources(path):
        raise GuardianError(f"{path} has no file that ends in {', '.join(SUFFIXES)}; subfolders are not read")
    lines = warnings(rules, places)
    for line in lines:
        click.echo(line, err=True)
    for window in rules.windows:
        click.echo(printable(describe_window(window, time.time())))
    counts = [counted(len(rules.rules), "rule"), counted(len(rules.expected), "expected release")]
    if lines:
        counts.append(counted(len(lines), "warning"))
    click.echo(printable(f"{path}: valid; {', '.join(counts)}"))


@command.command(epilog=examples("rules test cases.yaml --rules rules.yaml"))
@click.argument("cases", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--rules",
    "rules_path",
    envvar="GUARDIAN_RULES",
    type=click.Path(path_type=Path, readable=False),
    help="A file or a folder. [default: the built-in rules alone]",
)
def test(cases: Path, rules_path: Path | None) -> None:
    """Test the rules against CASES, a file or a folder.

    Exits 0 if all pass, 1 if a case fails, and 2 on a mistake in the cases or the rules.
    """
    from guardian.rules.cases import failures, load_cases_and_rules

    rules, written = load_cases_and_rules(cases, rules_path)
    failed = [lines for case, node in written if (lines := failures(rules, case, node))]
    for lines in failed:
        click.echo("\n".join(map(str, lines)))
    verdict = f"{len(failed)} failed" if failed else "passed"
    click.echo(printable(f"{cases}: {counted(len(written), 'case')} against {rules_path or 'the defaults'}; {verdict}"))
    click.get_current_context().exit(1 if failed else 0)


@command.command(epilog=examples("rules schema > schema.json"))
def schema() -> None:
    """Print the JSON Schema of a rules file, for editors."""
    from guardian.rules.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
