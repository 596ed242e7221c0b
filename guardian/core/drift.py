"""Who has edited a live object, and how it differs from its manifest. No value is in here but images and replicas."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.frozen import frozen
from guardian.core.ids import HOOK, RELEASE_NAME
from guardian.core.record import DeclaredObject, Record

Step = str | Json  # a map's key, or the key fields of a list's item

_HARMLESS_FIELD = re.compile(
    r"name|\w+Name|namespace|kind|group|type|protocol|port|ip|uid|mountPath|devicePath|topologyKey|whenUnsatisfiable"
)
_PLAIN = re.compile(r"[\w./:@*+,-]*")
_ADDRESS = re.compile(r"://|:[^:]*@|[=?]")  # what marks a URL, a login or a connection string
_HIDDEN_KEY = ".(hidden)"

# A stored path may have been cut short, and then its last bracket is missing.
_STORED_ITEM = re.compile(r"\[(.{0,300}?)(?:\](?=[.\[\s,;:)]|$)|\.\.\.(?=[\s,)]|$)|$)")
_STORED_PATH = re.compile(rf"(?<![^\s(])\.\w(?:{_STORED_ITEM.pattern}|\S)*+")


class Item(Json):
    """The key fields of a list's item, with the item's position in that list."""

    def __init__(self, key: Json, position: int) -> None:
        super().__init__(key)
        self.position = position


def format_path(steps: tuple[Step, ...]) -> str:
    return "".join(_format_key(step) if isinstance(step, str) else format_item(step) for step in steps)


def format_item(key: Json) -> str:
    """Returns an item's key if that is harmless, and else its position, or `*` if the position is not known."""
    if key and all(_is_harmless(field, value) for field, value in key.items()):
        return _with_key(key)
    return f"[{key.position if isinstance(key, Item) else '*'}]"


def path_with_keys(steps: tuple[Step, ...]) -> str:
    """Returns the path with all its keys, as a rule may name it. It must be neither shown nor stored."""
    return "".join(
        f".{step}" if isinstance(step, str) else _with_key(step) if step else format_item(step) for step in steps
    )


def clean_paths(text: str) -> str:
    """Takes the harmful keys out of the paths in a stored text. Earlier versions wrote every key."""
    return _STORED_PATH.sub(lambda found: _clean_path(found[0]), text)


def _format_key(key: str) -> str:
    return _HIDDEN_KEY if _ADDRESS.search(key) else f".{key}"


def _with_key(key: Json) -> str:
    return f"[{','.join(map(str, key.values()))}]"


def _is_harmless(field: str, value: object) -> bool:
    return isinstance(value, int) or (bool(_HARMLESS_FIELD.fullmatch(field)) and _is_plain(str(value)))


def _is_plain(key: str) -> bool:
    return bool(_PLAIN.fullmatch(key)) and not _ADDRESS.search(key)


def _clean_path(path: str) -> str:
    path = _STORED_ITEM.sub(lambda item: item[0] if _is_plain(item[1]) else "[*]", path)
    if not (address := _ADDRESS.search(path)):
        return path
    # A map's key can have dots, so nothing shows where it ends.
    punctuation = path[len(path.rstrip(".,)")) :]
    return path[: address.start()].rpartition(".")[0] + _HIDDEN_KEY + punctuation


class Change(StrEnum):
    CHANGED = "changed"
    REMOVED = "removed"
    ADDED = "added"


class DriftCause(StrEnum):
    """The causes of ObjectDrifted. Where an object has several, the first one here is the finding's."""

    OTHER_RELEASE = "other-release"
    BY_HAND = "by-hand"
    REMOVED = "removed"
    BY_PROGRAM = "by-program"


@frozen
class DriftedField:
    """One entry of a finding's `fields`. Part of the stored format."""

    path: str
    change: Change
    manager: str | None = None  # A removed field leaves no manager behind.


FieldId = tuple[DriftedField, str]  # with the path's keys, since two fields whose keys are hidden can look the same


class Difference(NamedTuple):
    """A drifted field, with what else is known of it."""

    field: DriftedField
    cause: DriftCause
    time: float | None = None  # when its manager last wrote the object; `kubectl scale` leaves no time
    values: tuple[str, ...] = ()  # the manifest's and the live one, only of an image or a replica count
    path_with_keys: str = ""  # if the path leaves out a key; only for matching rules, and never shown or stored

    def __repr__(self) -> str:
        return f"{self.field} {self.cause}"

    @property
    def id(self) -> FieldId:
        return self.field, self.path_with_keys

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths by which a rule can name the field."""
        return (self.field.path, self.path_with_keys) if self.path_with_keys else (self.field.path,)


def worth_reporting(differences: Iterable[Difference], is_ignored: Callable[[str], bool]) -> list[Difference]:
    """Leaves out the ignored paths, and what a program changed unless nothing else has drifted."""
    found = [each for each in differences if not any(map(is_ignored, each.paths))]
    return [each for each in found if each.cause is not DriftCause.BY_PROGRAM] or found


def main_cause(differences: Iterable[Difference]) -> DriftCause:
    return min((each.cause for each in differences), key=list(DriftCause).index)


class Edits(NamedTuple):
    """What an object's metadata shows of writes to it. This tells which objects are worth comparing."""

    version: int  # its resourceVersion
    generation: int  # 0 for a kind that has none
    others: tuple[tuple[str, str], ...]  # the name and time of each manager besides Helm, status writers aside
    marks: int | None  # how many labels and annotations Helm still owns; None if no fields are tracked

    @property
    def of_spec(self) -> "Edits":
        """These edits without what a write of the status alone changes."""
        return self._replace(version=0) if self.generation else self


# The API server names a manager after the client's user agent, and calls one that has none "unknown".
_BY_HAND = re.compile(
    r"(kubectl|oc|k9s|headlamp|lens|Mozilla|unknown|curl|Wget|HTTPie|PostmanRuntime"
    # A script has its client library's name.
    r"|OpenAPI-Generator|Swagger-Codegen|python-(requests|urllib3?|httpx)|pykube|kr8s|Go-http-client|okhttp"
    r"|Kubernetes Java Client|fabric8-kubernetes-client|Java-http-client|node-fetch|undici|axios|Ruby|rest-client)"
    r"([-.].*)?|node|Python|(?!helm).*dashboard.*|",
    re.IGNORECASE,
)
# The last stands for whoever created an object that had no managers.
_ALWAYS_HELM = ("helm", "helm-dashboard", "before-first-apply")
_RELEASE_NAME_FIELD = f"f:{RELEASE_NAME}"
_HELMS_OWN_MARKS = 3  # a label and two annotations


def is_by_hand(manager: str) -> bool:
    return _BY_HAND.fullmatch(manager) is not None


def helm_managers(metadata: Json) -> set[str]:
    """Returns Helm's names as a field manager. A program that embeds Helm, as Flux does, uses its own name."""
    names = set(_ALWAYS_HELM)
    for entry in mappings(metadata, "managedFields"):
        annotations = mapping(entry, "fieldsV1", "f:metadata", "f:annotations")
        owns_mark = _RELEASE_NAME_FIELD in annotations or f"f:{HOOK}" in annotations
        # To let Helm adopt an object, a person sets that annotation with kubectl.
        if owns_mark and not is_by_hand(name := text(entry, "manager")):
            names.add(name)
    return names


def read_edits(metadata: Json) -> Edits:
    """Returns what the metadata shows of writes. It runs for every object of a scan."""
    version, entries = metadata.get("resourceVersion", ""), metadata.get("managedFields")
    others, marks = [], 0 if entries else None
    for entry in entries or ():
        if entry.get("subresource") == "status":
            continue
        owned = mapping(entry, "fieldsV1", "f:metadata")
        labels, annotations, name = owned.get("f:labels", ()), owned.get("f:annotations", ()), entry.get("manager", "")
        if name in _ALWAYS_HELM or (_RELEASE_NAME_FIELD in annotations and not is_by_hand(name)):
            marks = max(marks or 0, len(labels) + len(annotations) - ("." in labels) - ("." in annotations))
        else:
            others.append((name, entry.get("time", "")))
    return Edits(int(version) if version.isdecimal() else 0, metadata.get("generation") or 0, tuple(others), marks)


def may_have_drifted(edits: Edits, declared: DeclaredObject, record: Record, *, restored: bool = True) -> bool:
    """Whether anyone but Helm may have written the object. Only then is its manifest parsed.

    `restored` says whether the deploy put back the fields that had been removed before it.
    """
    if edits.others:
        return True
    # Removing a field leaves no manager behind. But Helm writes the record last, so the edit has a later version.
    if restored and record.helms_version.isdecimal() and edits.version <= int(record.helms_version):
        return False
    # The first generation has the spec that it was created with. Labels and annotations are no part of that.
    return edits.generation != 1 or (edits.marks is not None and edits.marks < declared.marks + _HELMS_OWN_MARKS)
