"""The errors of API requests. They omit the server's own message, because it can quote what was sent."""

import json

from guardian.core.errors import GuardianError
from guardian.core.fields import mappings, text
from guardian.core.text import printable, some


class ApiError(GuardianError):
    status = 0


class Unreachable(ApiError):
    """The server gave no answer, or only part of one."""


class Unauthorized(ApiError):
    pass


class Forbidden(ApiError):
    pass


class NotFound(ApiError):
    """The API exists, and the object does not."""


class NoSuchApi(ApiError):
    pass


class Conflict(ApiError):
    pass


class Expired(ApiError):
    """The resourceVersion is too old to watch from."""


def refusal(status: int, body: bytes, server: str) -> ApiError:
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    error = _classify(status, answer, server)
    error.status = status
    return error


def _classify(status: int, answer: object, server: str) -> ApiError:
    if status == 401:
        return Unauthorized(f"{server} rejected the credentials (401); they may have expired, so log in again")
    if status == 403:
        return Forbidden(f"forbidden (403){_why_forbidden(text(answer, 'message'))}")
    if status == 404:
        named = text(answer, "details", "name")
        return NotFound("not found (404)") if named else NoSuchApi(f"{server} does not serve this API (404)")
    if status == 409:
        return Conflict("it was changed by someone else (409)")
    if status == 410:
        return Expired("the resource version has expired (410)")
    if status == 422:
        fields = sorted({text(cause, "field") for cause in mappings(answer, "details", "causes")} - {""})
        return ApiError(printable(f"refused as invalid (422){': ' + some(fields) if fields else ''}", 300))
    meaning = {429: "is throttling requests", 503: "or the API behind it is unavailable"}.get(status, "failed")
    return ApiError(f"{server} {meaning} ({status})")


def _why_forbidden(message: str) -> str:
    for mark, reason in (
        ("is being terminated", "the namespace is terminating"),
        ("exceeded quota", "a quota is used up"),
        ("not currently held", "it would grant rights that this user lacks; that takes 'bind' and 'escalate'"),
        (" cannot ", "this user lacks the right"),
    ):
        if mark in message:
            return f": {reason}"
    return ""
