"""Builds the report of what an audit log shows about one release, including who removed it.

An uninstall updates the newest record, deletes the objects, and then deletes the records or, to keep the history,
updates the newest again. Every other operation creates a record before it updates one.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from typing import Literal, NamedTuple

from guardian.checks.objects import OBJECT_RECREATED
from guardian.checks.presence import RELEASE_ORPHANED, RELEASE_VANISHED
from guardian.checks.records import RELEASE_FAILED, RELEASE_PENDING, RELEASE_UNINSTALLING
from guardian.commands.explain.audit_events import (
    MAY_BE_DONE,
    RECORD_RESOURCES,
    AuditFilter,
    AuditRequest,
    LogFile,
    RequestResult,
    Target,
    record_of,
    revision_of,
)
from guardian.core.finding import Finding
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.times import HOUR, MINUTE

_SWEPT_WITHIN = MINUTE  # the controller begins to empty a namespace five seconds after its deletion
_ACCEPTED = (*MAY_BE_DONE, RequestResult.DRY_RUN)
_LONGEST_PAUSE = HOUR  # between two writes of one operation, which may wait on a hook or a finalizer
_LONG_RUNNING = ("deployments", "statefulsets", "daemonsets")


class Removed(NamedTuple):
    how: Literal["uninstalled", "namespace-deleted", "records-deleted"]
    request: AuditRequest
    back: bool = False


@dataclass(frozen=True, slots=True)
class KnownRelease:
    """What the cluster and memory say of a release, in an audit log's terms."""

    seen: bool = False
    objects: Mapping[Target, ObjectId] = field(default_factory=dict)
    gone: frozenset[Target] = frozenset()
    records: Mapping[Target, float] = field(default_factory=dict)  # those that are there, and when they were created
    no_records: bool = False
    leaving: bool = False
    installed_at: float = 0

    def is_gone(self, target: Target) -> bool:
        return target in self.gone or (self.no_records and target.name.startswith("sh.helm.release.v1."))


@dataclass(frozen=True, slots=True)
class AuditReport:
    """What audit logs show of a release."""

    release: ReleaseId
    requests: tuple[AuditRequest, ...]  # oldest first
    removed: Removed | None
    files: tuple[LogFile, ...]
    dropped: int  # requests that there was no room to keep


def confirm(
    requests: Sequence[AuditRequest], by_uninstall: Collection[AuditRequest], known: KnownRelease
) -> list[AuditRequest]:
    """Returns the requests, with a definite result for each unconfirmed delete that other evidence decides.

    Helm's own dry run sends no writes, so every request of an uninstall was real.
    """
    later: dict[Target, list[AuditRequest]] = defaultdict(list)
    sweeps = [request for request in requests if request.caller.empties_namespaces]
    settled = []
    for request in reversed(requests):
        result, following = request.result, later[request.target]
        if result is RequestResult.UNCONFIRMED:
            if request in by_uninstall or request.caller.empties_namespaces:
                result = RequestResult.DONE
            elif request.target.is_namespace:
                result = _of_namespace(request, requests, sweeps, known)
            elif request.verb == "delete":
                result = _of_object(request, following, known)
        following.append(request)
        settled.append(request._replace(result=result))
    return settled[::-1]


def _of_object(request: AuditRequest, following: Sequence[AuditRequest], known: KnownRelease) -> RequestResult:
    for then in reversed(following):
        if then.verb == "create" and then.result is RequestResult.DONE:
            return RequestResult.DONE
        if then.result is RequestResult.NOT_FOUND and then.verb != "create":
            return RequestResult.DONE
        if then.result in _ACCEPTED:
            return RequestResult.UNCONFIRMED  # The object still existed: a dry run, or a finalizer.
    if known.records.get(request.target, request.time) < request.time - 1:
        return RequestResult.DRY_RUN
    return RequestResult.DONE if known.is_gone(request.target) else RequestResult.UNCONFIRMED


def _of_namespace(
    request: AuditRequest, requests: Sequence[AuditRequest], sweeps: Sequence[AuditRequest], known: KnownRelease
) -> RequestResult:
    name = request.target.name
    sweep = next((s.time for s in sweeps if s.target.namespace == name and s.time > request.time), None)
    deletes = [r for r in requests if r.target == request.target and r.result in MAY_BE_DONE]
    for then in requests:
        created = then.verb == "create" and then.result is RequestResult.DONE and then.target.namespace == name
        if created and request.time < then.time < (sweep or 0):
            return RequestResult.DRY_RUN  # Nothing can be created in a terminating namespace.
    if sweep is None:
        proved = known.is_gone(request.target)
    else:
        deletes = [delete for delete in deletes if 0 < sweep - delete.time <= _SWEPT_WITHIN]
        under_way = any(s.target.namespace == name and 0 < request.time - s.time <= _SWEPT_WITHIN for s in sweeps)
        proved = request in deletes and not under_way
    by_one_user = len({delete.caller.who for delete in deletes}) == 1
    return RequestResult.DONE if proved and by_one_user else RequestResult.UNCONFIRMED


@dataclass
class Uninstall:
    began: AuditRequest
    deletions: list[AuditRequest]  # of objects, in its course
    purge: list[AuditRequest]  # of records


@dataclass
class _Run:
    """A series of writes to the newest record by one caller, with no other caller's write between them."""

    writes: list[AuditRequest]
    purge: list[AuditRequest] = field(default_factory=list)


def find_uninstalls(
    records: Sequence[AuditRequest], requests: Sequence[AuditRequest], known: KnownRelease
) -> Iterator[Uninstall]:
    """Yields each uninstall. `records` are the requests on this release's records, and `requests` are all requests."""
    runs, own = _runs(records), set(records)
    created: dict[int, AuditRequest] = {}
    for run, after in zip_longest(runs, runs[1:]):
        first, newest = run.writes[0], revision_of(run.writes[0])
        # Whoever created the record also updated it, at the end of that operation.
        updates = run.writes[2:] if first.verb == "create" else run.writes
        if first.verb == "create":
            created[newest] = first
        purged = any(revision_of(request) == newest for request in run.purge)
        if purged and after and revision_of(after.writes[0]) > newest:
            continue  # a failed revision, pruned to make room for the next
        if not updates or not (purged or run.writes[0].caller.is_helm):
            continue
        ends = [*updates, *run.purge[:1]] if purged else updates
        if not purged and not after and known.leaving:
            ends = [*ends, updates[-1]._replace(time=updates[-1].time + _LONGEST_PAUSE)]
        deletions = [found for a, b in pairwise(ends) for found in _deletions(a, b.time, requests, own)]
        if not purged:
            by_another = newest in created and created[newest].caller != first.caller
            # `helm test` also updates the record and deletes things, but only its hooks.
            emptied = any(d.target in known.objects or d.target.resource in _LONG_RUNNING for d in deletions)
            if not (emptied and (known.leaving if known.records and not after else by_another)):
                continue
        began = [u for u in updates if not deletions or u.time <= deletions[0].time][-1]
        yield Uninstall(began, deletions, run.purge if purged else [])


def _runs(records: Sequence[AuditRequest]) -> list[_Run]:
    runs: list[_Run] = []
    newest, last = 0, None
    for request in records:
        if request.result not in MAY_BE_DONE or request.verb == "patch":
            continue
        revision = revision_of(request)
        newest = revision if request.verb == "create" else max(newest, revision)
        goes_on = last is not None and last.caller == request.caller and request.time - last.time <= _LONGEST_PAUSE
        if request.verb == "delete":
            if goes_on:
                runs[-1].purge.append(request)
        elif revision == newest:
            if goes_on and request.verb == "update" and revision_of(runs[-1].writes[0]) == revision:
                runs[-1].writes.append(request)
            else:
                runs.append(_Run([request]))
            last = request
    return runs


def _deletions(
    start: AuditRequest, end: float, requests: Sequence[AuditRequest], own: set[AuditRequest]
) -> list[AuditRequest]:
    """Returns the caller's deletes between two times.

    The list is empty if the caller also worked on another release, because the deletes could belong to either.
    """
    if not start.caller.is_helm:
        return []
    first, last = (bisect_left(requests, at, key=lambda request: request.time) for at in (start.time, end))
    theirs = [request for request in requests[first:last] if request.caller == start.caller and request not in own]
    if any(record_of(request.target) for request in theirs):
        return []
    return [request for request in theirs if request.verb == "delete"]


def build_report(release: ReleaseId, audit_filter: AuditFilter, known: KnownRelease) -> AuditReport:
    requests = audit_filter.requests
    records = [request for request in requests if _is_record(request.target, release)]
    uninstalls = list(find_uninstalls(records, requests, known))
    during_uninstall = {request for uninstall in uninstalls for request in (*uninstall.deletions, *uninstall.purge)}
    namespaces = {release.namespace, *(target.namespace for target in known.objects)}
    stores = {target.resource for target in (*known.records, *(r.target for r in records))} or set(RECORD_RESOURCES)
    installed_at = records[0].time if records and (records[0].verb, revision_of(records[0])) == ("create", 1) else 0

    def concerns(request: AuditRequest) -> bool:
        target = request.target
        if _is_record(target, release) or target in known.objects:
            return True
        if request.time < installed_at:
            return False
        if request.verb == "deletecollection":
            return _may_hit(request, release, stores, known)
        return target.is_namespace and target.name in namespaces

    shown = [
        request if concerns(request) else request._replace(inferred=True)
        for request in requests
        if concerns(request) or request in during_uninstall
    ]
    settled = confirm(
        shown, during_uninstall | {request._replace(inferred=True) for request in during_uninstall}, known
    )
    removed = _removal(release, settled, uninstalls, stores, known)
    return AuditReport(release, tuple(settled), removed, tuple(audit_filter.files), audit_filter.dropped)


def _is_record(target: Target, release: ReleaseId) -> bool:
    return target.namespace == release.namespace and (record_of(target) or ("",))[0] == release.name


def _may_hit(request: AuditRequest, release: ReleaseId, stores: set[str], known: KnownRelease) -> bool:
    labels, fields = (dict(_equalities(selector)) for selector in request.selectors)
    name, target = fields.get("metadata.name", ""), request.target
    if any(obj[:3] == target[:3] and name in ("", obj.name) for obj in known.objects):
        return True
    if target.namespace != release.namespace or target.resource not in stores:
        return False
    ours = labels.get("name", release.name) == release.name and labels.get("owner", "helm") == "helm"
    return ours and (not name or _is_record(target._replace(name=name), release))


def _equalities(selector: str) -> Iterable[tuple[str, str]]:
    for term in selector.split(","):
        key, _, value = term.replace("==", "=").partition("=")
        if value and not key.endswith("!"):
            yield key.strip(), value.strip()


def _removal(
    release: ReleaseId,
    requests: Sequence[AuditRequest],
    uninstalls: Sequence[Uninstall],
    stores: set[str],
    known: KnownRelease,
) -> Removed | None:
    """Returns the first request that removed the release's last installation. Later requests only cleaned up."""
    began = {uninstall.began: uninstall for uninstall in uninstalls}
    removed: Removed | None = None
    left: set[int] = set()
    deleters: set[str] = set()
    done = [request for request in requests if request.result is RequestResult.DONE]
    there = known.seen or any(_is_record(request.target, release) for request in done)
    last_deletion = next((r for r in reversed(done) if r.verb == "delete" and _is_record(r.target, release)), None)
    for request in done:
        target, revision = request.target, revision_of(request) if _is_record(request.target, release) else 0
        is_installed = removed is None or removed.back
        if revision and request.verb == "create":
            removed, deleters = removed and removed._replace(back=True), set()
        if revision and request.verb != "delete":
            # Older revisions may be there although the log began too late to show them.
            left |= {revision} if left else set(range(max(1, revision - 1000), revision + 1))
        if request in began and (is_installed or (removed and removed.how == "records-deleted")):
            removed = Removed("uninstalled", request)
        elif request.caller.empties_namespaces:
            left.clear()
        elif target == Target.of_namespace(release.namespace) and request.verb == "delete":
            removed = Removed("namespace-deleted", request) if is_installed and there else removed
        elif revision and request.verb == "delete":
            emptied = left == {revision} or (request is last_deletion and known.no_records and left <= {revision})
            left.discard(revision)
            deleters.add(request.caller.who)
            if emptied and is_installed and len(deleters) == 1:
                removed = Removed("records-deleted", request)
        elif request.verb == "deletecollection" and target.namespace == release.namespace:
            whole = {target.resource} == stores and not any(request.selectors)
            if whole and there and is_installed:
                removed, left = Removed("records-deleted", request), set()
    if removed and known.installed_at > removed.request.time:
        return removed._replace(back=True)
    return removed


def with_actor(finding: Finding, audit: AuditReport, known: KnownRelease) -> Finding:
    request = None if finding.actor else _request_that_caused(finding, audit, known)
    return replace(finding, actor=request.actor) if request else finding


def _request_that_caused(finding: Finding, audit: AuditReport, known: KnownRelease) -> AuditRequest | None:
    removed = audit.removed
    done = [request for request in audit.requests if request.result is RequestResult.DONE]
    if finding.check in (RELEASE_PENDING, RELEASE_FAILED):
        made = [r for r in done if r.verb == "create" and revision_of(r) == finding.revision]
        # An earlier installation had revisions of the same numbers.
        return next((r for r in made if abs(known.records.get(r.target, 0) - r.time) < 2), None)
    if finding.check.deletion:
        target = next((target for target, obj in known.objects.items() if obj == finding.object), None)
        return target and _deleter(target, done, known, recreated=finding.check is OBJECT_RECREATED)
    if removed is None or removed.back:
        return None
    if finding.check is RELEASE_VANISHED and removed.how == "records-deleted":
        # Deleting the records leaves a release running, so someone else may have deleted its objects.
        deleters = {r.caller.who for r in done if r.verb.startswith("delete") and r.target in known.objects}
        return removed.request if deleters == {removed.request.caller.who} else None
    blamed = {
        RELEASE_VANISHED: ("uninstalled", "namespace-deleted"),
        RELEASE_UNINSTALLING: ("uninstalled",),
        RELEASE_ORPHANED: ("uninstalled", "records-deleted"),
    }
    return removed.request if removed.how in blamed.get(finding.check, ()) else None


def _deleter(
    target: Target, done: Sequence[AuditRequest], known: KnownRelease, *, recreated: bool
) -> AuditRequest | None:
    """Returns the request that deleted the object, or None if several users sent one.

    While a finalizer holds an object, every delete succeeds.
    """
    since = max(known.records.values(), default=known.installed_at)
    if not recreated:
        since = max([since, *(r.time for r in done if r.target == target and r.verb == "create")])
    targets = target, Target.of_namespace(target.namespace)
    deletes = [r for r in done if r.target in targets and r.verb == "delete" and r.time >= since]
    people = [request for request in deletes if not request.caller.empties_namespaces]
    return people[0] if len({request.caller.who for request in people}) == 1 else None
