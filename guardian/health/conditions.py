"""The parts of a status that many kinds share."""

import re

from guardian.core.fields import Json, mapping, mappings, moment, number, text, texts
from guardian.core.health import Diagnosis

_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


def condition(obj: Json, kind: str, *statuses: str) -> Json:
    """Returns the condition of this type if it has one of these statuses, and else an empty mapping."""
    for found in mappings(obj, "status", "conditions"):
        if found.get("type") == kind and (not statuses or text(found, "status") in statuses):
            return found
    return {}


def changed_at(found: Json) -> float | None:
    return moment(found, "lastTransitionTime")


def reason(found: Json) -> str:
    """Returns the condition's one-word reason in brackets. Its message may quote values, so it is never used."""
    word = text(found, "reason")
    return f" ({word})" if re.fullmatch(r"\w{1,80}", word) else ""


def count(obj: Json, *path: str, default: int = 0) -> int:
    value = number(obj, *path)
    return default if value is None else max(value, 0)


def has_status_subresource(obj: Json) -> bool:
    return any(entry.get("subresource") == "status" for entry in mappings(obj, "metadata", "managedFields"))


def unobserved(obj: Json, since: float | None) -> Diagnosis | None:
    generation, observed = count(obj, "metadata", "generation"), count(obj, "status", "observedGeneration")
    if observed >= generation:
        return None
    problem = f"its controller has not reported on its latest change (generation {generation})"
    return Diagnosis("not-observed", problem, "Check that the controller is running.", since=since)


def lacks_probe(pod_spec: Json) -> bool:
    """Whether a container or sidecar has no readiness probe. Without any containers, as under workloadRef, it may."""
    sidecars = [each for each in mappings(pod_spec, "initContainers") if each.get("restartPolicy") == "Always"]
    containers = mappings(pod_spec, "containers")
    return not containers or not all(each.get("readinessProbe") for each in containers + sidecars)


def selector_of(obj: Json) -> str:
    selector = mapping(obj, "spec", "selector")
    terms = [f"{key}={value}" for key, value in mapping(selector, "matchLabels").items()]
    for term in mappings(selector, "matchExpressions"):
        terms.append(
            _OPERATORS.get(text(term, "operator"), "").format(text(term, "key"), ",".join(texts(term, "values")))
        )
    return ",".join(filter(None, terms)) or text(obj, "status", "selector")
