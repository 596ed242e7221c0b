"""Decides which values a diff must hide, even from a user who asks for values."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from guardian.checks.drift.compare import Mismatch, comparable
from guardian.core.drift import Step
from guardian.core.fields import Json, mapping, text

_LAST_APPLIED = "last-applied"  # Such an annotation is a copy of the whole object, with a Secret's data.
_SHORTEST_PART = 4  # A shorter text is found inside almost any other, so it counts only as a whole word.

# These match a name that is written in lower case, with "_" between its words.
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|credential|authorization|conn(ection)?_?str|webhook_?ur[li]"
    r"|(api|access|private|license)key|(?<!by)pass(?![a-z])"
    r"|(?<![a-z])(pwd?|auth|creds?|dsn|salt|pin|psk|jwt|hmac|cookie|sig|signature|keys?)(?![a-z])"
)
_ONLY_REFERS = re.compile(r"name|\w*secret_name|existing_secret|topology_key")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# In these, `key` is the name of a label or of an entry.
_WITH_PLAIN_KEYS = ("data", "items", "tolerations", "matchExpressions", "matchFields", "configMapKeyRef")
_PARTS_OF_A_POD = ("containers", "initContainers", "volumes", "volumeMounts", "ports")  # Their names say nothing.
# A name that a text gives a value: an option, an assignment, or the first word of a line in a configuration file.
_NAME_IN_TEXT = re.compile(
    r"""(?<![\w.-])(?:-[\w.-]++|[\w.-]++(?=\\?["']?\s*+[=:>]))|^[ \t]*+[\w.-]++(?=[ \t])""", re.M
)
_CREDENTIAL = re.compile(
    r"://[^\s/@]++@|:[^\s:@]++@(?!sha\d+:)|://hooks\.|/webhook\w*/"
    r"|PRIVATE KEY|\b(?:Bearer|Basic) \S|(?:-u|--user)[ =][^\s:]++:"
)


class Secrecy:
    """The values of a release's Secrets, both plain and in base64."""

    def __init__(self, secrets: Iterable[Json]) -> None:
        self._texts: set[str] = set()
        for secret in secrets:
            data = mapping(comparable(secret | {"apiVersion": "v1", "kind": "Secret"}), "data")
            for encoded in data.values():
                self._texts.add(encoded)
                with suppress(ValueError):
                    self._texts.add(base64.b64decode(encoded).decode(errors="replace").strip())
        self._texts.discard("")

    def hides(self, mismatch: Mismatch, *, in_secret: bool) -> bool:
        """Whether both values of the field must be hidden. One password is a hint at the next."""
        if _LAST_APPLIED in mismatch.path or (in_secret and mismatch.steps[0] in ("data", "stringData")):
            return True
        values = [mismatch.wanted, mismatch.live]
        if _has_last_applied(values) or _looks_secret(values, _names_in(mismatch.steps)):
            return True
        return any(map(self._is_secret, _texts_in(values)))

    def _is_secret(self, value: str) -> bool:
        return any(_stands_in(value, secret) or _stands_in(secret, value) for secret in self._texts)


def _names_in(steps: tuple[Step, ...]) -> tuple[str, ...]:
    names: tuple[str, ...] = ()
    for step in steps:
        names = (*names, step) if isinstance(step, str) else _with_item(names, step)
    return names


def _with_item(names: tuple[str, ...], item: Json) -> tuple[str, ...]:
    """A list's item gives its name to its values, as an environment variable does."""
    name = text(item, "name") or text(item, "key")
    return (*names, name) if name and not (names and names[-1] in (*_PARTS_OF_A_POD, *_WITH_PLAIN_KEYS)) else names


def _looks_secret(value: object, names: tuple[str, ...]) -> bool:
    """Whether any part of the value is under a secret-looking name, or is a text with a credential in it."""
    if isinstance(value, dict):
        names = _with_item(names, value) if "value" in value else names
        return any(_CREDENTIAL.search(str(k)) or _looks_secret(each, (*names, str(k))) for k, each in value.items())
    if isinstance(value, list):
        return any(_looks_secret(item, names) for item in value)
    if value is None or isinstance(value, bool):
        return False
    if _CREDENTIAL.search(str(value)) or any(map(_is_secret_name, _NAME_IN_TEXT.findall(str(value)))):
        return True
    if "valueFrom" in names or (names and _ONLY_REFERS.fullmatch(_in_words(names[-1]))):
        return False
    with_parents = zip(("", *names), names, strict=False)
    return any(_is_secret_name(n) for parent, n in with_parents if n != "key" or parent not in _WITH_PLAIN_KEYS)


def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(_in_words(name)) is not None


def _in_words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def _stands_in(part: str, whole: str) -> bool:
    if not part or part not in whole:
        return False
    return len(part) >= _SHORTEST_PART or re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", whole) is not None


def _has_last_applied(value: object) -> bool:
    if isinstance(value, dict):
        return any(_LAST_APPLIED in str(key) or _has_last_applied(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_has_last_applied, value))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None:
        yield str(value).lower() if isinstance(value, bool) else str(value).strip()
