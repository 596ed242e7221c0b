"""Tries an operation's requests against the API server, several at a time, and says what they come to."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from guardian.commands.plan.answers import Refusal, Why
from guardian.commands.plan.dry_run import Outcome, dry_run
from guardian.commands.plan.model import Candidate, Effect, Result, Risk, Unknown
from guardian.commands.plan.patches import Schema
from guardian.commands.plan.quotas import QUOTA, REPLICATED, Step, exceeded
from guardian.commands.plan.refusals import Earlier, explain, explain_pod
from guardian.commands.plan.requests import Method, Part, Request, helms_requests
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, number, text, texts
from guardian.core.ids import Kind, ObjectId
from guardian.core.text import counted, some
from guardian.health.specs import TEMPLATE_PATHS
from guardian.kube.api import Api, Resource
from guardian.kube.discovery import Discovery, Schemas
from guardian.kube.errors import ApiError, Forbidden

_AT_A_TIME = 8
_PODS = Resource("v1", "Pod", "pods")
_POLICIES = (*ids.WEBHOOK_CONFIGURATIONS, Kind("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"))
# What a pod is refused without, by the field that names it.
_POD_NEEDS = {
    "serviceAccountName": ids.SERVICE_ACCOUNT,
    "serviceAccount": ids.SERVICE_ACCOUNT,
    "priorityClassName": ids.PRIORITY_CLASS,
    "runtimeClassName": Kind("node.k8s.io", "RuntimeClass"),
}


class _Tried(NamedTuple):
    request: Request
    results: list[Result]
    step: Step | None = None  # if the request would succeed


def try_requests(
    api: Api, discovery: Discovery, candidate: Candidate, progress: Callable[[int, int], None]
) -> list[Result]:
    """Returns the risks of the requests that Helm would send. `progress` gets how many are done, and of how many."""
    trial, tried = _Trial(api, discovery, candidate), []
    try:
        planned = list(helms_requests(candidate, read_schemas(api)))
        requests = trial.worth_trying([each for each in planned if isinstance(each, Request)])
    except ApiError as error:
        return [Unknown(f"Helm's requests could not be tried, because the cluster's API could not be read: {error}.")]
    earlier = Earlier(candidate, requests)
    with ThreadPoolExecutor(_AT_A_TIME) as pool:
        for each in pool.map(lambda index: trial.run(requests[index], earlier.at(index)), range(len(requests))):
            tried.append(each)
            progress(len(tried), len(requests))
    results = [each for each in planned if not isinstance(each, Request)] + list(_with_damage(candidate, tried))
    results += trial.quotas([each.step for each in tried if each.step])
    return list(dict.fromkeys(results))


def read_schemas(api: Api) -> Callable[[str, str], Schema]:
    schemas = Schemas(api)

    @cache
    def of(api_version: str, kind: str) -> Schema:
        return cache(lambda steps: schemas.field(api_version, kind, tuple({} if s is None else s for s in steps)))

    return of


def _with_damage(candidate: Candidate, tried: list[_Tried]) -> Iterator[Result]:
    """Adds to the first failure how far Helm would get. It goes on after a failed update, but not a failed create."""
    results, changed, first = [result for each in tried for result in each.results], 0, None
    for request, own, _ in tried:
        failure = next((r for r in own if isinstance(r, Risk) and r.effect is Effect.FAILS), None)
        if request.method is Method.DELETE and request.part is Part.MANIFEST:
            break
        first = first or failure
        if failure and (request.is_new or request.part is not Part.MANIFEST):
            break
        is_change = request.is_new or candidate.old.get(request.object) != candidate.new.get(request.object)
        changed += request.part is Part.MANIFEST and is_change and not failure
    for result in results:
        if result is first and changed and candidate.current:
            yield first._replace(message=f"{first.message} Helm would stop with {counted(changed, 'object')} changed.")
        else:
            yield result


class _Trial:
    def __init__(self, api: Api, discovery: Discovery, candidate: Candidate) -> None:
        self._api, self._discovery, self._candidate = api, discovery, candidate
        self._resources: dict[tuple[str, str], Resource | None] = {}

    def worth_trying(self, requests: list[Request]) -> list[Request]:
        """Leaves out the applies that change nothing, unless a missing right or a policy could stop them."""
        for request in requests:
            api_version, kind = _api_of(request)
            if (api_version, kind) not in self._resources:
                is_served = self._discovery.serves(api_version, kind)
                found = self._discovery.resource(request.object.type, api_version) if is_served else None
                self._resources[api_version, kind] = found and found._replace(api_version=api_version)
        policed = self._policed() if any(request.is_idle for request in requests) else set()
        chosen, seen = [], set()
        for request in requests:
            resource = self._resources[_api_of(request)]
            right = (resource, request.object.namespace, request.method)
            if not (request.is_idle and right in seen and resource and policed.isdisjoint(("*", resource.plural))):
                chosen.append(request)
            seen.add(right)
        return chosen

    def _policed(self) -> set[str]:
        """Returns the resources whose updates a webhook or a policy looks at, or "*" if that cannot be read."""
        rules: list[Json] = []
        try:
            for resource in filter(None, map(self._discovery.resource, _POLICIES)):
                for item in self._api.items(resource, whole=True):
                    rules += mappings(item, "spec", "matchConstraints", "resourceRules")
                    rules += (rule for webhook in mappings(item, "webhooks") for rule in mappings(webhook, "rules"))
        except ApiError:
            return {"*"}
        updates = (rule for rule in rules if {"*", "UPDATE"} & set(texts(rule, "operations")))
        return {name.partition("/")[0] for rule in updates for name in texts(rule, "resources")}

    def run(self, request: Request, earlier: Earlier) -> _Tried:
        obj, resource = request.object, self._resources[_api_of(request)]
        if resource is None:  # An API that nothing defines is reported with the manifest.
            is_coming = request.method is not Method.DELETE and earlier.defines(obj.type)
            message = f"{obj} cannot be tried before this operation has created its CRD."
            return _Tried(request, [Unknown(message)] if is_coming else [])
        if obj.type == ids.POD and request.is_new:
            request = replace(request, wanted=_without_coming(request.wanted, obj.namespace, earlier))
        outcome = self._send(resource, request, earlier)
        results = [found for refusal in outcome.refusals if (found := explain(refusal, request, resource, earlier))]
        if outcome.ignored and not earlier.defines(obj.type):
            message = f"{obj}: the cluster does not know {some(outcome.ignored.fields) or 'a field'}, and drops it."
            results.append(Risk("field-ignored", obj, message, "Check its spelling and its indentation."))
        if any(isinstance(each, Risk) and each.cause != "field-ignored" for each in results):
            return _Tried(request, results)
        after = {} if request.method is Method.DELETE else outcome.result or request.wanted
        before = {} if request.is_new else self._candidate.live.get(obj) or earlier.written(obj)
        results += self._try_pod(request, before, after, earlier)
        # Helm deletes dropped objects last, which is in time only for pods. A hook's pod stops counting when it ends.
        is_too_late = request.method is Method.DELETE and obj.type not in REPLICATED
        is_free = obj.type == ids.POD if request.part is Part.HOOK else is_too_late
        is_repeat = request.part is Part.RECORD and not request.is_new
        if is_free or is_repeat:
            return _Tried(request, results)
        live, unread = self._candidate.live, self._candidate.unread
        claims = [
            body for claim, body in self._candidate.new_claims(obj).items() if not (claim in live or claim in unread)
        ]
        return _Tried(request, results, Step(obj, str(resource), before, after, claims))

    def _send(self, resource: Resource, request: Request, earlier: Earlier) -> Outcome:
        """An object of a namespace that is yet to be created is validated in another namespace."""
        outcome, obj = dry_run(self._api, resource, request), request.object
        is_early = [each.why for each in outcome.refusals] == [Why.NO_NAMESPACE]
        if not (is_early and earlier.written(ids.namespace_id(obj.namespace))):
            return outcome
        if not request.is_new:
            return Outcome()
        own = self._candidate.release.namespace
        other = "default" if earlier.creates(ids.namespace_id(own)) else own
        body = request.wanted | {"metadata": mapping(request.wanted, "metadata") | {"namespace": other}}
        moved = replace(request, method=Method.CREATE, object=obj._replace(namespace=other), wanted=body)
        outcome = dry_run(self._api, resource, moved)
        # What that namespace refuses says nothing about the new one.
        doubt = Refusal(Why.UNTRIED, f"its namespace does not exist yet, and {other} does not admit it")
        refusals = (each for each in outcome.refusals if each.why not in (Why.EXISTS, Why.QUOTA))
        doubtful = (Why.RIGHT, Why.ESCALATION, Why.POLICY, Why.ADMISSION, Why.PROTECTED)
        return replace(outcome, refusals=tuple(doubt if each.why in doubtful else each for each in refusals))

    def _try_pod(self, request: Request, before: Json, after: Json, earlier: Earlier) -> Iterable[Result]:
        """Tries one pod of a workload that would start new ones."""
        obj = request.object
        path = () if obj.type.custom else TEMPLATE_PATHS.get(obj.type, ())
        template, was, now = mapping(after, *path), *(number(each, "spec", "replicas") for each in (before, after))
        if not (path and template) or now == 0 or (template == mapping(before, *path) and (now or 0) <= (was or 0)):
            return ()
        claims = (text(claim, "metadata", "name") for claim in mappings(after, "spec", "volumeClaimTemplates"))
        volumes = {text(volume, "name"): volume for volume in mappings(template, "spec", "volumes")}
        volumes |= {name: {"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims}
        metadata = {key: mapping(template, "metadata", key) for key in ("labels", "annotations")}
        # Some policies refuse a pod that has no owner.
        owner = {"apiVersion": _api_of(request)[0], "kind": obj.kind, "name": obj.name or "hook", "uid": "plan"}
        pod = {
            "metadata": metadata | {"generateName": f"{owner['name']}-", "ownerReferences": [owner]},
            "spec": mapping(template, "spec") | {"volumes": list(volumes.values())},
        }
        # A controller tries again, so all that the operation creates is in time. Helm waits for a hook, though.
        coming = earlier if request.part is Part.HOOK else earlier.at_the_end()
        pod = _without_coming(pod, obj.namespace, coming)
        creation = Request(request.part, Method.CREATE, ObjectId(*ids.POD, obj.namespace, ""), pod, is_new=True)
        refusals = dry_run(self._api, _PODS, creation).refusals or (None,)
        return [found for refusal in refusals if (found := explain_pod(refusal, request, coming))]

    def quotas(self, steps: list[Step]) -> Iterator[Result]:
        for step in (step for step in steps if step.object.type == QUOTA and not step.before):
            yield from exceeded(step.object, {}, step.after, steps)  # What others use already is not known yet.
        resource = self._discovery.resource(QUOTA)
        for namespace in sorted({step.object.namespace for step in steps if step.after} - {""}) if resource else ():
            assert resource
            try:
                for live in list(self._api.items(resource, namespace, whole=True)):
                    quota = ObjectId(*QUOTA, namespace, text(live, "metadata", "name"))
                    if quota in self._candidate.new or quota not in self._candidate.old:
                        yield from exceeded(quota, live, self._candidate.new.get(quota, {}), steps)
            except Forbidden:
                yield Unknown(f"Quotas were not counted: this user may not list resourcequotas in {namespace}.")
            except ApiError as error:
                yield Unknown(f"The quotas of {namespace} could not be read: {error}.")


def _api_of(request: Request) -> tuple[str, str]:
    return text(request.wanted, "apiVersion"), request.object.kind


def _without_coming(pod: Json, namespace: str, earlier: Earlier) -> Json:
    """Returns the pod without the account and the classes that the operation would have created by then."""
    spec = dict(mapping(pod, "spec"))
    for field, kind in _POD_NEEDS.items():
        if earlier.creates(ObjectId(*kind, namespace if kind == ids.SERVICE_ACCOUNT else "", text(spec, field))):
            spec.pop(field, None)
    return pod | {"spec": spec}
