"""guardian backup verify"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import click

from guardian.backups.rehearsal import Effect, Rehearsal, Verdict, rehearse
from guardian.commands import options, render
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Inspection, Session
from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION, COPIED_KINDS, ReleaseId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.repair import Action, RepairRequest
from guardian.core.report import object_json
from guardian.core.text import counted, printable
from guardian.core.view import Gap
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.repair.plan import RepairContext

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


@click.command("verify", epilog=examples("backup verify", "backup verify shop -n prod -o json"))
@click.argument("release", required=False, callback=options.checked(options.release_name))
@options.output
@options.shared
def command(session: Session, release: str | None, output: str) -> None:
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
    render.note(f"Memory: {store.name}")
    if output == "table":
        render.say(
            *(line for each in results.items() for line in _lines(*each)),
            *(f"{render.bold('UNKNOWN', 'magenta')}  {printable(f'{gap.what}: {gap.reason}')}" for gap in gaps),
            render.bold(f"{counted(len(results), 'release')}: {len(results) - failed} restorable, {failed} not."),
        )
    else:
        document = {
            "apiVersion": API_VERSION,
            "cluster": str(store.cluster(session.cluster_name)) or None,
            "releases": [_describe(*each) for each in results.items()],
            "unknown": [{"what": gap.what, "reason": gap.reason} for gap in gaps],
        }
        render.dump(document, output)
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


def _describe(release: ReleaseId, result: Rehearsal) -> Json:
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
