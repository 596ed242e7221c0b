"""guardian forget"""

import time

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine.accept import forget, was_removed
from guardian.model.text import printable
from guardian.store.choose import Use


@click.command("forget")
@options.release
@options.shared
def command(session: Session, release: str) -> None:
    """Accept that a release was removed, which resolves its finding."""
    guard = session.guard(release, use=Use.AMEND)
    found = session.remembered(guard, was_removed)
    guard.ledger.update(found, lambda memory: forget(memory, time.time()))
    render.say(printable(f"Accepted the removal of {found}. Memory: {guard.ledger.store.name}"))
