"""guardian forget"""

import time

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine.accept import forget
from guardian.model.errors import GuardianError
from guardian.model.text import printable


@click.command("forget")
@options.release
@options.shared
def command(session: Session, release: str) -> None:
    """Accept that a release was removed, which resolves its finding."""
    if session.state == "none":
        raise GuardianError("with --state none there is no memory to note it in")
    guard = session.guard(release)
    snapshot = guard.look()
    found = session.the_one(release, snapshot.views, snapshot.unknown)
    guard.ledger.update(found, lambda memory: forget(memory, time.time()))
    render.say(printable(f"Accepted the removal of {found}. Memory: {guard.ledger.store.name}"))
