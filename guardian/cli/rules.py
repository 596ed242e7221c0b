"""`guardian rules`: works on rules files alone, with no cluster."""

import json
from pathlib import Path

import click

from guardian.model.text import counted, printable


@click.group("rules")
def command() -> None:
    """Check rules files, or print their schema."""


@command.command()
@click.argument("path", type=click.Path(path_type=Path, readable=False))
def lint(path: Path) -> None:
    """Check the rules in PATH, a file or a folder.

    Exits 2 on a mistake. A rule that can never apply is a warning, and leaves the exit code 0.
    """
    from guardian.rules.lint import warnings
    from guardian.rules.load import load_placed

    rules, places = load_placed(path)
    lines = warnings(rules, places)
    for line in lines:
        click.echo(line, err=True)
    counts = [counted(len(rules.rules), "rule"), counted(len(rules.expected), "expected release")]
    if lines:
        counts.append(counted(len(lines), "warning"))
    click.echo(printable(f"{path}: valid; {', '.join(counts)}"))


@command.command()
def schema() -> None:
    """Print the JSON Schema of a rules file, for editors."""
    from guardian.rules.editor import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
