"""Reads one line of a log. Of a request's or response's body, only whether it was a dry run is kept."""

import json
import re
from urllib.parse import parse_qs

from guardian.audit.gke import from_gke
from guardian.model.explanation import AuditRequest, Caller, RequestResult, Target
from guardian.model.fields import Json, dig, mapping, mappings, moment, number, text, texts
from guardian.model.finding import actor_of
from guardian.model.text import printable

SOURCE = "audit-log"
RECORD_RESOURCES = ("secrets", "configmaps")
_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_RECORD = re.compile(r"sh\.helm\.release\.v1\.(.+)\.v([0-9]{1,9})")


def events_on(line: str) -> list[Json] | None:
    """Returns the audit events on a line, or None if the line is neither an event nor a list of events."""
    try:
        document = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if text(document, "kind") == "EventList":
        items: list[Json] = list(mappings(document, "items"))
    else:
        items = document if isinstance(document, list) else [document]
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
