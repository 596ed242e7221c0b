"""The patch that Helm sends when it applies an object client-side. Python has no strategic merge patch. Pure."""

from collections import defaultdict
from collections.abc import Callable

from guardian.core.fields import Json, mapping, mappings, text

Steps = tuple[str | None, ...]  # None stands for a list's items.
Schema = Callable[[Steps], Json | None]  # a field's OpenAPI schema, or None if the kind has no such field


class NoPatch(Exception):
    """Helm cannot compare two maps or lists under a field that the kind does not have."""


def merge_patch(old: Json, new: Json, live: Json) -> Json:
    """Returns the JSON merge patch of a custom kind. Helm mostly passes the old manifest for `live`."""
    return strategic_patch(old, new, live, lambda steps: {})


def strategic_patch(old: Json, new: Json, live: Json, schema: Schema, steps: Steps = ()) -> Json:
    """Returns the patch that removes what left the manifest, and sets what differs from the live object."""
    patch: Json = dict.fromkeys(key for key in old if key not in new)
    for key, value in new.items():
        before, now, field = old.get(key), live.get(key), None
        if isinstance(value, dict | list) and not value == before == now:
            field = schema((*steps, key))
            if field is None and type(before) is type(value) and before != value:
                raise NoPatch
        strategy = text(field, "x-kubernetes-patch-strategy")
        if field is not None and isinstance(value, dict) and isinstance(now, dict) and strategy != "replace":
            if inner := strategic_patch(mapping(before), value, now, schema, (*steps, key)):
                patch[key] = inner
        elif field and isinstance(value, list) and isinstance(now, list) and "merge" in strategy:
            patch |= _merged_list(old, new, live, schema, (*steps, key))
        elif key not in live or value != now:
            patch[key] = value
    retained = sorted(key for key, value in new.items() if value is not None)
    if retained and (patch or live.keys() - new.keys()) and _retains_keys(schema, steps):
        patch["$retainKeys"] = retained
    return patch


def _retains_keys(schema: Schema, steps: Steps) -> bool:
    """Whether the map is a choice of one, so that a patch clears its other keys. A list says so for its items."""
    field = schema(steps[:-1] if steps[-1:] == (None,) else steps)
    return "retainKeys" in text(field, "x-kubernetes-patch-strategy")


def _merged_list(old: Json, new: Json, live: Json, schema: Schema, steps: Steps) -> Json:
    """Returns the entries of a map's patch that change one list in it."""
    name, key = str(steps[-1]), text(schema(steps), "x-kubernetes-patch-merge-key")
    if not key:  # a set of plain values, such as finalizers
        gone = [each for each in old[name] if each not in new[name]] if isinstance(old.get(name), list) else []
        added = [each for each in new[name] if each not in live[name]]
        return {entry: items for entry, items in ((name, added), (f"$deleteFromPrimitiveList/{name}", gone)) if items}
    wanted = mappings(new, name)
    if len(wanted) < len(new[name]) or not all(isinstance(item.get(key), str | int) for item in wanted):
        return {name: new[name]}  # The API server refuses it.
    before, now = _by_key(mappings(old, name), key), _by_key(mappings(live, name), key)
    changes = []
    for item in wanted:
        earlier, existing = (side[item[key]].pop(0) if side[item[key]] else {} for side in (before, now))
        if not existing:
            changes.append(item)
        elif inner := strategic_patch(earlier, item, existing, schema, (*steps, None)):
            changes.append(inner | {key: item[key]})
    changes += ({key: value, "$patch": "delete"} for value, left in before.items() if left)
    order = [item[key] for item in wanted]
    is_in_order = order == [item.get(key) for item in mappings(live, name)]
    if is_in_order and not changes:
        return {}
    ordering = {f"$setElementOrder/{name}": [{key: value} for value in order]} if order else {}
    return ordering | ({name: changes} if changes else {})


def _by_key(items: list[Json], key: str) -> dict[object, list[Json]]:
    """A key can occur twice, as a port does for TCP and UDP."""
    found = defaultdict(list)
    for item in items:
        if isinstance(item.get(key), str | int):
            found[item[key]].append(item)
    return found
