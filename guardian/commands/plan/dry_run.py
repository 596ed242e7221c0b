"""Sends one of Helm's requests as a server-side dry run. Every write of a plan goes through here."""

import json
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from guardian.commands.plan.answers import Refusal, Why, read_refusal, without_helms_own
from guardian.commands.plan.requests import Method, Part, Request
from guardian.core.fields import Json, mapping, text
from guardian.kube.api import JSON, Api, Resource
from guardian.kube.errors import ApiError
from guardian.kube.stream import BadAnswer, parse_object


@dataclass(frozen=True, repr=False)
class Outcome:
    refusals: tuple[Refusal, ...] = ()
    result: Json = field(default_factory=dict)  # the object as it would be stored
    ignored: Refusal | None = None  # the unknown fields that the API server would drop


def dry_run(api: Api, resource: Resource, request: Request) -> Outcome:
    """Returns what the request would come to. The API server names one problem at a time, so it may ask again."""
    try:
        return _attempt(api, resource, request, "Strict")
    except ApiError as error:
        return Outcome((Refusal(Why.UNTRIED, str(error)),))


def _attempt(api: Api, resource: Resource, request: Request, validation: str) -> Outcome:
    code, answer = _send(api, resource, request, validation)
    if code < 300:
        return Outcome(result=answer)
    refusal = read_refusal(code, answer)
    if refusal.why is Why.UNKNOWN_FIELD and not request.is_strict and validation == "Strict":
        return replace(_attempt(api, resource, request, "Ignore"), ignored=refusal)
    if refusal.why is Why.CONFLICT and not request.force:
        conflict = without_helms_own(answer) if request.migration else refusal
        forced = _attempt(api, resource, replace(request, force=True), validation)
        return replace(forced, refusals=(conflict, *forced.refusals)) if conflict else forced
    if refusal.why in (Why.INVALID, Why.IMMUTABLE) and request.migration and code == 422:
        return _attempt(api, resource, request.migration, "Ignore")
    return Outcome((refusal,))


def _send(api: Api, resource: Resource, request: Request, validation: str) -> tuple[int, Json]:
    (method, _, content_type), obj = request.method.value, request.object
    path = resource.path(obj.namespace, "" if request.method is Method.CREATE else obj.name)
    query, body = {"dryRun": "All"}, request.wanted if request.patch is None else request.patch
    if request.method is Method.REPLACE and request.part is Part.MANIFEST:
        version = text(api.get(path), "metadata", "resourceVersion")
        body = body | {"metadata": mapping(body, "metadata") | {"resourceVersion": version}}
    if request.method is Method.DELETE:
        data = b""  # If a deletion has a body, the API server ignores dryRun in the query.
    else:
        data, query = json.dumps(body).encode(), query | {"fieldManager": "helm", "fieldValidation": validation}
    if request.method is Method.APPLY and request.force:
        query["force"] = "true"
    headers = {"Content-Type": content_type, "Accept": JSON}
    code, _, answer = api.forward(method, f"{path}?{urlencode(query)}", headers, data)
    try:
        return code, parse_object(answer)
    except BadAnswer:
        raise ApiError(f"the answer ({code}) is not Kubernetes JSON") from None
