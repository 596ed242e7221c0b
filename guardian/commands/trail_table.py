"""The trail as a table that fits the terminal."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

import click

from guardian.commands import render
from guardian.core.ids import ReleaseId
from guardian.core.text import printable
from guardian.core.times import format_time
from guardian.core.trail import Entry

_NARROWEST_MESSAGE = 40


def trail_lines(entries: Sequence[tuple[ReleaseId, Entry]]) -> list[str]:
    """Returns the lines. In a pipe each entry has one, so that it can be searched for."""
    rows = [(format_time(e.time), r, e.event, e.actor.name if e.actor else "-", e.summary) for r, e in entries]
    headings = "TIME", "RELEASE", "EVENT", "WHO", "MESSAGE"
    width = shutil.get_terminal_size((80 if sys.stdout.isatty() else 0, 0)).columns
    if not width:
        return render.table(headings, rows)
    _, *starts = short = render.table(headings[:-1], [row[:-1] for row in rows])
    messages = [printable(row[-1]) for row in rows]
    indent = max(len(click.unstyle(line)) for line in short) + 2
    if width - indent < _NARROWEST_MESSAGE:  # Each message goes below the rest of its row.
        lines = short[:1] if indent - 2 <= width else []
        for start, message in zip(starts, messages, strict=True):
            lines += _wrapped(start if len(start) <= width else "  ".join(start.split()), width, "", "  ")
            lines += _wrapped(message, width, "    ", "    ")
        return lines
    lines = render.table(headings, rows)[:1]
    for start, message in zip(starts, messages, strict=True):
        lines += _wrapped(message, width, start.ljust(indent), " " * indent)
    return lines


def _wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    return textwrap.wrap(text, max(width, 20), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
