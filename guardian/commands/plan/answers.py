"""Reads why the API server refused a dry run. Its message can quote values, so only names are taken from it. Pure."""

import re
from enum import Enum, auto
from typing import NamedTuple

from guardian.core.fields import Json, mappings, text
from guardian.core.text import printable
from guardian.helm.failure import IMMUTABLE, field_path


class Why(Enum):
    RIGHT = auto()
    ESCALATION = auto()  # A role or a binding grants more than this user has.
    QUOTA = auto()
    PROTECTED = auto()  # by the guardian's webhook
    POLICY = auto()  # a webhook or an admission policy
    ADMISSION = auto()  # one of the API server's own rules, such as Pod Security
    NO_NAMESPACE = auto()
    NOT_FOUND = auto()
    EXISTS = auto()
    CONFLICT = auto()
    IMMUTABLE = auto()
    UNKNOWN_FIELD = auto()
    INVALID = auto()
    TAKEN = auto()  # Another Service has the node port or the address.
    UNTRIED = auto()  # The answer says nothing about the real request.


class Refusal(NamedTuple):
    why: Why
    words: str = ""  # who refused, or why; for RIGHT, the verb
    fields: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # the other field managers, the protected releases, or the user


_FORBIDDEN = re.compile(r'[\w.-]+ (?:"[^"]*" )?is forbidden: ')
_NAME = r"([\w.:/-]{1,253})"
_WEBHOOK = rf'admission webhook "{_NAME}"'
_RELEASE = r"[a-z0-9-]+/[\w.-]*\w"
# Each is matched from the start of the reason, because a value further on could imitate it.
_REASONS = (
    (rf"exceeded quota: {_NAME}", Why.QUOTA, "{}"),
    (r"status unknown for quota", Why.UNTRIED, "a quota has not been counted yet"),
    (rf"{_WEBHOOK} does not support dry run", Why.UNTRIED, "the webhook {} allows no dry run"),
    (rf"{_WEBHOOK} denied the request", Why.POLICY, "the webhook {} denies it"),
    (rf'Internal error occurred: failed calling webhook "{_NAME}"', Why.POLICY, "the webhook {} does not answer"),
    (rf"ValidatingAdmissionPolicy '{_NAME}'", Why.POLICY, "the ValidatingAdmissionPolicy {} denies it"),
    (rf"failed quota: {_NAME}: must specify", Why.ADMISSION, "the quota {} requires requests or limits"),
    (rf'violates PodSecurity "{_NAME}"', Why.ADMISSION, "it violates the Pod Security level {}"),
    (r"error looking up service account", Why.ADMISSION, "its ServiceAccount does not exist"),
    (r"no PriorityClass with name", Why.ADMISSION, "its PriorityClass does not exist"),
    (r"pod rejected: RuntimeClass", Why.ADMISSION, "its RuntimeClass does not exist"),
    (r"\[?(?:(?:max|min)imum \S+ usage|\S+ max limit to request)", Why.ADMISSION, "it is outside a LimitRange"),
    (r"only dynamically provisioned pvc", Why.ADMISSION, "its StorageClass does not allow a resize"),
    (r"unable to create new content in namespace", Why.ADMISSION, "its namespace is being deleted"),
)
_PROTECTED = re.compile(rf"{_WEBHOOK} denied the request: helm-guardian protects ({_RELEASE}(?:, {_RELEASE})*)")
_RIGHT = re.compile(r'[Uu]ser "([^"]*)" (?:cannot (\w+) |.* is attempting to grant RBAC permissions)')
_UNDECLARED = re.compile(r"(\.\S+): field not declared in schema")
_BAD_PATCH = ("failed to create typed patch object", "failed to create manager for existing fields", "map: map[")


def read_refusal(code: int, status: Json) -> Refusal:
    message, causes = text(status, "message"), mappings(status, "details", "causes")
    reason = message[start.end() :] if (start := _FORBIDDEN.match(message)) else message
    if protected := _PROTECTED.match(reason):
        return Refusal(Why.PROTECTED, names=tuple(protected[2].split(", ")))
    if right := _RIGHT.match(reason):
        return Refusal(Why.RIGHT if right[2] else Why.ESCALATION, right[2] or "", names=(right[1],))
    for pattern, why, words in _REASONS:
        if found := re.match(pattern, reason):
            return Refusal(why, words.format(*found.groups()))
    if code == 403:
        return Refusal(Why.ADMISSION, "an admission rule forbids it")
    if code == 404:
        return Refusal(Why.NO_NAMESPACE if text(status, "details", "kind") == "namespaces" else Why.NOT_FOUND)
    if text(status, "reason") == "AlreadyExists":
        return Refusal(Why.EXISTS)
    if code == 409 and causes:
        return _conflicts(causes)
    if code in (400, 413, 422) or (code == 500 and message.startswith(_BAD_PATCH)):
        return _invalid(message, causes)
    return Refusal(Why.UNTRIED, f"the API server answered {code}")


def without_helms_own(status: Json) -> Refusal | None:
    """Returns the conflicts that remain once Helm has taken over the fields that it wrote client-side."""
    others = [cause for cause in mappings(status, "details", "causes") if _manager(cause) != "helm"]
    return _conflicts(others) if others else None


def _conflicts(causes: list[Json]) -> Refusal:
    managers = tuple(dict.fromkeys(map(_manager, causes)))
    return Refusal(Why.CONFLICT, fields=_paths([text(cause, "field") for cause in causes]), names=managers)


def _manager(cause: Json) -> str:
    return printable(text(cause, "message").partition('"')[2].partition('"')[0], 128)


def _invalid(message: str, causes: list[Json]) -> Refusal:
    _, is_strict, errors = message.rpartition("strict decoding error: ")
    undeclared = _UNDECLARED.findall(message) if message.startswith(_BAD_PATCH) else []
    if unknown := re.findall(r'unknown field "([^"]+)"', errors) if is_strict else undeclared:
        return Refusal(Why.UNKNOWN_FIELD, fields=_paths(unknown))
    # An error about "patch" quotes the whole object.
    causes = [cause for cause in causes if text(cause, "field") != "patch"]
    if immutable := [cause for cause in causes if IMMUTABLE.search(text(cause, "message"))]:
        return Refusal(Why.IMMUTABLE, fields=_paths([text(cause, "field") for cause in immutable]))
    is_taken = bool(causes) and all(text(cause, "message").endswith("is already allocated") for cause in causes)
    return Refusal(Why.TAKEN if is_taken else Why.INVALID, fields=_paths([text(cause, "field") for cause in causes]))


def _paths(written: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (field_path("." + each.removeprefix(".")) for each in written))))
