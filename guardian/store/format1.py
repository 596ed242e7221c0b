"""Converts a release's document between format 1 and format 2, as JSON.

Format 1 has one flat list of fields. It is still written while a guardian that knows no other format may lead.
"""

from guardian.core.fields import Json
from guardian.core.lifecycle import Lifecycle, Removal

_OBSERVED = (
    *("has_records", "records_changed", "driver", "revision", "status", "record_uid", "chart", "chart_version"),
    *("target_namespace", "labels", "manager", "pre_delete", "deployed_revision", "deployed_uid", "objects"),
    "namespace_labels",
)
# Where each field of format 1 is in format 2. A field that is not listed stays where it is.
_PATHS = {
    **{name: ("observed", name) for name in _OBSERVED},
    "told": ("observed", "logged_revision"),
    **{name: ("lifecycle", name) for name in ("seen_deployed", "removal", "installed_at")},
    "accepted": ("lifecycle", "accepted_at"),
    "reinstalls": ("lifecycle", "reinstalls", "count"),
    "reinstalled_at": ("lifecycle", "reinstalls", "last"),
    "reinstalled_by": ("lifecycle", "reinstalls", "removed_by"),
    "attempts": ("admissions", "attempts"),
    "refusing": ("admissions", "denied"),
    "repair": ("repairs", "intent"),
    "repaired": ("repairs", "started"),
    "last_outcome": ("repairs", "last_outcome"),
    **{name: ("delivery", name) for name in ("announced", "outbox", "logged", "dropped")},
    "looks": ("verdict_id",),
}
_PARTS = {path[0] for path in _PATHS.values()}
# Format 1 stores these as arrays, in this order.
_ARRAYS = {"told": ("created", "revision", "uid"), "backup": ("revision", "uid", "version", "size")}
_OBJECT = ("id", "api_version", "lasting", "uid", "recreated")


def to_format_2(flat: Json) -> Json:
    """Raises TypeError or AttributeError if the document does not have the shape of format 1."""
    flat = flat | {name: dict(zip(keys, flat[name], strict=False)) for name, keys in _ARRAYS.items() if flat.get(name)}
    flat["objects"] = [dict(zip(_OBJECT, row, strict=False)) for row in flat.get("objects", ())]
    memory: Json = {"lifecycle": {"state": _lifecycle(flat).state.value}}
    for name, value in flat.items():
        *parents, key = _PATHS.get(name, (name,))
        node = memory
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = value
    return memory


def to_format_1(memory: Json) -> Json:
    flat = {name: value for name, value in memory.items() if name not in _PARTS}
    for name, path in _PATHS.items():
        node = memory
        for key in path:
            node = node[key]
        flat[name] = node
    flat["objects"] = [[obj[key] for key in _OBJECT] for obj in flat["objects"]]
    return flat | {name: [flat[name][key] for key in keys] for name, keys in _ARRAYS.items() if flat[name]}


def _lifecycle(flat: Json) -> Lifecycle:
    """Replays the transitions that the flat fields bear witness to."""
    lifecycle = Lifecycle().deployed() if flat.get("seen_deployed") else Lifecycle()
    if flat.get("removal"):
        lifecycle = lifecycle.removed(Removal(0, ""))
    return lifecycle.accepted(0) if flat.get("accepted") else lifecycle
