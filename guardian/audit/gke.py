"""Converts an entry of GKE's audit log, in Cloud Logging's schema, into a Kubernetes audit event."""

from guardian.model.fields import Json, mapping, number, text

# Cloud Logging has gRPC's status codes in place of HTTP's. Any other code means that the server failed.
_HTTP_CODES = {0: 200, 3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 10: 409, 11: 400, 16: 401}
_DRY_RUN = "command.gke.io/dryRun"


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
