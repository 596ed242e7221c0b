"""guardian forget"""

import time

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine import backups
from guardian.engine.accept import forget, was_removed
from guardian.kube.identity import who_am_i
from guardian.model.text import printable
from guardian.model.times import format_time
from guardian.store.choose import Use


@click.command("forget")
@options.release
@options.option("--drop-backup", is_flag=True, help="Drop its backup now, and not in 7 days.")
@options.shared
def command(session: Session, release: str, drop_backup: bool) -> None:
    """Accept that a release was removed, which resolves its finding."""
    reconciler = session.reconciler(release, use=Use.AMEND)
    found, actor = session.remembered(reconciler, was_removed), who_am_i(session.api)
    memory = reconciler.cache.update(found, lambda memory: forget(memory, time.time(), actor))
    line = f"Accepted the removal of {found}."
    if drop_backup:
        backups.drop_backup(reconciler.cache, found)
        line += " It has no backup now."
    elif memory.backup and memory.accepted:
        line += f" Its backup stays until {format_time(memory.accepted + backups.AFTER_ACCEPTANCE)}."
    render.say(printable(line), printable(f"Memory: {reconciler.cache.store.name}"))
