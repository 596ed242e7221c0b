"""Reads audit logs, of any size and in any order, in bounded memory. It keeps only what may concern a release."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import Literal, NamedTuple
from urllib.parse import parse_qs

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, dig, mapping, mappings, moment, number, text, texts
from guardian.core.finding import Actor, actor_of, with_arn
from guardian.core.ids import ReleaseId
from guardian.core.text import counted, printable
from guardian.core.times import HOUR

MAX_LINE = 8 << 20  # characters; an event with both its bodies, at the API server's limit of 3 MiB each, fits
_CHUNK = 1 << 16
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff\0\x1a]*")  # An array's items are read one at a time.
_OTHER_PACKINGS = {b"PK\3\4": "zip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_DECODER = json.JSONDecoder()
# Cloud Logging has gRPC's status codes in place of HTTP's. Any other code means that the server failed.
_HTTP_CODES = {0: 200, 3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 10: 409, 11: 400, 16: 401}
_DRY_RUN = "command.gke.io/dryRun"
SOURCE = "audit-log"
RECORD_RESOURCES = ("secrets", "configmaps")
_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_RECORD = re.compile(r"sh\.helm\.release\.v1\.(.+)\.v([0-9]{1,9})")
MAX_KEPT = 50_000


class LogReader:
    """Iterates over the objects of a plain or gzipped log. They may be on a line each, indented, or in an array."""

    def __init__(self, name: str, file: io.BufferedReader) -> None:
        for magic, packing in _OTHER_PACKINGS.items():
            if file.peek().startswith(magic):
                raise GuardianError(f"{name} is packed with {packing}; unpack it first, since only gzip is read")
        self._lines = self._read_lines(gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file)
        self.bad, self.long, self.cut_off = 0, 0, False

    def __iter__(self) -> Iterator[Json]:
        chars, at = "", 0  # whole lines, and how far they have been read
        while True:
            at = between.end() if (between := _BETWEEN_OBJECTS.match(chars, at)) else at
            unfinished = at == len(chars)
            if chars.startswith("{", at):
                try:
                    document, at = _DECODER.raw_decode(chars, at)
                except (ValueError, RecursionError) as error:
                    unfinished = isinstance(error, json.JSONDecodeError) and error.pos == len(chars)
                else:
                    yield document
                    continue
            if unfinished and len(chars) - at > MAX_LINE:
                self.long += 1
                chars, at = "", 0
            elif unfinished and (more := self._take(max(_CHUNK, len(chars) - at))):
                chars, at = chars[at:] + more, 0
            elif at == len(chars):
                return
            else:
                self.bad += 1
                at = chars.index("\n", at)

    def _take(self, size: int) -> str:
        """Returns the next lines, of about this size together."""
        taken = io.StringIO()
        while taken.tell() < size and (line := next(self._lines, "")):
            taken.write(line)
        return taken.getvalue()

    def _read_lines(self, file: io.BufferedReader | gzip.GzipFile) -> Iterator[str]:
        try:
            # A log that was truncated in place starts with zeros, which are no sign of UTF-32.
            encoding = json.detect_encoding(file.peek(4)[:4].removeprefix(bytes(4)))
            chars = io.TextIOWrapper(file, encoding, errors="replace")
            while line := chars.readline(MAX_LINE + 1):
                if len(line) <= MAX_LINE or line.endswith("\n"):
                    yield line if line.endswith("\n") else line + "\n"
                    continue
                self.long += 1
                while line and not line.endswith("\n"):
                    line = chars.readline(_CHUNK)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self.cut_off = True


class Target(NamedTuple):
    """An object as an audit log names it: by resource, not by kind. A collection has no name."""

    group: str
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{resource} {f'{self.namespace}/' if self.namespace else ''}{self.name or '*'}"

    @staticmethod
    def of_namespace(name: str) -> "Target":
        return Target("", "namespaces", "", name)

    @property
    def is_namespace(self) -> bool:
        return self[:2] == ("", "namespaces")


class Caller(NamedTuple):
    user: str  # who logged in
    impersonated: str
    addresses: tuple[str, ...]
    agent: str
    arn: str | None = None

    @property
    def who(self) -> str:
        name = with_arn(self.user, self.arn)
        return f"{name} (as {self.impersonated})" if self.impersonated else name

    @property
    def is_helm(self) -> bool:
        return "helm" in self.agent.partition("/")[0].lower()

    @property
    def empties_namespaces(self) -> bool:
        """Whether this is the namespace controller. If controllers share an account, only the user agent shows it."""
        by_agent = self.agent.startswith("kube-controller-manager/") and self.agent.endswith("namespace-controller")
        return by_agent or self.user == "system:serviceaccount:kube-system:namespace-controller"


class RequestResult(StrEnum):
    DONE = "done"
    REFUSED = "refused"
    NOT_FOUND = "not-found"
    DRY_RUN = "dry-run"
    UNCONFIRMED = "unconfirmed"  # accepted, but it may have been a dry run
    UNKNOWN = "unknown"  # no answer was logged, or the server failed


MAY_BE_DONE = (RequestResult.DONE, RequestResult.UNCONFIRMED)


class AuditRequest(NamedTuple):
    time: float
    audit_id: str
    verb: str
    target: Target
    caller: Caller
    actor: Actor
    code: int | None
    result: RequestResult
    selectors: tuple[str, ...]  # of labels, and of fields
    inferred: bool = False  # The object counts as the release's only because it was deleted during the uninstall.


class LogFile(NamedTuple):
    name: str
    events: int
    bad_lines: int
    long_lines: int
    cut_off: bool
    first: float
    last: float


def from_gke(entry: object) -> Json | None:
    """Returns the event, or None if the entry is not about a request to a Kubernetes API server."""
    payload = mapping(entry, "protoPayload")
    if text(payload, "serviceName") != "k8s.io":
        return None
    verb, origin = text(payload, "methodName").rpartition(".")[2], mapping(payload, "requestMetadata")
    operation, is_dry_run = mapping(entry, "operation"), _DRY_RUN in mapping(entry, "labels")
    is_answered = operation.get("last") or not operation.get("first")
    return {
        "auditID": text(operation, "id") or text(entry, "insertId"),
        "requestReceivedTimestamp": text(entry, "timestamp"),
        "verb": verb,
        "user": {"username": text(payload, "authenticationInfo", "principalEmail")},
        "sourceIPs": [address] if (address := text(origin, "callerIp")) else [],
        "userAgent": text(origin, "callerSuppliedUserAgent"),
        "objectRef": _object_ref(text(payload, "resourceName")),
        "responseStatus": {"code": _HTTP_CODES.get(number(payload, "status", "code") or 0, 500)} if is_answered else {},
        "requestURI": "?dryRun=All" if is_dry_run else "",
        # The entry has no selectors, so a deletecollection may have hit nothing. Without options it is unconfirmed.
        "requestObject": mapping(payload, "request") if verb == "delete" and not is_dry_run else {},
    }


def _object_ref(resource_name: str) -> Json:
    """Reads GROUP/VERSION[/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]], where the core group is `core`."""
    group, *parts = resource_name.split("/")
    parts, namespace = parts[1:], ""
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        namespace, parts = parts[1], parts[2:]
    named = dict(zip(("resource", "name", "subresource"), parts, strict=False))
    return {"apiGroup": "" if group == "core" else group, "namespace": namespace, **named}


def events_in(document: Json) -> list[Json] | None:
    """Returns the audit events in an object, or None if it is neither an event nor a list of events."""
    items = list(mappings(document, "items")) if text(document, "kind") == "EventList" else [document]
    events = list(filter(_is_event, (from_gke(item) or item for item in items)))
    return None if items and not events else events


def _is_event(document: object) -> bool:
    return bool(text(document, "verb") and isinstance(dig(document, "user"), dict) and time_of(document))


def time_of(event: object) -> float:
    return moment(event, "requestReceivedTimestamp") or moment(event, "stageTimestamp") or 0


def request_of(event: Json) -> AuditRequest | None:
    """Returns the event's request, or None unless a named user wrote to an object or a collection."""
    verb, ref = text(event, "verb"), mapping(event, "objectRef")
    if verb not in _WRITES or text(ref, "subresource") or not (actor := actor_of(mapping(event, "user"), SOURCE)):
        return None
    target = Target(*(printable(text(ref, key), 300) for key in ("apiGroup", "resource", "namespace", "name")))
    if target[:2] == ("", "namespaces"):
        target = target._replace(namespace="")
    caller = Caller(
        actor.user,
        printable(text(event, "impersonatedUser", "username"), 250),
        tuple(printable(address, 60) for address in texts(event, "sourceIPs")[-10:]),
        printable(text(event, "userAgent"), 250),
        actor.arn,
    )
    uri = text(event, "requestURI")[:10_000]
    query = parse_qs(uri.partition("?")[2]) if "?" in uri else {}
    selectors = (printable(query.get(key, [""])[0], 500) for key in ("labelSelector", "fieldSelector"))
    code = _code(mapping(event, "responseStatus"))
    result = _result(event, code, "dryRun" in query)
    audit_id = printable(text(event, "auditID"), 100)
    return AuditRequest(time_of(event), audit_id, verb, target, caller, actor, code, result, tuple(selectors))


def _code(status: Json) -> int | None:
    """Returns the HTTP status code. Some log pipelines write every number as a float."""
    code = status.get("code")
    return int(code) if isinstance(code, float) and code.is_integer() else number(status, "code")


def _result(event: Json, code: int | None, dry_by_uri: bool) -> RequestResult:
    deleting, options = text(event, "verb").startswith("delete"), mapping(event, "requestObject")
    if code is not None and 400 <= code < 500:
        return RequestResult.NOT_FOUND if code == 404 else RequestResult.REFUSED
    # If a delete has a body, the API server reads the options only from the body.
    if options.get("dryRun") if deleting and options else dry_by_uri:
        return RequestResult.DRY_RUN
    if code is None or not 200 <= code < 300:
        return RequestResult.UNKNOWN  # a request that timed out may still have been carried out
    options_logged = options or text(event, "level") in ("Request", "RequestResponse")
    return RequestResult.UNCONFIRMED if deleting and not options_logged else RequestResult.DONE


def record_of(target: Target) -> tuple[str, int] | None:
    """Returns the release's name and the revision, or None if the target is not a Helm record."""
    found = not target.group and target.resource in RECORD_RESOURCES and _RECORD.fullmatch(target.name)
    return (found[1], int(found[2])) if found else None


def revision_of(request: AuditRequest) -> int:
    record = record_of(request.target)
    return record[1] if record else 0


class AuditFilter:
    """Collects up to MAX_KEPT requests that may concern the releases with one name, in any namespace."""

    def __init__(self, name: str, objects: Collection[Target] = ()) -> None:
        self._name, self._objects = name, frozenset(objects)
        self._collections = {target._replace(name="") for target in objects}
        self._kept: dict[object, AuditRequest] = {}
        self.files: list[LogFile] = []
        self.dropped = 0

    def read(self, file: str, stream: io.BufferedReader) -> None:
        log, events = LogReader(file, stream), 0
        first, last = float("inf"), 0.0
        for found in map(events_in, log):
            log.bad += found is None
            for event in found or ():
                at = time_of(event)
                events, first, last = events + 1, min(first, at), max(last, at)
                if (request := request_of(event)) and self._relevance(request):
                    self._keep(request)
        bad, long = log.bad, log.long
        if not events:
            seen = [f"{counted(bad, 'line')} of something else"] * bool(bad) + ["a cut-off gzip"] * log.cut_off
            seen += [f"{counted(long, 'line')} over {MAX_LINE >> 20} MiB"] * bool(long)
            raise GuardianError(
                f"{file} holds no Kubernetes audit event ({', '.join(seen) or 'it is empty'}); "
                "it needs JSON: audit events, EventLists, or GKE's entries from Cloud Logging"
            )
        self.files.append(LogFile(file, events, bad, long, log.cut_off, first, last))

    @property
    def requests(self) -> list[AuditRequest]:
        return sorted(self._kept.values(), key=lambda request: request.time)

    @property
    def releases(self) -> set[ReleaseId]:
        """The releases that the log names.

        A failed request can name a release that never existed, so failed requests count only if none succeeded.
        """
        own = [request for request in self._kept.values() if self._is_record(request.target)]
        real = [request for request in own if request.result in MAY_BE_DONE]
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
