"""guardian forget"""

import sys

import click

from guardian.backups import decision, writer
from guardian.checks.upgrades import UPGRADES
from guardian.commands import options
from guardian.commands.main import examples
from guardian.commands.selection import Selection, change_each, many_releases, require_releases
from guardian.commands.session import Session
from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.text import printable, some
from guardian.core.times import format_time
from guardian.kube.identity import who_am_i
from guardian.reconcile.accept import can_be_accepted, forget, has_something_to_forget, is_back, is_harm, was_removed
from guardian.store.choose import Use


def _accepted(memory: Memory) -> str:
    if was_removed(memory):
        return "the reinstall" if is_back(memory) else "the removal"
    if UPGRADES.of(memory).replacement:
        return "the replacement"
    findings = filter(can_be_accepted, memory.findings)
    return some(sorted({str(finding.check) if is_harm(finding) else "the losses" for finding in findings}))


@click.command("forget", epilog=examples("forget shop -n prod --reason 'moved to eu-2'", "forget --all -n old-team"))
@options.option("--reason", default="", help="A reason to record in the audit trail.")
@options.option("--drop-backup", is_flag=True, help="Delete the release's backup now, instead of in 7 days.")
@options.shared_except("cluster-name")
@many_releases
def command(session: Session, selection: Selection, reason: str, drop_backup: bool) -> None:
    """Accept that releases were removed or replaced, or lost data, which resolves their findings.

    RELEASE is a name or a glob. A glob, -l and --all take only the releases that have something to accept.
    """
    require_releases(selection)
    if selection.globs and not (selection.yes or selection.dry_run or sys.stdin.isatty()):
        raise click.UsageError("forgetting cannot be undone, so without a terminal a glob, -l or --all needs --yes")
    inspection = session.inspect(selection.only_name, use=Use.TELL)
    cache, now = inspection.cache, inspection.clock.now()

    def suits(memory: Memory) -> bool:
        is_accepted = memory.lifecycle.state is State.ACCEPTED
        return bool(drop_backup and memory.backup) if is_accepted else has_something_to_forget(memory)

    # A scan judges by this command's rules, which may differ from the daemon's. So it is only for what memory lacks.
    noticed = {r for r, m in cache.memories().items() if inspection.scope.covers(r) and has_something_to_forget(m)}
    scan = not selection.names_are_among(noticed) or (bool(selection.globs) and cache.store.settings is None)
    releases = selection.resolve(session, inspection, scan=scan, suits=suits)
    for release in releases:
        forget(cache.get(release), now)  # This raises for a release with nothing to accept, before any is changed.
    selection.confirm("Forget, and delete the backups of," if drop_backup else "Forget", releases)
    actor = who_am_i(session.api)

    def change(release: ReleaseId) -> str:
        before = cache.get(release)
        memory = cache.persist(release, lambda m: forget(m, inspection.clock.now(), actor, printable(reason, 500)))
        line = f"Accepted {_accepted(before)} of {release}."
        if before.lifecycle.state is State.ACCEPTED:
            line = f"The removal of {release} was accepted already."
        if drop_backup:
            writer.drop_backup(cache, release)
            cache.save(release)
            return f"{line} It has no backup now."
        if memory.backup and memory.lifecycle.accepted_at:
            line += f" Its backup stays until {format_time(memory.lifecycle.accepted_at + decision.AFTER_ACCEPTANCE)}."
        return line

    change_each(inspection, releases, change)
