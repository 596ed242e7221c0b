"""Filters audit logs, of any size and in any order, down to the requests that may concern a release."""

from collections.abc import Collection, Iterable
from typing import Literal

from guardian.audit.events import RECORD_RESOURCES, events_on, record_of, request_of, time_of
from guardian.audit.lines import MAX_LINE, Lines, unfolded
from guardian.model.errors import GuardianError
from guardian.model.explanation import AuditRequest, LogFile, RequestResult, Target
from guardian.model.ids import ReleaseId
from guardian.model.text import counted
from guardian.model.times import HOUR

MAX_KEPT = 50_000


class AuditFilter:
    """Collects up to MAX_KEPT requests that may concern the releases with one name, in any namespace."""

    def __init__(self, name: str, objects: Collection[Target] = ()) -> None:
        self._name, self._objects = name, frozenset(objects)
        self._collections = {target._replace(name="") for target in objects}
        self._kept: dict[object, AuditRequest] = {}
        self.files: list[LogFile] = []
        self.dropped = 0

    def read(self, file: str, chunks: Iterable[bytes]) -> None:
        lines, events, bad, long = Lines(chunks), 0, 0, 0
        first, last = float("inf"), 0.0
        for line in unfolded(lines):
            if line is None:
                long += 1
            else:
                found = events_on(line)
                bad += found is None
                for event in found or ():
                    at = time_of(event)
                    events, first, last = events + 1, min(first, at), max(last, at)
                    if (request := request_of(event)) and self._relevance(request):
                        self._keep(request)
        if not events:
            seen = [f"{counted(bad, 'line')} of something else"] * bool(bad) + ["a cut-off gzip"] * lines.cut_off
            seen += [f"{counted(long, 'line')} over {MAX_LINE >> 20} MiB"] * bool(long)
            raise GuardianError(
                f"{file} holds no Kubernetes audit event ({', '.join(seen) or 'it is empty'}); "
                "it needs JSON: audit events, EventLists, or GKE's entries from Cloud Logging"
            )
        self.files.append(LogFile(file, events, bad, long, lines.cut_off, first, last))

    @property
    def requests(self) -> list[AuditRequest]:
        return sorted(self._kept.values(), key=lambda request: request.time)

    @property
    def releases(self) -> set[ReleaseId]:
        """The releases that the log names.

        A failed request can name a release that never existed, so failed requests count only if none succeeded.
        """
        own = [request for request in self._kept.values() if self._is_record(request.target)]
        real = [request for request in own if request.result in (RequestResult.DONE, RequestResult.UNCONFIRMED)]
        return {ReleaseId(request.target.namespace, self._name) for request in real or own}

    def _is_record(self, target: Target) -> bool:
        return (record_of(target) or ("",))[0] == self._name

    def _relevance(self, request: AuditRequest) -> Literal["own", "wide", "nearby"] | None:
        target = request.target
        if self._is_record(target) or (target in self._objects and request.verb in ("create", "delete")):
            return "own"
        if request.verb == "deletecollection":
            return "wide" if target.resource in RECORD_RESOURCES or target in self._collections else None
        if request.verb == "delete" and target.is_namespace:
            return "wide"
        return "nearby" if request.caller.is_helm and (request.verb == "delete" or record_of(target)) else None

    def _keep(self, request: AuditRequest) -> None:
        # A client may choose its own audit ID, so that alone does not tell requests apart.
        key = request.audit_id, request.time, request.verb, request.target, request.caller
        if request.code is not None or key not in self._kept:
            self._kept[key] = request
        if len(self._kept) > MAX_KEPT:
            self._make_room()

    def _make_room(self) -> None:
        own = [request for request in self._kept.values() if self._relevance(request) == "own"]
        hours, namespaces = {r.time // HOUR for r in own}, {r.target.namespace for r in own}

        def priority(request: AuditRequest) -> tuple[bool, bool, bool, float]:
            relevance, target = self._relevance(request), request.target
            here = relevance == "wide" and (target.namespace or target.name) in namespaces
            near = any(request.time // HOUR + step in hours for step in (-1, 0, 1))
            return relevance == "own" or here, near, target.is_namespace, request.time

        ranked = sorted(self._kept.items(), key=lambda item: priority(item[1]), reverse=True)
        self._kept = dict(ranked[: MAX_KEPT // 2])
        self.dropped += len(ranked) - len(self._kept)
