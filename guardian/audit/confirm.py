"""Settles whether a delete was real, where the log has not kept its options and a dry run would look the same."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from guardian.model.story import Known, Request, Result, Target
from guardian.model.times import MINUTE

_SWEPT_WITHIN = MINUTE  # the controller begins to empty a namespace five seconds after its deletion
_ACCEPTED = (Result.DONE, Result.UNCONFIRMED, Result.DRY_RUN)


def confirm(requests: Sequence[Request], by_uninstall: Collection[Request], known: Known) -> list[Request]:
    """Helm's own dry run sends no writes, so what an uninstall sent was real."""
    later: dict[Target, list[Request]] = defaultdict(list)
    sweeps = [request for request in requests if request.caller.empties_namespaces]
    settled = []
    for request in reversed(requests):
        result, following = request.result, later[request.target]
        if result is Result.UNCONFIRMED:
            if request in by_uninstall or request.caller.empties_namespaces:
                result = Result.DONE
            elif request.target.is_namespace:
                result = _of_namespace(request, requests, sweeps, known)
            elif request.verb == "delete":
                result = _of_object(request, following, known)
        following.append(request)
        settled.append(request._replace(result=result))
    return settled[::-1]


def _of_object(request: Request, following: Sequence[Request], known: Known) -> Result:
    for then in reversed(following):
        if then.verb == "create" and then.result is Result.DONE:
            return Result.DONE
        if then.result is Result.NOT_FOUND and then.verb != "create":
            return Result.DONE
        if then.result in _ACCEPTED:
            return Result.UNCONFIRMED  # it was still there: a dry run, or held by a finalizer
    if known.records.get(request.target, request.time) < request.time - 1:
        return Result.DRY_RUN
    return Result.DONE if known.is_gone(request.target) else Result.UNCONFIRMED


def _of_namespace(request: Request, requests: Sequence[Request], sweeps: Sequence[Request], known: Known) -> Result:
    name = request.target.name
    sweep = next((s.time for s in sweeps if s.target.namespace == name and s.time > request.time), None)
    rivals = [r for r in requests if r.target == request.target and r.result in (Result.DONE, Result.UNCONFIRMED)]
    for then in requests:
        created = then.verb == "create" and then.result is Result.DONE and then.target.namespace == name
        if created and request.time < then.time < (sweep or 0):
            return Result.DRY_RUN  # nothing can be created in a namespace that is going
    if sweep is None:
        proved = known.is_gone(request.target)
    else:
        rivals = [rival for rival in rivals if 0 < sweep - rival.time <= _SWEPT_WITHIN]
        under_way = any(s.target.namespace == name and 0 < request.time - s.time <= _SWEPT_WITHIN for s in sweeps)
        proved = request in rivals and not under_way
    return Result.DONE if proved and len({rival.caller.who for rival in rivals}) == 1 else Result.UNCONFIRMED
