"""guardian forget"""

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine import backups
from guardian.engine.accept import forget, has_something_to_forget, was_removed
from guardian.kube.identity import who_am_i
from guardian.model.text import printable
from guardian.model.times import format_time
from guardian.store.choose import Use


@click.command("forget")
@options.release
@options.option("--drop-backup", is_flag=True, help="Delete the release's backup now, instead of in 7 days.")
@options.shared
def command(session: Session, release: str, drop_backup: bool) -> None:
    """Accept a release's removal, its replacement or a loss of its data, which resolves the finding."""
    inspection = session.inspect(release, use=Use.AMEND)
    found, actor = session.remembered(inspection, has_something_to_forget), who_am_i(session.api)
    before = inspection.cache.get(found)
    memory = inspection.cache.persist(found, lambda memory: forget(memory, inspection.clock.now(), actor))
    what = "removal" if was_removed(before) else "replacement" if before.upgrades.replacement else "losses"
    line = f"Accepted the {what} of {found}."
    if drop_backup:
        backups.drop_backup(inspection.cache, found)
        inspection.cache.save(found)
        line += " It has no backup now."
    elif memory.backup and memory.lifecycle.accepted_at:
        line += f" Its backup stays until {format_time(memory.lifecycle.accepted_at + backups.AFTER_ACCEPTANCE)}."
    render.say(printable(line), printable(f"Memory: {inspection.cache.store.name}"))
