"""Builds the report of what an audit log shows about one release, including who removed the release."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from guardian.audit.confirm import confirm
from guardian.audit.events import RECORD_RESOURCES, record_of, revision_of
from guardian.audit.filter import AuditFilter
from guardian.audit.uninstalls import Uninstall, find_uninstalls
from guardian.model.checks import Check
from guardian.model.explanation import AuditReport, AuditRequest, KnownRelease, Removed, RequestResult, Target
from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId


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
    if finding.check in (Check.RELEASE_PENDING, Check.RELEASE_FAILED):
        made = [r for r in done if r.verb == "create" and revision_of(r) == finding.revision]
        # An earlier installation had revisions of the same numbers.
        return next((r for r in made if abs(known.records.get(r.target, 0) - r.time) < 2), None)
    if finding.check.spec.deletion:
        target = next((target for target, obj in known.objects.items() if obj == finding.object), None)
        return target and _deleter(target, done, known, recreated=finding.check is Check.OBJECT_RECREATED)
    if removed is None or removed.back != (finding.check is Check.RELEASE_REINSTALLED):
        return None
    if finding.check is Check.RELEASE_VANISHED and removed.how == "records-deleted":
        # Deleting the records leaves a release running, so someone else may have deleted its objects.
        deleters = {r.caller.who for r in done if r.verb.startswith("delete") and r.target in known.objects}
        return removed.request if deleters == {removed.request.caller.who} else None
    blamed = {
        Check.RELEASE_VANISHED: ("uninstalled", "namespace-deleted"),
        Check.RELEASE_REINSTALLED: ("uninstalled", "namespace-deleted"),
        Check.RELEASE_UNINSTALLING: ("uninstalled",),
        Check.RELEASE_ORPHANED: ("uninstalled", "records-deleted"),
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
