"""guardian forget"""

import time

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine.accept import forget, was_removed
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
    memories = {r: memory for r, memory in guard.ledger.memories().items() if guard.scope.covers(r)}
    # A look would judge it by this command's rules, which need not be those that found it gone.
    unknown = () if any(map(was_removed, memories.values())) else guard.look().unknown
    found = session.the_one(release, [*memories, *guard.known()], unknown)
    guard.ledger.update(found, lambda memory: forget(memory, time.time()))
    render.say(printable(f"Accepted the removal of {found}. Memory: {guard.ledger.store.name}"))
