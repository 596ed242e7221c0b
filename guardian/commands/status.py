"""guardian status"""

import time
from dataclasses import asdict, dataclass

import click

from guardian.commands import options, render
from guardian.commands.clusters import side_by_side
from guardian.commands.main import examples
from guardian.commands.session import Session
from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.guard import Cause, Problem
from guardian.core.ids import API_VERSION, Cluster
from guardian.core.text import counted, printable, some
from guardian.core.view import Scope
from guardian.rules.decide import is_protected
from guardian.rules.load import saved_rules
from guardian.store.cache import MemoryCache
from guardian.store.choose import HOME, NoStore, Use, unstarted_daemons

_PATIENCE = 30  # seconds for a daemon that has just started


@dataclass(frozen=True, slots=True)
class Status:
    """Whether one cluster is guarded. The counts are of the installed releases that its daemon knows."""

    context: str
    cluster: Cluster
    store: str
    problems: tuple[Problem, ...]
    notes: tuple[str, ...] = ()
    releases: int = 0
    protected: int = 0
    backed_up: int = 0


def _unread(context: str, error: str) -> Json:
    return status_json(Status(context, Cluster(), "none", (), (error,))) | {"guarded": None}


@click.command("status", epilog=examples("status", "status -n prod -o json", "status --contexts 'prod-*'"))
@options.output
@options.shared_except("rules")
@side_by_side(verdict_line=0, unread=_unread)
def command(session: Session, output: str) -> None:
    """Say whether this cluster is guarded, and if not, why.

    Exits 0 if it is, 1 if there is a problem, and 2 if that cannot be told.
    """
    status = read_status(session)
    if output == "table":
        render.say(*status_lines(status))
    else:
        render.dump(status_json(status), output)
    click.get_current_context().exit(1 if status.problems else 0)


def _once_decided(session: Session) -> MemoryCache:
    """Opens the store when its daemon knows whether it guards. Raises GuardianError if that takes too long."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        cache = session.cache(Use.READ, reports_guard=True)
        if session.guard.problems or not session.guard.undecided:
            return cache
        if time.monotonic() >= deadline:
            raise GuardianError(" ".join(["cannot tell yet whether the cluster is guarded.", *session.guard.notes]))
        session.close()
        time.sleep(1)


def _unstarted(session: Session, *places: str) -> tuple[Problem, ...]:
    message = "The guardian is installed in {}, but its daemon has not started, so nothing is watched, refused or told."
    homes = unstarted_daemons(session.api, *places)
    return tuple(Problem(Cause.NO_DAEMON, message.format(home), session.hints.pods(home)) for home in homes)


def read_status(session: Session) -> Status:
    """Raises GuardianError if it cannot tell whether the cluster is guarded."""
    try:
        cache = _once_decided(session)
    except NoStore as error:
        if unstarted := _unstarted(session, error.namespace):
            return Status(session.api.login.context, Cluster(session.cluster_name), session.state, unstarted)
        raise
    store, guard = cache.store, session.guard
    if guard.protecting is None:
        raise GuardianError(" ".join(guard.notes))
    session.require_namespaces(())
    context, cluster = session.api.login.context, store.cluster(session.cluster_name)
    if store.settings is None:
        unstarted = _unstarted(session, "", HOME) if session.state == "auto" else ()
        return Status(context, cluster, store.name, unstarted or guard.problems, guard.notes)
    problems, notes, guarded = guard.problems, guard.notes, store.settings.namespaces
    if guarded and (outside := sorted(set(session.namespaces) - set(guarded))):
        message = f"The daemon of {store.name} does not guard {', '.join(outside)}."
        problems = Problem(Cause.NO_DAEMON, message, "guardian run --help"), *problems
    if guarded:
        notes = *notes, f"The daemon guards only {', '.join(guarded)}."
    installed = [
        memory
        for release, memory in cache.memories().items()
        if session.scope.covers(release) and Scope(guarded).covers(release)
        if memory.observed.has_records and memory.observed.status != "uninstalled"
    ]
    rules, lost = saved_rules(store.settings.rules, store.name), session.lost_backups(cache)
    selected = [memory.release for memory in installed if is_protected(rules, memory)]
    if exempt := sorted(release for release in selected if release.namespace == guard.home):
        notes = *notes, f"The webhook leaves out the guardian's own namespace, so it does not protect {some(exempt)}."
    return Status(
        context,
        cluster,
        store.name,
        problems,
        notes,
        releases=len(installed),
        protected=sum(bool(guard.protects(release)) for release in selected),
        backed_up=sum(memory.backup is not None and memory.release not in lost for memory in installed),
    )


def status_json(status: Status) -> Json:
    return {
        "apiVersion": API_VERSION,
        "context": status.context,
        "cluster": str(status.cluster) or None,
        "store": status.store,
        "guarded": not status.problems,
        "problems": [asdict(problem) | {"cause": problem.cause.value} for problem in status.problems],
        "notes": list(status.notes),
        "releases": status.releases,
        "protected": status.protected,
        "backedUp": status.backed_up,
    }


def status_lines(status: Status) -> list[str]:
    where = f"The cluster {status.cluster.name}" if status.cluster.name else f"The cluster of {status.context}"
    if status.problems:
        causes = ", ".join(problem.cause for problem in status.problems)
        lines = [render.bold(f"{where} is not fully guarded: {causes}.", "red"), ""]
    else:
        lines = [render.bold(f"{where} is guarded.", "green")]
    for problem in status.problems:
        lines += [render.bold(problem.cause), *render.advice_lines(problem.message, problem.hint)]
    if status.releases or not status.problems:
        counts = f"{status.protected} protected, {status.backed_up} backed up"
        lines.append(f"{counted(status.releases, 'release')}: {counts}.")
    return [*lines, *map(printable, status.notes)]
