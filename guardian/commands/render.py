"""Writes results for a terminal or a pipe. Colour is dropped in a pipe, and under NO_COLOR."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import click
import msgspec
import yaml

from guardian.core.fields import Json
from guardian.core.finding import Finding, Severity
from guardian.core.ids import ReleaseId
from guardian.core.report import Report
from guardian.core.text import printable
from guardian.core.times import format_duration, format_time
from guardian.core.trail import Entry

_COLOURS = {Severity.CRITICAL: "red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}
_NARROWEST_MESSAGE = 40


@dataclass
class Output:
    """What a command would have written."""

    lines: list[str] = field(default_factory=list)
    document: Json | None = None
    notes: list[str] = field(default_factory=list)


_capture: ContextVar[Output | None] = ContextVar("capture", default=None)


@contextmanager
def captured(output: Output) -> Iterator[None]:
    """Within the block, what this thread writes goes to `output`."""
    token = _capture.set(output)
    try:
        yield
    finally:
        _capture.reset(token)


def say(*lines: str) -> None:
    if capture := _capture.get():
        capture.lines += lines
    else:
        click.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)


def bold(text: str, colour: str | None = None) -> str:
    return click.style(printable(text), fg=colour, bold=True)


def dump(document: Json, output: str) -> None:
    if capture := _capture.get():
        capture.document = document
    elif output == "json":
        click.echo(msgspec.json.format(json.dumps(document), indent=2))
    else:
        click.echo(yaml.safe_dump(document, sort_keys=False, width=1000), nl=False)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Returns a table's lines. No cell is wrapped or cut, so that a line can be searched for and copied."""
    cells = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *rest = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return [bold(first), *rest]


def heading(report: Report, where: str) -> list[str]:
    memory = ". With nothing stored yet, a vanished release is found only if the rules 'expect' it."
    if report.remembers_since:
        memory = f", since {format_time(report.remembers_since)}"
    place = f"Context: {bold(report.context)} ({printable(where)})"
    if report.cluster.name:
        place = f"Cluster: {bold(report.cluster.name)} ({printable(f'context {report.context}, {where}')})"
    return [place, printable(f"Store: {report.store}{memory}"), ""]


def gap_lines(report: Report) -> list[str]:
    unknown = [f"{bold('UNKNOWN', 'magenta')}  {gap.what}: {printable(gap.reason)}" for gap in report.unknown]
    return [*unknown, *(f"Skipped {gap.what}: {printable(gap.reason)}" for gap in report.skipped)]


def finding_lines(finding: Finding, now: float) -> list[str]:
    firing = finding.state == "firing"
    label = finding.severity.upper() if firing else f"{finding.state} ({finding.severity})"
    age = format_duration(now - finding.since)
    return [
        f"{bold(label, _COLOURS[finding.severity] if firing else None)}  {bold(str(finding.release))}"
        f"  {finding.check}  for {age}{'  DOWN' * finding.down}{'  (as last seen)' * (not finding.confirmed)}",
        *advice_lines(finding.message_with_actor, finding.hint),
    ]


def advice_lines(message: str, hint: str) -> list[str]:
    command = [f"    {click.style(printable(hint), fg='green')}"] if hint else []
    return [f"  {printable(message)}", *command, ""]


def note(message: str) -> None:
    """Writes a remark to stderr, where it stays out of a result that a program reads."""
    if capture := _capture.get():
        capture.notes.append(message)
    else:
        click.echo(printable(message), err=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    if _capture.get() or not sys.stderr.isatty():
        yield lambda what: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)

    def show(what: str) -> None:
        bar.update(task, description=printable(f"Reading {what}", 70))
        bar.start()  # The bar starts this late because a credential plugin may need the terminal first.

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def trail_lines(entries: Sequence[tuple[ReleaseId, Entry]]) -> list[str]:
    """Returns a table that fits the terminal. In a pipe each entry has one line, so that it can be searched for."""
    rows = [(format_time(e.time), r, e.event, e.actor.name if e.actor else "-", e.summary) for r, e in entries]
    headings = "TIME", "RELEASE", "EVENT", "WHO", "MESSAGE"
    width = shutil.get_terminal_size((80 if sys.stdout.isatty() else 0, 0)).columns
    if not width:
        return table(headings, rows)
    _, *starts = short = table(headings[:-1], [row[:-1] for row in rows])
    messages = [printable(row[-1]) for row in rows]
    indent = max(len(click.unstyle(line)) for line in short) + 2
    if width - indent < _NARROWEST_MESSAGE:  # Each message goes below the rest of its row.
        lines = short[:1] if indent - 2 <= width else []
        for start, message in zip(starts, messages, strict=True):
            lines += _wrapped(start if len(start) <= width else "  ".join(start.split()), width, "", "  ")
            lines += _wrapped(message, width, "    ", "    ")
        return lines
    lines = table(headings, rows)[:1]
    for start, message in zip(starts, messages, strict=True):
        lines += _wrapped(message, width, start.ljust(indent), " " * indent)
    return lines


def _wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    return textwrap.wrap(text, max(width, 20), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
