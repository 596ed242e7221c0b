"""Finds uninstalls in a log that shows no record's status, by the order in which Helm writes.

An uninstall updates the newest record, deletes the objects, and then deletes the records or, to keep the history,
updates the newest again. Every other operation creates a record before it updates one.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

from guardian.audit.events import record_of, revision_of
from guardian.model.explanation import AuditRequest, KnownRelease, RequestResult
from guardian.model.times import HOUR

_LONGEST_PAUSE = HOUR  # between two writes of one operation, which may wait on a hook or a finalizer
_LONG_RUNNING = ("deployments", "statefulsets", "daemonsets")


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
        if request.result not in (RequestResult.DONE, RequestResult.UNCONFIRMED) or request.verb == "patch":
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
