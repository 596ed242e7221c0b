"""Decides whether a delete was real. Where the log has no request options, a dry run looks the same."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from guardian.model.explanation import AuditRequest, KnownRelease, RequestResult, Target
from guardian.model.times import MINUTE

_SWEPT_WITHIN = MINUTE  # the controller begins to empty a namespace five seconds after its deletion
_ACCEPTED = (RequestResult.DONE, RequestResult.UNCONFIRMED, RequestResult.DRY_RUN)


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
    deletes = [
        r
        for r in requests
        if r.target == request.target and r.result in (RequestResult.DONE, RequestResult.UNCONFIRMED)
    ]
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
    return (
        RequestResult.DONE
        if proved and len({delete.caller.who for delete in deletes}) == 1
        else RequestResult.UNCONFIRMED
    )
