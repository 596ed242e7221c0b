"""Writes each install, upgrade and rollback into the trail, once, with what it changed."""

from collections.abc import Iterator

from guardian.core.drift import is_by_hand
from guardian.core.ids import JOB, ObjectId
from guardian.core.lifecycle import LoggedRevision
from guardian.core.memory import Memory
from guardian.core.record import Body, Failure, Record
from guardian.core.repair import Action, Result
from guardian.core.text import counted, printable, some
from guardian.core.times import parse_time
from guardian.core.trail import GAP, Changes, Chart, ImageChange, Images
from guardian.core.view import Deployed, LiveObject, PodTemplate, ReleaseView, is_gone
from guardian.health.specs import TEMPLATE_PATHS
from guardian.helm.failure import describe_failure

MOST_LISTED = 10


def chart_of(body: Body) -> Chart:
    return Chart(body.chart, body.chart_version, body.app_version)


def deployed_images(view: ReleaseView, obj: ObjectId) -> Images | None:
    """Returns a live workload's images, or None if they may not be the ones that the deployed revision gave it."""
    seen = view.lookup(obj)
    if not isinstance(seen, LiveObject) or not isinstance(seen.spec, PodTemplate):
        return None
    record = view.last_deployed
    if record is not view.records[-1] or view.status != "deployed" or seen.argo_wrote is not None:
        return None
    differences = view.drift.get(obj, ())
    if differences is None or any(_may_hold_an_image(each.field.path) for each in differences):
        return None
    # An annotation can turn drift detection off, so an edit by hand since the deploy is reason enough for doubt.
    edits = seen.edits.others if seen.edits else ()
    if any(is_by_hand(manager) and (parse_time(time) or 0) >= record.created for manager, time in edits):
        return None
    return seen.spec.images


def _may_hold_an_image(path: str) -> bool:
    _, found, rest = path.partition("ontainers")  # of `containers` or `initContainers`
    return bool(found) and rest.partition("]")[2] in ("", ".image")


def changes_of(memory: Memory, view: ReleaseView, record: Record, *, install: bool) -> Changes | None:
    """Returns what this revision changed, or None if either it or the revision before it could not be read."""
    body, before = view.last_deployed_body, memory.observed
    if record is not view.last_deployed or body is None or body.problem:
        return None
    if not install and not _follows_what_is_remembered(memory, view, record, body):
        return None
    old = {} if install else {obj.id: obj.images for obj in before.objects}
    declared = view.last_deployed_declared
    images: list[ImageChange] = []
    images_known = True
    for obj in (obj for obj in declared if obj.type in TEMPLATE_PATHS):
        was, now = old.get(obj, ()), deployed_images(view, obj)
        if was is not None and now is not None:
            images += _image_changes(obj, dict(was), dict(now))
        elif obj.type != JOB or obj not in old:  # A Job's images cannot be changed.
            images_known = False
    added = [obj for obj in declared if obj not in old]
    dropped = {obj: view.dropped.get(obj) or view.lookup(obj) for obj in old if obj not in declared}
    was_gone = {obj.id for obj in before.objects if obj.gone}
    deleted = [obj for obj, seen in dropped.items() if is_gone(seen) and obj not in was_gone]
    kept = [obj for obj, seen in dropped.items() if not is_gone(seen)]
    return Changes(
        chart_of(body),
        from_chart=None if install else before.deployed_chart,
        from_revision=None if install else before.deployed_revision,
        images=tuple(images[:MOST_LISTED]),
        image_count=len(images),
        images_known=images_known,
        added=() if install else tuple(added[:MOST_LISTED]),  # Listing them would double each release's memory.
        added_count=len(added),
        deleted=tuple(deleted[:MOST_LISTED]),
        deleted_count=len(deleted),
        kept=tuple(kept[:MOST_LISTED]),
        kept_count=len(kept),
    )


def _follows_what_is_remembered(memory: Memory, view: ReleaseView, record: Record, body: Body) -> bool:
    """Whether no other revision was deployed between the remembered one and this one."""
    before = memory.observed
    if before.deployed_chart is None or before.deployed_revision is None or before.deployed_revision >= record.revision:
        return False
    is_still_there = any(each.uid == before.deployed_uid for each in view.records)
    if not is_still_there and body.first_deployed != memory.lifecycle.installed_at:
        return False  # The records are those of another installation.
    between = range(before.deployed_revision + 1, record.revision)
    never_deployed = {each.revision for each in view.records if each.status not in ("deployed", "superseded")}
    never_deployed |= {
        entry.revision
        for entry in memory.trail
        if entry.event == "failed" and entry.revision and entry.time >= (memory.lifecycle.installed_at or 0)
    }
    return all(revision in never_deployed for revision in between)


def _image_changes(obj: ObjectId, was: dict[str, str], now: dict[str, str]) -> Iterator[ImageChange]:
    for container in was | now:
        if was.get(container) != now.get(container):
            yield ImageChange(obj, container, was.get(container), now.get(container))


def describe_changes(changes: Changes) -> str:
    """Returns sentences on an upgrade or a rollback. For an install there are none, since everything is new."""
    old, new = changes.from_chart, changes.chart
    if old is None:
        return ""
    sentences = []
    if (old.name, old.version) != (new.name, new.version):
        sentences.append(f"The chart went from {old.name} {old.version} to {new.name} {new.version}.")
    if old.app_version != new.app_version:
        sentences.append(f"The app version went from {old.app_version or 'none'} to {new.app_version or 'none'}.")
    if changes.images:
        images = [
            f"{each.before or 'none'} -> {each.after or 'none'} in {each.object} ({each.container})"
            for each in changes.images
        ]
        sentences.append(f"Images changed: {some(images, total=changes.image_count)}.")
    if not changes.images_known:
        sentences.append("The images of some workloads could not be compared.")
    if changes.added:
        sentences.append(f"It added {some(changes.added, total=changes.added_count)}.")
    if changes.deleted:
        sentences.append(f"It deleted {some(changes.deleted, total=changes.deleted_count)}.")
    if changes.kept:
        sentences.append(f"It no longer manages {some(changes.kept, total=changes.kept_count)}.")
    return " ".join(sentences)


_ENDED = ("deployed", "superseded", "failed")


def note_revisions(memory: Memory, view: ReleaseView, now: float) -> tuple[Memory, LoggedRevision | None]:
    """Returns the memory with the new entries, and the newest revision that now has one."""
    newest, logged = view.records[-1], memory.observed.logged_revision
    for record in _not_yet_logged(memory, view):
        status = view.status if record is newest else record.status
        if status in _ENDED:
            # The record shows a restore even to a daemon that has not yet read the intent of the command that made it.
            body = view.last_deployed_body if record is view.last_deployed else None
            if not (memory.repairs.restoring or (logged and ((body and body.restored) or _is_mapped(record)))):
                memory = _note_revision(_note_missed(memory, view, logged, record, now), view, record, status, now)
            logged = LoggedRevision(record.created, record.revision, record.uid)
    if view.status == "uninstalling" and memory.observed.status != "uninstalling":
        memory = note_uninstall(memory, min((view.body and view.body.deleted) or now, now), newest.revision)
    return memory, logged


def _is_mapped(record: Record) -> bool:
    """Whether map-apis stored this revision. That is no deploy, and the repair has its own entry."""
    note = record.repair_note
    return note is not None and note.action == Action.MAP_APIS and note.result != Result.FAILED


def _note_revision(memory: Memory, view: ReleaseView, record: Record, status: str, now: float) -> Memory:
    deployed = (view.deploys or {}).get(record.revision, Deployed())
    status = "failed" if deployed.failed else status
    event, message = _describe_revision(memory, view, record, status, deployed.failure)
    if deployed.keys and event != "installed":
        message += f" {_describe_values(record, deployed)}"
    time = min((record.written if record is view.records[-1] else None) or record.created, now)
    changes = None if event == "failed" else changes_of(memory, view, record, install=event == "installed")
    if changes:
        message = f"{message} {describe_changes(changes)}".rstrip()
    elif event in ("upgraded", "rolled-back") and memory.observed.logged_revision:
        what = "What else" if deployed.keys else "What"
        message += f" {what} it changed is unknown, because the guardian did not see both it and the deploy before it."
    return memory.with_entry(time, event, message, revision=record.revision, changes=changes)


def _describe_values(record: Record, deployed: Deployed) -> str:
    since = "" if deployed.compared_with == record.revision - 1 else f" since revision {deployed.compared_with}"
    return f"Values changed{since}: {some(deployed.keys, len(deployed.keys), deployed.key_count)}."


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
    later = [record for record in view.records if logged.precedes(record)]
    # Helm reuses revision numbers, and times are whole seconds. An old record that became the newest through deletions
    # gets no entry.
    return later or ([newest] if newest.created >= logged.created else [])


def _describe_revision(
    memory: Memory, view: ReleaseView, record: Record, status: str, failure: Failure | None
) -> tuple[str, str]:
    body = (
        view.body if record is view.records[-1] else view.last_deployed_body if record is view.last_deployed else None
    )
    what = f"Revision {record.revision}" + (f" ({body.chart} {body.chart_version})" if body and body.chart else "")
    was = memory.observed.status if memory.observed.record_uid == record.uid else ""
    if status == "failed" and (failure := body.failure if body else failure):
        why = describe_failure(view, failure)
        return "failed", printable(f"{what} failed, because {why} ({failure.cause}).")
    if status == "failed":
        return "failed", f"{what} failed."
    if was == "pending-rollback" or (body and body.rollback):
        return "rolled-back", f"{what} was deployed by a rollback."
    if was == "pending-install" or record.revision == 1:
        return "installed", f"{what} was installed."
    return "upgraded", f"{what} was deployed."
