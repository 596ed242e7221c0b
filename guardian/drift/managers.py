"""Reads managedFields: who is Helm, who is a person, and which objects are worth comparing at all."""

import re

from guardian.model.drift import Edits
from guardian.model.fields import Json, mapping, mappings, text
from guardian.model.ids import RELEASE_NAME
from guardian.model.record import DeclaredObject, Record

# The API server names a manager after the client's user agent, and calls one that has none "unknown".
_BY_HAND = re.compile(
    r"(kubectl|oc|k9s|headlamp|lens|Mozilla|node-fetch|unknown)([-.].*)?|.*dashboard.*|", re.IGNORECASE
)
_ALWAYS_HELM = ("helm", "before-first-apply")  # The second stands for whoever created an object that had no managers.
_RELEASE_NAME_FIELD = f"f:{RELEASE_NAME}"
_HELMS_OWN_MARKS = 3  # a label and two annotations


def is_by_hand(manager: str) -> bool:
    return _BY_HAND.fullmatch(manager) is not None


def helm_managers(metadata: Json) -> set[str]:
    """Returns Helm's names as a field manager. A program that embeds Helm, as Flux does, uses its own name."""
    names = set(_ALWAYS_HELM)
    for entry in mappings(metadata, "managedFields"):
        owns_mark = _RELEASE_NAME_FIELD in mapping(entry, "fieldsV1", "f:metadata", "f:annotations")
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


def may_have_drifted(edits: Edits, declared: DeclaredObject, record: Record) -> bool:
    """Whether anyone but Helm may have written the object. Only then is its manifest parsed."""
    if edits.others:
        return True
    # Removing a field leaves no manager behind. But Helm writes the record last, so the edit has a later version.
    if record.helms_version.isdecimal() and edits.version <= int(record.helms_version):
        return False
    # The first generation has the spec that it was created with. Labels and annotations are no part of that.
    return edits.generation != 1 or (edits.marks is not None and edits.marks < declared.marks + _HELMS_OWN_MARKS)
