"""guardian history"""

import time

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.model.ids import API_VERSION
from guardian.model.report import entry_json
from guardian.model.snapshot import Gap, Scope
from guardian.model.text import printable
from guardian.model.times import parse_duration, parse_time
from guardian.store.choose import Use


def _parse_since(text: str) -> float:
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        if moment := parse_time(text):
            return moment
    raise ValueError(f"{text!r} is neither a duration such as 2h nor a time such as 2027-01-05T10:00:00Z")


@click.command("history")
@options.optional_release
@options.option("--since", callback=options.checked(_parse_since), help="A duration such as 2h, or a time (UTC).")
@options.output
@options.shared
def command(session: Session, release: str | None, since: float | None, output: str) -> None:
    """Show the audit trail, oldest first."""
    cache = session.cache(Use.READ)
    memories = cache.memories()
    scope = Scope(session.namespaces, release or "")
    unreadable = [Gap(f"the memory of {r}", why) for r, why in cache.store.unreadable.items() if scope.covers(r)]
    releases = [session.find_release(release, memories, unreadable)] if release else filter(scope.covers, memories)
    click.echo(printable(f"Memory: {cache.store.name}"), err=True)
    entries = [(r, entry) for r in releases for entry in memories[r].trail if entry.time >= (since or 0)]
    entries.sort(key=lambda pair: (int(pair[1].time), pair[0], pair[1].number))
    if output != "table":
        cluster = str(cache.store.cluster(session.cluster_name)) or None
        render.dump(
            {"apiVersion": API_VERSION, "cluster": cluster, "entries": [entry_json(*pair) for pair in entries]}, output
        )
    elif entries:
        render.say(*render.trail(entries))
    else:
        click.echo(f"No entries in {session.scope_name}.", err=True)
    if unreadable:
        raise session.read_error(unreadable[0])
