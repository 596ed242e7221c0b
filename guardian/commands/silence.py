"""guardian silence"""

from functools import partial

import click

from guardian.commands import options, render
from guardian.commands.main import examples
from guardian.commands.selection import Selection, change_each, many_releases, require_releases
from guardian.commands.session import Session
from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.lifecycle import State
from guardian.core.memory import Memory, Silence
from guardian.core.report import actor_json
from guardian.core.text import printable
from guardian.core.times import DAY, format_time
from guardian.kube.identity import who_am_i
from guardian.reconcile.silence import lift as lift_silence
from guardian.reconcile.silence import silence
from guardian.rules.decide import open_window
from guardian.store.choose import Use

_LONGEST = 365 * DAY
_EXAMPLES = (
    "silence shop -n prod --for 1h --reason 'database move'",
    "silence 'preview-*' -n dev --allow-removal",
    "silence --list",
)


@click.command("silence", epilog=examples(*_EXAMPLES))
@options.option("--for", "duration", default="2h", callback=options.duration, help="How long the silence lasts.")
@options.option("--reason", default="", help="A reason to record in the audit trail.")
@options.option("--allow-removal", is_flag=True, help="Also allow the release to be removed during the silence.")
@options.option("--lift", is_flag=True, help="End the silence now.")
@click.option("--list", "listing", is_flag=True, help="Show the silences and open windows, and change nothing.")
@click.option(
    "-o", "--output", type=click.Choice(["table", "json", "yaml"]), default="table", help="The format of --list."
)
@options.shared
@many_releases
def command(
    session: Session,
    selection: Selection,
    duration: float,
    reason: str,
    allow_removal: bool,
    lift: bool,
    listing: bool,
    output: str,
) -> None:
    """Mute the alerts of releases for a while, and hold the rules' repairs.

    RELEASE is a name or a glob. The audit trail is still written.
    """
    if lift and allow_removal:
        raise click.UsageError("--lift ends a silence, so it cannot go with --allow-removal")
    if not 0 < duration <= _LONGEST:
        raise click.BadParameter("must be between 1s and 365d", param_hint="--for")
    if listing:
        if lift or allow_removal or not selection.is_empty:
            raise click.UsageError("--list shows every silence in the namespaces of -n, and takes no release")
        _list(session, output)
        return
    require_releases(selection)
    inspection = session.inspect(selection.only_name, use=Use.TELL)
    cache, now = inspection.cache, inspection.clock.now()
    # A scan judges by this command's rules, which may differ from the daemon's. So it is only for a new release.
    is_new = bool(selection.only_name) and not any(map(inspection.scope.covers, cache.memories()))
    releases = selection.resolve(
        session, inspection, scan=is_new, suits=lambda m: m.silenced(now) if lift else _can_alert(m)
    )
    actor = who_am_i(session.api)
    requested = Silence(now + duration, printable(reason, 500), allow_removal, actor)
    change = partial(lift_silence, actor=actor, now=now) if lift else partial(silence, requested=requested, now=now)
    for release in releases:
        if lift and not cache.get(release).silenced(now):
            window = open_window(inspection.rules, cache.get(release), now)
            why = f", except by the window {window.name}, which only the rules can end" if window else ""
            raise GuardianError(f"{release} is not silenced{why}")
    selection.confirm(
        "Lift the silence of" if lift else "Allow the removal of" if allow_removal else "Silence", releases
    )
    change_each(inspection, releases, lambda release: f"{release}: {cache.persist(release, change).trail[-1].message}")


def _can_alert(memory: Memory) -> bool:
    return memory.lifecycle.state is not State.ACCEPTED


def _list(session: Session, output: str) -> None:
    cache = session.cache(Use.SHOW)
    rules, now, found = session.rules(cache.store), cache.clock.now(), list[Json]()
    for release, memory in sorted(cache.memories().items()):
        if not session.scope.covers(release):
            continue
        own = [(memory.silence, None)] if memory.silence and memory.silenced(now) else []
        window = open_window(rules, memory, now) if _can_alert(memory) else None
        for each, name in (*own, *([(Silence(window.until), window.name)] if window else [])):
            about = {"namespace": release.namespace, "release": release.name, "until": format_time(each.until)}
            terms = {"allowRemoval": each.allow_removal, "reason": each.reason or None, "actor": actor_json(each.actor)}
            found.append(about | terms | {"window": name})
    if (problem := session.memory_problem(cache.store)) and not found:
        raise GuardianError(problem)
    render.note(f"Store: {cache.store.name}")
    if output != "table":
        render.dump(session.json_heading(cache.store) | {"silences": found}, output)
    elif found:
        render.say(*render.table(("RELEASE", "UNTIL", "BY", "REMOVAL", "REASON"), list(map(_row, found))))
    else:
        render.note(f"Nothing is silenced in {session.anywhere}.")
    if problem:
        raise GuardianError(problem)


def _row(each: Json) -> tuple[str, ...]:
    by = f"the window {each['window']}" if each["window"] else each["actor"]["user"] if each["actor"] else "-"
    removal = "allowed" if each["allowRemoval"] else "-"
    return f"{each['namespace']}/{each['release']}", each["until"], by, removal, each["reason"] or "-"
