"""Walks a manifest's object, the live object and its managers' field sets side by side."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal, DecimalException
from typing import NamedTuple

from guardian.core.drift import Change, Item, Step, format_path, helm_managers
from guardian.core.fields import Json, mapping, mappings, moment, text

_QUANTITY = re.compile(r"([+-]?[0-9.]{1,30}(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_DECIMAL = {suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)}
_FACTORS = _DECIMAL | {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


def is_empty(value: object) -> bool:
    """Whether the API server may leave the value out, as it does with "", 0, false, [], {} and null."""
    return all(map(is_empty, value.values())) if isinstance(value, dict) else not value


def is_placeholder(value: object) -> bool:
    """Whether the manifest leaves the value for someone else to fill in."""
    return value is None or (isinstance(value, str | list | dict) and not value)


def same(wanted: object, live: object, *, quantities: bool = False) -> bool:
    """Whether the live value has all that is wanted. It may have more keys, since the API server adds defaults."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(
            is_placeholder(value) or same(value, live.get(key), quantities=quantities or holds_quantities(key))
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(
            same(a, b, quantities=quantities) for a, b in zip(wanted, live, strict=True)
        )
    if live is None:
        return is_empty(wanted)
    if wanted == live and isinstance(wanted, bool) == isinstance(live, bool):
        return True
    return quantities and (amount := _quantity(wanted)) is not None and amount == _quantity(live)


def holds_quantities(key: str) -> bool:
    """Whether amounts such as 1000m and 1 are equal under this key. In a ConfigMap they are different texts."""
    return key in ("resources", "hard", "limits", "capacity", "overhead", "sizeLimit", "divisor", "target")


def _quantity(value: object) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    try:
        return Decimal(found[1]) * _FACTORS[found[2] or ""] if found else None
    except DecimalException:
        return None


_KEPT_METADATA = ("labels", "annotations")
# These maps are one value for the API server, and get no defaults, so a further key in one was added.
_SELECTORS = ("selector", "nodeSelector", "matchLabels")
_OPEN_MAPS = (*_KEPT_METADATA, "data", "binaryData")  # Each of their keys is a field of its own.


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
    return _in_map((), comparable(wanted), live, owners)


def _compare(steps: tuple[Step, ...], wanted: object, live: object, owners: list[_Owned]) -> Iterator[Mismatch]:
    by_helm = any(owner.manager.is_helm for owner in owners)
    is_open_map = isinstance(wanted, dict) and (steps[-1] in _OPEN_MAPS or steps[-1] == "metadata")
    if is_placeholder(wanted) and not (is_open_map and len(steps) == 2 and steps[0] == "metadata"):
        return
    if isinstance(wanted, dict) and (isinstance(live, dict) or (live is None and is_open_map)):
        yield from _in_map(steps, wanted, live or {}, owners)
    elif isinstance(wanted, list) and isinstance(live, list) and (keys := key_fields(o.fields for o in owners)):
        yield from _in_keyed_list(steps, wanted, live, keys, owners)
    elif live is None and not is_empty(wanted):
        # Helm still owns a field that the API server or a webhook dropped, and a map or list that someone emptied.
        if not any(owner.manager.is_helm and "." not in owner.fields for owner in owners):
            yield Mismatch(steps, Change.REMOVED, _last_writer(owners), wanted)
    elif not by_helm and not same(
        wanted, live, quantities=any(isinstance(s, str) and holds_quantities(s) for s in steps)
    ):
        # Nobody owns a default that has taken a removed value's place.
        manager = _last_writer(owners)
        if manager or not is_empty(wanted):
            yield Mismatch(steps, Change.CHANGED if manager else Change.REMOVED, manager, wanted, live)


def _in_map(steps: tuple[Step, ...], wanted: Json, live: Json, owners: list[_Owned]) -> Iterator[Mismatch]:
    is_selector = bool(steps) and steps[-1] in _SELECTORS
    if steps and not (is_selector or str(steps[-1]).endswith("Ref")):
        # A map that has lost all of Helm's keys looks like one that Helm owns as a single value. Few maps are such.
        owners = [owner for owner in owners if owner.fields or owner.inherited or not owner.manager.is_helm]
    for key, value in wanted.items():
        yield from _compare((*steps, key), value, live.get(key), _below(owners, f"f:{key}"))
    for key in live.keys() - wanted.keys() - ({"status"} if not steps else set()):
        below = [owner for owner in _below(owners, f"f:{key}") if is_selector or not owner.inherited]
        yield from _added((*steps, key), live[key], below)


def _in_keyed_list(
    steps: tuple[Step, ...], wanted: list[object], live: list[object], keys: list[str], owners: list[_Owned]
) -> Iterator[Mismatch]:
    items, declared = _by_key(live, keys), _by_key(wanted, keys)
    undeclared = {name: pair for name, pair in items.items() if name not in declared}
    by_part: dict[tuple[str, ...], dict[str, str]] = {}  # the undeclared items' names, by some of their key fields
    for name, (key, item) in declared.items():
        found = items.get(name)
        if found is None and 0 < len(key) < len(keys):  # A CRD can give a key field a default.
            if (given := tuple(key)) not in by_part:
                by_part[given] = {repr([full.get(field) for field in given]): n for n, (full, _) in undeclared.items()}
            found = undeclared.pop(by_part[given].get(repr(list(key.values())), ""), None)
        below = _below(owners, _field_name(found[0] if found else key))
        if found:
            yield from _in_map((*steps, Item(key, found[0].position)), item, found[1], below)
        elif not any(owner.manager.is_helm for owner in below):
            yield Mismatch((*steps, key), Change.REMOVED, None, item)
    for key, item in undeclared.values():
        yield from _added((*steps, key), item, [o for o in _below(owners, _field_name(key)) if not o.inherited])


def _by_key(items: list[object], keys: list[str]) -> dict[str, tuple[Item, Json]]:
    """Helm 3 lets a key repeat, as in a list of variables. Then the last item counts."""
    keyed = ((Item(_key_of(item, keys), at), item) for at, item in enumerate(items) if isinstance(item, dict))
    return {json.dumps(key, sort_keys=True): (key, item) for key, item in keyed}


def _added(steps: tuple[Step, ...], live: object, owners: list[_Owned]) -> Iterator[Mismatch]:
    """Yields what managers other than Helm own at a place that the manifest does not have."""
    manager = _last_writer(owners)
    if manager is None:
        return
    shared = any(owner.manager.is_helm for owner in owners) or len({owner.manager for owner in owners}) > 1
    if isinstance(live, dict) and isinstance(steps[-1], str) and any(owner.fields for owner in owners):
        if shared or len(live) == 1 or steps[-1] in _OPEN_MAPS:
            yield from _in_map(steps, {}, live, owners)
            return
    elif isinstance(live, list) and (keys := key_fields(o.fields for o in owners)):
        yield from _in_keyed_list(steps, [], live, keys, owners)
        return
    if not any(owner.manager.is_helm for owner in owners):
        yield Mismatch(steps, Change.ADDED, manager, None, live)


def _below(owners: list[_Owned], name: str) -> list[_Owned]:
    return [
        _Owned(owner.manager, mapping(owner.fields, name), inherited=not owner.fields)
        for owner in owners
        if name in owner.fields or not owner.fields
    ]


def _last_writer(owners: list[_Owned]) -> Manager | None:
    others = (owner.manager for owner in owners if not owner.manager.is_helm)
    return max(others, key=lambda manager: manager.time or float("inf"), default=None)


def key_fields(field_sets: Iterable[Json]) -> list[str]:
    """Returns the fields that identify the list's items. A list without any is one value."""
    keys = (json.loads(name[2:]) for fields in field_sets for name in fields if name.startswith("k:"))
    return sorted({field for key in keys for field in key})


def _key_of(item: Json, keys: list[str]) -> Json:
    """A port's protocol is the only key field of a built-in kind that has a default."""
    return {
        key: value
        for key in keys
        if (value := item.get(key) or ("TCP" if key == "protocol" else item.get(key))) is not None
    }


def _field_name(key: Json) -> str:
    return "k:" + json.dumps(key, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
