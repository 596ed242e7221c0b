"""Walks a manifest's object, the live object and its managers' field sets side by side."""

import base64
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from guardian.checks.drift.values import (
    OPEN_MAPS,
    SELECTORS,
    built_in_keeps,
    is_built_in_default,
    is_empty,
    is_placeholder,
    same,
)
from guardian.core.drift import Change, Item, Step, format_path, helm_managers
from guardian.core.fields import Json, mapping, mappings, moment, text
from guardian.core.ids import Kind, group_of

MEMBER = ""  # A set is a keyed list whose items are their own keys. A step has such an item under this name.
_KEPT_METADATA = ("labels", "annotations")
_ORDERED = ("initContainers", "env", "webhooks")  # In other keyed lists, the order means nothing.


class Manager(NamedTuple):
    name: str
    time: float | None
    subresource: str
    is_helm: bool


class Mismatch(NamedTuple):
    """A field in which the objects differ. It holds values, so its repr leaves them out."""

    steps: tuple[Step, ...]
    change: Change
    manager: Manager | None
    wanted: object = None
    live: object = None
    may_be_default: bool = False  # It was added inside an atomic value, whose manager owns the defaults too.
    is_order: bool = False  # Only the order of the list's items differs. The values are their names.

    @property
    def path(self) -> str:
        return format_path(self.steps)

    def __repr__(self) -> str:
        return f"{self.path} {self.change}"


class _Owned(NamedTuple):
    """One manager's field set at some place in the object. An empty set owns all that is below that place."""

    manager: Manager
    fields: Json
    inherited: bool = False  # The manager owns a value further up, of which this is a part.


def comparable(obj: Json) -> Json:
    """Returns the part of a manifest's object that the live object should show, in the form that it has there."""
    wanted = {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "status")}
    wanted["metadata"] = {key: mapping(obj, "metadata", key) for key in _KEPT_METADATA}
    if (text(obj, "apiVersion"), text(obj, "kind")) == ("v1", "Secret"):
        # Go's decoder skips line breaks in base64.
        data = {key: "".join(str(value or "").split()) for key, value in mapping(obj, "data").items()}
        for key, value in mapping(obj, "stringData").items():
            data[key] = base64.b64encode(str(value or "").encode(errors="replace")).decode()
        wanted |= {"data": data, "stringData": None}
    return wanted


def mismatches(wanted: Json, live: Json) -> Iterator[Mismatch]:
    """Yields each field that Helm no longer owns and that differs, and each field that another manager has added.

    A value that differs while Helm still owns it was normalised by the API server or by a mutating webhook.
    """
    helms, owners = helm_managers(mapping(live, "metadata")), []
    for entry in mappings(live, "metadata", "managedFields"):
        name, subresource = text(entry, "manager"), text(entry, "subresource")
        if subresource != "status" and (fields := mapping(entry, "fieldsV1")):
            owners.append(_Owned(Manager(name, moment(entry, "time"), subresource, name in helms), fields))
    return _Walk(kind_of(wanted)).in_map((), comparable(wanted), live, owners)


def kind_of(obj: Json) -> Kind:
    return Kind(group_of(text(obj, "apiVersion")), text(obj, "kind"))


_Steps = tuple[Step, ...]


@dataclass(frozen=True)
class _Walk:
    """The comparison of one object. Each method yields the mismatches at and below `steps`."""

    kind: Kind

    def compare(self, steps: _Steps, wanted: object, live: object, owners: list[_Owned]) -> Iterator[Mismatch]:
        if wanted == live and _last_writer(owners) is None:
            return  # This is most of an edited object. To Python, 1 equals true, so another's write is still compared.
        if self.kind == ("", "Secret") and steps[0] == "data" and not wanted:
            return  # A chart leaves a Secret empty so that someone fills it in.
        is_open_map = steps[-1] in (*OPEN_MAPS, "metadata") and bool(wanted)
        if isinstance(wanted, dict) and (isinstance(live, dict) or (live is None and is_open_map)):
            yield from self.in_map(steps, wanted, live or {}, owners)
        elif live is None:
            if self._was_removed(steps, wanted, owners):
                yield Mismatch(steps, Change.REMOVED, _last_writer(owners), wanted)
        elif is_placeholder(wanted):
            if live != wanted:
                yield from self.added(steps, live, owners)
        elif isinstance(wanted, list) and isinstance(live, list) and (keys := _list_keys(owners)):
            yield from self.in_keyed_list(steps, wanted, live, keys, owners)
        elif live == [] or not _is_helms(owners):  # Helm still owns a list that someone has emptied.
            yield from self.in_one_value(steps, wanted, live, owners)

    def in_map(self, steps: _Steps, wanted: Json, live: Json, owners: list[_Owned]) -> Iterator[Mismatch]:
        if any(owner.fields for owner in owners):  # The map is not atomic, so an empty set owns nothing in it.
            owners = [owner for owner in owners if owner.fields]
        elif steps and not (steps[-1] in SELECTORS or str(steps[-1]).endswith("Ref")):
            # A map that has lost all of Helm's keys looks like one that Helm owns as a single value. Few maps are such.
            owners = [owner for owner in owners if owner.inherited or not owner.manager.is_helm]
        for key, value in wanted.items():
            yield from self.compare((*steps, key), value, live.get(key), _below(owners, f"f:{key}"))
        for key in live.keys() - wanted.keys() - ({"status"} if not steps else set()):
            yield from self.added((*steps, key), live[key], _below(owners, f"f:{key}"))

    def in_one_value(self, steps: _Steps, wanted: object, live: object, owners: list[_Owned]) -> Iterator[Mismatch]:
        """Compares a scalar or an atomic list. If such a list's items have only gained fields, it yields those."""
        if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
            whole = [_Owned(owner.manager, {}, inherited=True) for owner in owners]
            found: list[Mismatch] = []
            for position, (old, new) in enumerate(zip(wanted, live, strict=True)):
                compare = self.compare if isinstance(old, dict) and isinstance(new, dict) else self.in_one_value
                found += compare((*steps, Item({}, position)), old, new, whole)
            if all(each.change is Change.ADDED for each in found):
                yield from found
                return
        elif same(steps, wanted, live):
            return
        # Nobody owns a default that has taken a removed value's place.
        manager = _last_writer(owners)
        if manager or not is_empty(wanted):
            yield Mismatch(steps, Change.CHANGED if manager else Change.REMOVED, manager, wanted, live)

    def in_keyed_list(
        self, steps: _Steps, wanted: list[object], live: list[object], keys: list[str], owners: list[_Owned]
    ) -> Iterator[Mismatch]:
        owners = [owner._replace(fields=fields) for owner in owners if (fields := _respelled(owner.fields))]
        items, declared = _by_key(live, keys), _by_key(wanted, keys)
        if steps[-1] in _ORDERED and keys == ["name"] and (len(declared), len(items)) == (len(wanted), len(live)):
            before = [key.get("name") for name, (key, _) in declared.items() if name in items]
            after = [key.get("name") for name, (key, _) in items.items() if name in declared]
            if before != after:
                yield Mismatch(steps, Change.CHANGED, None, before, after, is_order=True)
        repeated = _repeated(live, keys) - _repeated(wanted, keys)
        undeclared = {name: pair for name, pair in items.items() if name not in declared}
        by_part: dict[tuple[str, ...], dict[str, str]] = {}  # the undeclared items' names, by some of their key fields
        for name, (key, item) in declared.items():
            found = items.get(name)
            if found is None and 0 < len(key) < len(keys):  # A CRD can give a key field a default.
                if (given := tuple(key)) not in by_part:
                    by_part[given] = {repr([full.get(f) for f in given]): n for n, (full, _) in undeclared.items()}
                found = undeclared.pop(by_part[given].get(repr(list(key.values())), ""), None)
            below = _below(owners, _field_name(found[0] if found else key))
            if name in repeated and (manager := _last_writer(below)):  # Someone has added a second item with this key.
                yield Mismatch((*steps, key), Change.CHANGED, manager, item, items[name][1])
            elif found:
                yield from self.compare((*steps, Item(key, found[0].position)), item, found[1], below)
            elif _last_writer(below) or not _owns_item(below):
                yield Mismatch((*steps, key), Change.REMOVED, None, item)
        for key, item in undeclared.values():
            yield from self.added((*steps, key), item, _below(owners, _field_name(key)))

    def added(self, steps: _Steps, live: object, owners: list[_Owned]) -> Iterator[Mismatch]:
        """Yields what managers other than Helm own at a place that the manifest does not have, or leaves empty."""
        manager = _last_writer(owners)
        if manager is None:
            return
        shared = _is_helms(owners) or len({owner.manager for owner in owners}) > 1
        if isinstance(live, dict) and isinstance(steps[-1], str) and any(owner.fields for owner in owners):
            if shared or len(live) == 1 or steps[-1] in OPEN_MAPS:
                yield from self.in_map(steps, {}, live, owners)
                return
        elif isinstance(live, list) and (keys := _list_keys(owners)):
            yield from self.in_keyed_list(steps, [], live, keys, owners)
            return
        may_be_default = all(owner.inherited for owner in owners) and not (len(steps) > 1 and steps[-2] in SELECTORS)
        if may_be_default and (live is None or (not self.kind.custom and is_built_in_default(steps, live))):
            return
        if not _is_helms(owners):
            yield Mismatch(steps, Change.ADDED, manager, None, live, may_be_default)

    def _was_removed(self, steps: _Steps, wanted: object, owners: list[_Owned]) -> bool:
        """Whether an absent value was once stored. Helm still owns one that the API server or a webhook dropped."""
        helms = [owner for owner in owners if owner.manager.is_helm]
        if not self._keeps(steps, wanted) or any(not owner.fields for owner in helms):
            return False
        if isinstance(wanted, dict):
            kept = (key for key, value in wanted.items() if self._keeps((*steps, key), value))
            return all(self._was_removed((*steps, key), wanted[key], _below(helms, f"f:{key}")) for key in kept)
        return not any(_owns_item(_below([owner], name)) for owner in helms for name in owner.fields if name != ".")

    def _keeps(self, steps: _Steps, value: object) -> bool:
        if self.kind.custom and "metadata" not in steps:
            return value is not None
        return built_in_keeps(self.kind.kind, steps, value)


def _by_key(items: list[object], keys: list[str]) -> dict[str, tuple[Item, object]]:
    """Helm 3 lets a key repeat, as in a list of variables. Then the last item counts."""
    keyed = ((Item(_key_of(item, keys), at), item) for at, item in enumerate(items) if item is not None)
    return {_field_name(key): (key, item) for key, item in keyed}


def _repeated(items: list[object], keys: list[str]) -> set[str]:
    return {name for name, count in Counter(_field_name(_key_of(item, keys)) for item in items).items() if count > 1}


def _is_helms(owners: list[_Owned]) -> bool:
    return any(owner.manager.is_helm for owner in owners)


def _owns_item(owners: list[_Owned]) -> bool:
    """Whether Helm owns the item itself. After a removal it still owns those of its fields that were never stored."""
    return any(owner.manager.is_helm and (not owner.fields or "." in owner.fields) for owner in owners)


def _below(owners: list[_Owned], name: str) -> list[_Owned]:
    return [
        _Owned(owner.manager, mapping(owner.fields, name), inherited=not owner.fields)
        for owner in owners
        if name in owner.fields or not owner.fields
    ]


def _last_writer(owners: list[_Owned]) -> Manager | None:
    others = [owner.manager for owner in owners if not owner.manager.is_helm]
    return max(others, key=lambda manager: manager.time or float("inf")) if others else None


def key_fields(field_sets: Iterable[Json]) -> list[str]:
    """Returns the fields that identify the list's items. A list without any is one value."""
    keys = (json.loads(name[2:]) for fields in field_sets for name in fields if name.startswith("k:"))
    return sorted({field for key in keys for field in key})


def _list_keys(owners: list[_Owned]) -> list[str]:
    is_set = any(name.startswith("v:") for owner in owners for name in owner.fields)
    return [MEMBER] if is_set else key_fields(owner.fields for owner in owners)


def _key_of(item: object, keys: list[str]) -> Json:
    """A port's protocol is the only key field of a built-in kind that has a default."""
    if keys == [MEMBER] or not isinstance(item, dict):
        return {MEMBER: item}
    return {
        key: value
        for key in keys
        if (value := item.get(key) or ("TCP" if key == "protocol" else item.get(key))) is not None
    }


def _field_name(key: Json) -> str:
    return "v:" + _spelled(key[MEMBER]) if MEMBER in key else "k:" + _spelled(key)


def _respelled(fields: Json) -> Json:
    """Returns a list's field set with the names that `_field_name` gives. Go writes &, < and > as escapes."""
    return {
        name[:2] + _spelled(json.loads(name[2:])): below for name, below in fields.items() if name[:2] in ("k:", "v:")
    }


def _spelled(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
