"""Writes each install, upgrade and rollback into the trail, once, when its outcome is known."""

from guardian.detect.changes import changes_of, describe_changes
from guardian.detect.failures import describe_failure
from guardian.model.memory import Memory
from guardian.model.observed import LoggedRevision
from guardian.model.record import Record
from guardian.model.snapshot import ReleaseView
from guardian.model.text import counted, printable
from guardian.model.trail import GAP

_ENDED = ("deployed", "superseded", "failed")


def note_revisions(memory: Memory, view: ReleaseView, now: float) -> tuple[Memory, LoggedRevision | None]:
    """Returns the memory with the new entries, and the newest revision that now has one."""
    newest, logged = view.records[-1], memory.observed.logged_revision
    for record in _not_yet_logged(memory, view):
        status = view.status if record is newest else record.status
        if status in _ENDED:
            # The record shows a restore even to a daemon that has not yet read the intent of the command that made it.
            body = view.last_deployed_body if record is view.last_deployed else None
            if not (memory.repairs.restoring or (logged and body and body.restored)):
                memory = _note_revision(_note_missed(memory, view, logged, record, now), view, record, status, now)
            logged = LoggedRevision(record.created, record.revision, record.uid)
    if view.status == "uninstalling" and memory.observed.status != "uninstalling":
        memory = note_uninstall(memory, min((view.body and view.body.deleted) or now, now), newest.revision)
    return memory, logged


def _note_revision(memory: Memory, view: ReleaseView, record: Record, status: str, now: float) -> Memory:
    event, message = _describe_revision(memory, view, record, status)
    time = min((record.written if record is view.records[-1] else None) or record.created, now)
    changes = None if event == "failed" else changes_of(memory, view, record, install=event == "installed")
    if changes:
        message = f"{message} {describe_changes(changes)}".rstrip()
    elif event in ("upgraded", "rolled-back") and memory.observed.logged_revision:
        message += " What it changed is unknown, because the guardian did not see both it and the deploy before it."
    return memory.with_entry(time, event, message, revision=record.revision, changes=changes)


def _note_missed(
    memory: Memory, view: ReleaseView, logged: LoggedRevision | None, record: Record, now: float
) -> Memory:
    """Adds a gap if revisions between the last logged one and this one were pruned before they could be read."""
    if logged is None:
        return memory
    first, last = logged.revision + 1, record.revision - 1
    missed = last - first + 1 - len({each.revision for each in view.records if first <= each.revision <= last})
    if missed <= 0:
        return memory
    between = f"between revisions {logged.revision} and {record.revision}"
    message = (
        f"The trail lacks {counted(missed, 'revision')} {between},"
        " whose records were deleted before the guardian saw an outcome."
    )
    time = min(record.created, now)
    return memory.with_entry(time, GAP, message, revision=first, first_time=min(logged.created, time))


def note_uninstall(memory: Memory, time: float, revision: int | None = None) -> Memory:
    return memory.with_entry(time, "uninstalling", "An uninstall began.", revision=revision)


def _not_yet_logged(memory: Memory, view: ReleaseView) -> list[Record]:
    logged, newest = memory.observed.logged_revision, view.records[-1]
    if logged is None:
        # Older revisions were made before the guardian saw the release, so they get no entry.
        return [record for record in view.records if record in (view.last_deployed, newest)]
    if newest.uid == logged.uid:  # A Helm that was assumed dead can still finish.
        return [newest] if (memory.observed.status, view.status) == ("failed", "deployed") else []
    later = [record for record in view.records if (record.created, record.revision) > (logged.created, logged.revision)]
    # Helm reuses revision numbers, and times are whole seconds. An old record that became the newest through deletions
    # gets no entry.
    return later or ([newest] if newest.created >= logged.created else [])


def _describe_revision(memory: Memory, view: ReleaseView, record: Record, status: str) -> tuple[str, str]:
    body = (
        view.body if record is view.records[-1] else view.last_deployed_body if record is view.last_deployed else None
    )
    what = f"Revision {record.revision}" + (f" ({body.chart} {body.chart_version})" if body and body.chart else "")
    was = memory.observed.status if memory.observed.record_uid == record.uid else ""
    if status == "failed" and body and body.failure:
        why = describe_failure(view, body.failure)
        return "failed", printable(f"{what} failed, because {why} ({body.failure.cause}).")
    if status == "failed":
        return "failed", f"{what} failed."
    if was == "pending-rollback" or (body and body.rollback):
        return "rolled-back", f"{what} was deployed by a rollback."
    if was == "pending-install" or record.revision == 1:
        return "installed", f"{what} was installed."
    return "upgraded", f"{what} was deployed."
