"""Writes trail entries as CSV for a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from guardian.model.ids import ReleaseId
from guardian.model.text import printable
from guardian.model.times import format_time
from guardian.model.trail import Entry

_COLUMNS = (
    *("time", "cluster", "namespace", "release", "event", "revision", "user"),
    *("check", "object", "action", "count", "firstTime", "message"),
)


def as_csv(cluster: str, entries: Iterable[tuple[ReleaseId, Entry]]) -> str:
    text = io.StringIO()
    # With every cell in quotes, a spreadsheet that also splits at semicolons cannot begin a cell inside a message.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for release, entry in entries:
        what = format_time(entry.time), cluster, *release, entry.event, entry.revision, entry.actor and entry.actor.name
        details = entry.check, entry.object, entry.action, entry.count, format_time(entry.began), entry.message
        writer.writerow(map(_cell, (*what, *details)))
    return text.getvalue()


def _cell(value: object) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    text = "" if value is None else printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
