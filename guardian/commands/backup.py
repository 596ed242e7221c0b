"""guardian backup"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import click

from guardian.backups.rehearsal import Effect, Rehearsal, Verdict, rehearse
from guardian.backups.transfer import (
    Export,
    Imported,
    continues,
    export_lines,
    export_release,
    import_release,
    is_export,
    read_export,
)
from guardian.commands import options, render
from guardian.commands.main import ERROR, examples
from guardian.commands.selection import note_if_no_daemon
from guardian.commands.session import Inspection, Session
from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.ids import COPIED_KINDS, ReleaseId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.repair import Action, RepairRequest
from guardian.core.report import object_json
from guardian.core.text import counted, printable, some
from guardian.core.times import format_time
from guardian.core.view import Gap
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.identity import who_am_i
from guardian.repair.plan import RepairContext
from guardian.store.cache import MemoryCache
from guardian.store.choose import Use

_HEADINGS = "RELEASE", "REVISION", "DEPLOYED", "STATUS", "DEPENDENCIES", "BYTES"
# With every permit, only what no option brings back is left out.
_REQUEST = RepairRequest(Action.RESTORE, outside_namespace=True, volumes=True)
_MESSAGES = {
    Verdict.RESTORABLE: "Revision {revision} would come back.",
    Verdict.NO_BACKUP: "It has no backup. Check that the rules select it, and that the budget has room.",
    Verdict.OUTDATED: "Its backup is of revision {revision}, which is older than what last ran.",
    Verdict.DAMAGED: "Its backup is damaged, and cannot be used.",
    Verdict.PODS_BLOCKED: "Revision {revision} would come back, but its pods could not start.",
}
_LABELS = {Effect.BLOCKS_PODS: "Missing", Effect.DATA: "Data", Effect.NOTE: "Note"}


def read_export_file(file: str) -> Export:
    if file == "-":
        return read_export(sys.stdin.buffer, "stdin")
    try:
        with Path(file).open("rb") as stream:
            return read_export(stream, file, os.fstat(stream.fileno()).st_size)
    except OSError as error:
        raise GuardianError(f"cannot read {file}: {error.strerror}") from None


def write_export_file(file: str, export: Export) -> str:
    """Returns a remark if the file held an earlier export that had to be kept."""
    path, lines = Path(file), export_lines(export)
    try:
        if file == "-":
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # Such as the pipe of a shell's >(...).
            with path.open("wb") as pipe:
                pipe.writelines(lines)
        else:
            remark = _keep_earlier(path, export)
            _replace(path.resolve(), lines)
            return remark
    except OSError as error:
        raise GuardianError(f"cannot write {'to stdout' if file == '-' else file}: {error.strerror}") from None
    return ""


def _keep_earlier(path: Path, export: Export) -> str:
    """After the loss of a cluster, or a reinstall, the earlier export may hold the only copy of a backup."""
    try:
        earlier = read_export_file(str(path))
    except GuardianError:
        return ""
    backups = {each.memory.release: each.backup for each in export.releases}
    lacking = [
        memory.release
        for memory, backup in earlier.releases
        if backup and not ((later := backups.get(memory.release)) and continues(later, backup))
    ]
    if not lacking:
        return ""
    kept = path.with_name(f"{path.name}.{format_time(earlier.time).replace(':', '')}")
    _replace(kept, [path.read_bytes()])
    return f"The earlier export is kept as {kept}, because only it has a backup of {some(lacking, 10)}."


def _replace(path: Path, lines: Iterable[bytes]) -> None:
    """An earlier export stays whole until the new one is. Only its owner can ever read the new file."""
    if path.exists():
        with path.open("rb") as earlier:
            if (start := earlier.read(4096)) and not is_export(start):
                raise GuardianError(f"{path} exists and is not an export, so it is left as it is; choose another name")
    descriptor, draft = tempfile.mkstemp(prefix=".export-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.writelines(lines)
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


_file = click.argument("file", type=click.Path(allow_dash=True, readable=False))


@click.group("backup", epilog=examples("backup verify", "backup export prod.export", "backup import prod.export"))
def command() -> None:
    """List and verify the backups, or carry them to another cluster."""


@command.command("list", epilog=examples("backup list -n prod"))
@options.output
@options.shared_except("rules")
def list_backups(session: Session, output: str) -> None:
    """List the backups in the store. It shows no values."""
    cache = session.cache(Use.SHOW)
    problem, lost = session.memory_problem(cache.store), session.lost_backups(cache)
    memories = [cache.get(release) for release in _in_scope(session, cache) if release not in lost]
    backups = [about for memory in memories if (about := _backup_json(memory))]
    if problem and not backups:
        raise GuardianError(problem)
    render.note(f"Store: {cache.store.name}")
    if output != "table":
        render.dump(session.json_heading(cache.store) | {"backups": backups}, output)
    elif backups:
        keys = "revision", "deployedRevision", "status", "dependencies", "bytes"
        rows = [(f"{each['namespace']}/{each['release']}", *(each[key] for key in keys)) for each in backups]
        render.say(*render.table(_HEADINGS, rows))
    else:
        render.note(f"There is no backup in {session.anywhere}. The section 'backup' of the rules selects releases.")
    if problem:
        raise GuardianError(problem)


@command.command("export", epilog=examples("backup export prod.export"))
@_file
@options.shared_except("rules")
def export(session: Session, file: str) -> None:
    """Write the backups and trails to FILE, which then holds passwords.

    With - as FILE, it writes to stdout, for an encryption tool. It writes nothing unless it can read everything.
    A shell's > empties its file first, so write to a new name, and rename that on success:

    \b
      set -o pipefail; file="prod-$(date +%F).age"
      guardian backup export - | age -r "$RECIPIENT" > "$file.new" && mv "$file.new" "$file"
    """
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("an export holds passwords, so it is not written to a terminal; pipe it, or name a file")
    cache = session.cache(Use.EXPORT)
    if problem := session.memory_problem(cache.store):
        raise GuardianError(problem)
    releases = [export_release(cache, release) for release in _in_scope(session, cache)]
    if not releases:
        raise session.no_such_release(f"the store ({cache.store.name}) has no release in {session.anywhere}")
    if remark := write_export_file(file, Export(str(cache.store.cluster(session.cluster_name)), time.time(), releases)):
        render.note(remark)
    backups, where = sum(each.backup is not None for each in releases), "stdout" if file == "-" else file
    render.note(f"Exported {counted(len(releases), 'trail')} and {counted(backups, 'backup')} to {where}.")
    render.note("The export holds the releases' values and passwords, unencrypted. Guard it as you do Helm's Secrets.")
    without = (cache.get(each.memory.release) for each in releases if each.backup is None)
    if lacking := [memory.release for memory in without if memory.lifecycle.state is not State.ACCEPTED]:
        render.note(f"It cannot restore {some(lacking, 10)}, of which the store has no backup.")
    for each in releases:
        release, deployed = each.memory.release, cache.get(each.memory.release).observed.deployed_revision
        if each.backup and deployed not in (None, each.backup.revision):
            render.note(f"The backup of {release} is of revision {each.backup.revision}, but {deployed} was deployed.")


@command.command("import", epilog=examples("backup import prod.export", "backup import - -n shop < prod.export"))
@_file
@options.option("--dry-run", is_flag=True, help="Only show which releases the export has.")
@options.shared_except("rules", "cluster-name")
def import_(session: Session, file: str, dry_run: bool) -> None:
    """Add the backups and trails of an export to this cluster's store.

    It overwrites nothing newer, and restores nothing. No rule restores an imported release either: that takes
    'guardian repair'. With - as FILE, it reads stdin.
    """
    found = read_export_file(file)
    releases = [each for each in found.releases if session.scope.covers(each.memory.release)]
    lacking = set(session.namespaces) - {each.memory.release.namespace for each in releases}
    if lacking or not releases:
        raise GuardianError(f"the export has no release in {some(sorted(lacking)) if lacking else 'any namespace'}")
    cache, (running, gaps) = session.cache(Use.AMEND), session.recorded_releases()
    if gaps:  # A failed read must not make a running release look lost.
        raise session.read_error(gaps[0])
    session.require_guarded(cache.store, {each.memory.release.namespace for each in releases})
    for release, problem in cache.store.unreadable.items():
        if session.scope.covers(release):
            raise GuardianError(f"cannot read the stored document of {release}: {problem}")
    if dry_run:
        names = (printable(f"  {each.memory.release}") for each in releases)
        render.say(render.bold(f"Import {counted(len(releases), 'release')}:"), *names, "", "Nothing was changed.")
        return
    origin, actor = f"the export of {found.cluster or 'a cluster'} at {format_time(found.time)}", who_am_i(session.api)
    results: dict[Imported, list[ReleaseId]] = defaultdict(list)
    for each in releases:
        release = each.memory.release
        try:
            results[import_release(cache, each, is_running=release in running, origin=origin, actor=actor)].append(
                release
            )
        except GuardianError as error:
            raise GuardianError(f"the import stopped at {release}: {error}. Run it again to finish") from None
    render.say(printable(f"Read {origin}."), printable(f"Store: {cache.store.name}"))
    note_if_no_daemon(cache.store)
    for result in (result for result in Imported if results[result]):
        render.say(
            printable(f"  {counted(len(results[result]), 'release')} {result.value}: {some(results[result], 10)}")
        )
    if results[Imported.RESTORABLE] or results[Imported.GONE_BEFORE]:
        restore = session.hints.for_all("repair", session.namespaces, "--all", "--outside-namespace")
        render.say("Nothing is restored until you start it. This shows the plan, and asks:", f"  {restore}")


def _in_scope(session: Session, cache: MemoryCache) -> list[ReleaseId]:
    return sorted(filter(session.scope.covers, cache.memories()))


def _backup_json(memory: Memory) -> Json | None:
    if (note := memory.backup) is None:
        return None
    return {
        "namespace": memory.release.namespace,
        "release": memory.release.name,
        "revision": note.revision,
        "deployedRevision": memory.observed.deployed_revision,
        "status": "imported"
        if memory.lifecycle.imported and not memory.lifecycle.accepted_at
        else memory.display_status,
        "dependencies": len(note.dependencies),
        "bytes": note.size,
    }


@command.command("verify", epilog=examples("backup verify", "backup verify shop -n prod -o json"))
@options.optional_release
@options.output
@options.shared
def verify(session: Session, release: str | None, output: str) -> None:
    """Name what a restore would not bring back.

    It plans each restore as if the namespace had been deleted, and changes nothing in the cluster. Exits 1 if a release
    has no current backup or its pods could not start, and otherwise 2 if anything could not be read. Data in volumes is
    named, and does not fail it.
    """
    with render.progress() as progress:
        inspection = session.inspect(release or "", progress=progress)
        snapshot = inspection.scan()
    store, gaps = inspection.cache.store, list(inspection.report().unknown)
    if not snapshot.listed:
        raise session.read_error(gaps[0])
    if problem := session.memory_problem(store, release or ""):
        raise GuardianError(problem)
    if release:
        releases = [session.find_release(release, inspection.known(), gaps)]
    else:
        releases = sorted(each for each in inspection.known() if _should_come_back(inspection.cache.get(each)))
    results = _rehearse_all(session.api, inspection, releases, gaps)
    failed = sum(result.verdict is not Verdict.RESTORABLE for result in results.values())
    render.note(f"Store: {store.name}")
    if output == "table":
        render.say(
            *(line for each in results.items() for line in _lines(*each)),
            *(f"{render.bold('UNKNOWN', 'magenta')}  {printable(f'{gap.what}: {gap.reason}')}" for gap in gaps),
            render.bold(f"{counted(len(results), 'release')}: {len(results) - failed} restorable, {failed} not."),
        )
    else:
        unknown = [{"what": gap.what, "reason": gap.reason} for gap in gaps]
        described = [_rehearsal_json(*each) for each in results.items()]
        render.dump(session.json_heading(store) | {"releases": described, "unknown": unknown}, output)
    click.get_current_context().exit(1 if failed else ERROR if gaps else 0)


def _should_come_back(memory: Memory) -> bool:
    """A release that was never deployed, or was removed on purpose, needs no backup."""
    return bool(memory.observed.deployed_uid or memory.backup) and memory.lifecycle.state is not State.ACCEPTED


def _rehearse_all(
    api: Api, inspection: Inspection, releases: list[ReleaseId], gaps: list[Gap]
) -> dict[ReleaseId, Rehearsal]:
    """A release that cannot be read gets no result, and is added to `gaps`."""
    cache, discovery, results = inspection.cache, Discovery(api), {}
    by_namespace = defaultdict(list)
    for memory in cache.memories().values():
        by_namespace[memory.release.namespace].append(memory)
    for release in releases:
        view, backup = inspection.view(release), partial(cache.store.read_backup, release)
        if not view.known:
            gaps.append(Gap(f"the records of {release}", "they could not be read, or changed meanwhile"))
            continue
        context = RepairContext(api, _REQUEST, view, cache.get(release), backup, lambda: None, inspection.hints)
        context.discovery = discovery
        try:
            results[release] = rehearse(context, by_namespace[release.namespace])
        except GuardianError as error:
            gaps.append(Gap(f"the backup of {release}", str(error)))
    return results


def _message(result: Rehearsal) -> str:
    message = _MESSAGES[result.verdict].format(revision=result.revision)
    if any(each.effect is Effect.BLOCKS_PODS and each.object.type in COPIED_KINDS for each in result.left):
        message += " To back up what they need, add 'dependencies: true' under 'backup' in the rules."
    return message


def _lines(release: ReleaseId, result: Rehearsal) -> Iterator[str]:
    label = render.bold("OK", "green") if result.verdict is Verdict.RESTORABLE else render.bold("FAILS", "red")
    yield f"{label}  {render.bold(str(release))}  {_message(result)}"
    for each in result.left:
        yield printable(f"  {_LABELS[each.effect]}: {each.object}: {each.reason}")


def _rehearsal_json(release: ReleaseId, result: Rehearsal) -> Json:
    return {
        "namespace": release.namespace,
        "release": release.name,
        "verdict": result.verdict.value,
        "revision": result.revision,
        "message": _message(result),
        "left": [
            {"object": object_json(each.object), "effect": each.effect.value, "reason": each.reason}
            for each in result.left
        ],
    }
