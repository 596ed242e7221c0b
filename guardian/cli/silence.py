"""guardian silence"""

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine.silence import lift as lift_silence
from guardian.engine.silence import silence
from guardian.kube.identity import who_am_i
from guardian.model.memory import Silence
from guardian.model.text import printable
from guardian.model.times import DAY
from guardian.store.choose import Use

_LONGEST = 365 * DAY


@click.command("silence")
@options.release
@options.option("--for", "duration", default="2h", callback=options.duration, help="How long the silence lasts.")
@options.option("--reason", default="", help="A reason to record in the audit trail.")
@options.option("--allow-removal", is_flag=True, help="Also allow the release to be removed during the silence.")
@options.option("--lift", is_flag=True, help="End the silence now.")
@options.shared
def command(session: Session, release: str, duration: float, reason: str, allow_removal: bool, lift: bool) -> None:
    """Mute a release's alerts for a while. Its audit trail is still written."""
    if lift and allow_removal:
        raise click.UsageError("--lift ends a silence, so it cannot go with --allow-removal")
    if not 0 < duration <= _LONGEST:
        raise click.BadParameter("must be between 1s and 365d", param_hint="--for")
    inspection = session.inspect(release, use=Use.AMEND)
    found = session.remembered(inspection, lambda memory: True)
    actor, now = who_am_i(session.api), inspection.clock.now()
    requested = Silence(now + duration, printable(reason, 500), allow_removal)
    memory = inspection.cache.persist(
        found, lambda m: lift_silence(m, actor, now) if lift else silence(m, requested, actor, now)
    )
    render.say(printable(f"{found}: {memory.trail[-1].message}"), printable(f"Memory: {inspection.cache.store.name}"))
