"""guardian history"""

import csv
import io
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import click

from guardian.commands import options, render
from guardian.commands.main import examples
from guardian.commands.session import Session
from guardian.core.errors import GuardianError
from guardian.core.ids import ReleaseId
from guardian.core.report import entry_json
from guardian.core.text import printable
from guardian.core.times import DAY, MINUTE, format_duration, format_time, parse_duration, parse_typed_time
from guardian.core.trail import EVENTS, GAP, Entry
from guardian.core.view import Gap, Scope
from guardian.rules.match import fits
from guardian.store.base import Store
from guardian.store.choose import Use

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


def _parse_moment(text: str) -> float:
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        if moment := parse_typed_time(text):
            return moment
    raise ValueError(f"{text!r} is neither a duration such as 2h nor a time such as 2027-01-05T10:00:00Z")


def _parse_end(text: str) -> float:
    """A date stands for its last second, so that the period includes that day."""
    moment = _parse_moment(text)
    with suppress(ValueError):
        date.fromisoformat(text)
        return moment + DAY - 1
    return moment


def _overlaps(entry: Entry, since: float | None, until: float | None) -> bool:
    """Times are shown in whole seconds, so `--until` takes in the whole second that it names."""
    return (since is None or entry.time >= since) and (until is None or int(entry.began) <= until)


def _parse_events(values: tuple[str, ...]) -> tuple[str, ...]:
    events = tuple(event.strip() for value in values for event in value.split(","))
    for event in events:
        if event not in EVENTS:
            raise ValueError(f"{event!r} is not an event; choose from {', '.join(sorted(EVENTS))}")
    return events


def _is_wanted(entry: Entry, users: tuple[str, ...], events: tuple[str, ...]) -> bool:
    names = filter(None, [entry.actor.user, entry.actor.arn]) if entry.actor else ()
    return (not events or entry.event in events) and (not users or any(fits(users, name) for name in names))


def _reaches_past_retention(store: Store, since: float | None) -> bool:
    """Whether the period begins so early that the store may have forgotten releases that lived in it."""
    if since is None or store.since is None:
        return False
    return max(since, store.since) < time.time() - store.retention - MINUTE  # `--since 30d` is within 30 days


@click.command(
    "history", epilog=examples("history prod/shop", "history --since 1d --user 'alice*'", "history --since 7d -o csv")
)
@options.optional_release
@options.option("--since", callback=options.checked(_parse_moment), help="A duration such as 2h, or a time (UTC).")
@options.option(
    "--until", callback=options.checked(_parse_end), help="The end, written like --since. A date includes its day."
)
@options.option("--user", "users", multiple=True, metavar="GLOB", help="Only what this user did. Repeatable.")
@options.option(
    "--event",
    "events",
    multiple=True,
    callback=options.checked(_parse_events),
    metavar="EVENT",
    help="Only these events, such as upgraded,failed. Repeatable.",
)
@options.output_in("csv")
@options.shared_except("rules")
def command(
    session: Session,
    release: str | None,
    since: float | None,
    until: float | None,
    users: tuple[str, ...],
    events: tuple[str, ...],
    output: str,
) -> None:
    """Show the audit trail, oldest first."""
    if since is not None and until is not None and until < since:
        raise click.UsageError("--until is earlier than --since, so no entry could match")
    cache = session.cache(Use.SHOW)
    memories = cache.memories()
    scope = Scope(session.namespaces, release or "")
    unreadable = [
        Gap(f"the stored document of {r}", why) for r, why in cache.store.unreadable.items() if scope.covers(r)
    ]
    problem = session.memory_problem(cache.store, release or "")
    if release and cache.store.doubt and not any(map(scope.covers, memories)):
        raise GuardianError(problem)  # The daemon may well know the release.
    releases = [session.find_release(release, memories, unreadable)] if release else filter(scope.covers, memories)
    if cache.store.settings is None:
        render.note(f"Store: {cache.store.name}")
    entries = [(r, entry) for r in releases for entry in memories[r].trail_with_gaps if _overlaps(entry, since, until)]
    entries.sort(key=lambda pair: (int(pair[1].time), pair[0], pair[1].number))
    gaps = [entry for _, entry in entries if entry.event == GAP]
    truncated = bool(problem or gaps)
    entries = [(r, entry) for r, entry in entries if _is_wanted(entry, users, events)]
    if not all(_is_wanted(gap, users, events) for gap in gaps):
        render.note("The trail has gaps in this period, so matching entries may be missing. See --event gap.")
    if not release and _reaches_past_retention(cache.store, since):
        truncated, kept = True, format_duration(cache.store.retention)
        render.note(f"Releases that were removed more than {kept} ago are forgotten, so their entries are not shown.")
    if output == "csv":
        click.echo(as_csv(str(cache.store.cluster(session.cluster_name)), entries), nl=False)
    elif output != "table":
        heading = session.json_heading(cache.store) | {"truncated": truncated}
        render.dump(heading | {"entries": [entry_json(*pair) for pair in entries]}, output)
    elif entries:
        render.say(*render.trail_lines(entries))
    elif cache.store.persistent and not problem:
        render.note(f"No {'matching ' if users or events else ''}entries in {session.anywhere}.")
    if problem:
        raise GuardianError(problem)
    if not cache.store.persistent:
        render.note("There is no store, so no trail was kept. A daemon keeps one, and so does 'guardian check'.")
