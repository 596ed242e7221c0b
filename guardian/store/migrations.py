"""Brings a release's stored JSON up to the current format, one step at a time and in one direction.

A new field with a default needs no step. A field that moves or changes its meaning needs one.
"""

from typing import Any

from guardian.core.drift import clean_paths
from guardian.core.fields import Json
from guardian.core.finding import Severity
from guardian.core.lifecycle import Lifecycle, Removal
from guardian.core.repair import Permit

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
# Format 1 stores these as arrays, in this order.
_ARRAYS = {"told": ("created", "revision", "uid"), "backup": ("revision", "uid", "version", "size")}
_OBJECT = ("id", "api_version", "lasting", "uid", "recreated")


def migrate(memory: Json, written_in: int) -> Json:
    """Raises TypeError, LookupError or AttributeError if the memory does not have the shape of its format."""
    for step in (_from_1_to_2, _from_2_to_3)[written_in - 1 :]:
        memory = step(memory)
    return memory


def migrate_own_alerts(written: Json, written_in: int) -> Json:
    """Up to format 2 they were a release's document, and a finding's `stage` listed the lost parts of the rules."""
    if written_in > 2:
        return written
    lost = [part for finding in written["memory"].get("findings", ()) for part in finding.pop("stage", "").split()]
    memory = migrate(written["memory"], written_in)
    return {"findings": memory.get("findings", ()), "lost": lost, "delivery": memory.get("delivery", {})}


def _from_1_to_2(flat: Json) -> Json:
    """Sorts one flat list of fields into parts."""
    flat = flat | {name: dict(zip(keys, flat[name], strict=False)) for name, keys in _ARRAYS.items() if flat.get(name)}
    flat["objects"] = [dict(zip(_OBJECT, row, strict=False)) for row in flat.get("objects", ())]
    memory: Json = {"lifecycle": {"state": _lifecycle_state(flat)}}
    for name, value in flat.items():
        *parents, key = _PATHS.get(name, (name,))
        node = memory
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = value
    return memory


def _lifecycle_state(flat: Json) -> str:
    """Format 1 does not name the state."""
    lifecycle = Lifecycle().deployed() if flat.get("seen_deployed") else Lifecycle()
    if flat.get("removal"):
        lifecycle = lifecycle.removed(Removal(0, ""))
    return (lifecycle.accepted(0) if flat.get("accepted") else lifecycle).state.value


def _from_2_to_3(memory: Json) -> Json:
    memory = _with_own_namespace(_with_states_by_check(memory))
    if coverage := memory.get("coverage"):
        coverage["rules"] = coverage.get("rules") or []
    if delivery := memory.get("delivery"):
        notices = {name: list(map(_of_one_kind, delivery.get(name, ()))) for name in ("announced", "outbox")}
        memory = memory | {"delivery": delivery | notices}
    memory = memory | {name: list(map(_with_facts, memory.get(name, ()))) for name in ("findings", "yielded")}
    memory = memory | {"trail": [_with_severity(entry) for entry in memory.get("trail", ())]}
    return {name: _with_clean_paths(part) for name, part in memory.items()}


def _with_own_namespace(memory: Json) -> Json:
    """A restore creates a namespace from `namespaces`. Format 2 may have only the labels of the release's own."""
    observed = memory.get("observed", {})
    if labels := observed.get("namespace_labels"):
        observed.setdefault("namespaces", {}).setdefault(memory["release"][0], {"labels": labels})
    return memory


def _of_one_kind(notice: Json) -> Json:
    """In format 2 a notice has the fields of every kind, and an entry's has a blank finding to name the release."""
    shared = {name: value for name, value in notice.items() if name not in ("finding", "repair", "entry")}
    if notice["status"] == "event":
        return shared | {"release": notice["finding"]["release"], "entry": notice["entry"]}
    if notice["status"] == "repair":
        return shared | {"finding": notice["finding"], "repair": notice["repair"]}
    return shared | {"finding": notice["finding"]}


def _with_facts(finding: Json) -> Json:
    """Format 2 has a workload's generation only in `stage`, and a repair's permits only in the hint."""
    generation, words = finding.get("stage", "").partition("/")[0], finding["hint"].split()
    if generation.isdecimal():
        finding = finding | {"generation": int(generation)}
    if words[:2] == ["guardian", "repair"]:
        finding = finding | {"hint_permits": [permit.value for permit in Permit if permit in words]}
    return finding


def _with_severity(entry: Json) -> Json:
    """Format 2 has a finding's severity only in the entry's message."""
    if entry["event"] == "firing":
        for severity in Severity:
            if entry["message"].startswith(f"{entry.get('check')} ({severity})"):
                return entry | {"severity": severity.value}
    return entry


def _with_clean_paths(part: Any) -> Any:
    """Format 2 may have a password in a drifted field's path: in a finding, an entry, a notice or an outcome."""
    if isinstance(part, list):
        return [_with_clean_paths(item) for item in part]
    if not isinstance(part, dict):
        return part
    texts = () if part.get("event") == "silenced" else ("path", "message")  # A silence's reason is the user's text.
    return {
        key: clean_paths(value) if key in texts and isinstance(value, str) else _with_clean_paths(value)
        for key, value in part.items()
    }


def _with_states_by_check(memory: Json) -> Json:
    """Puts what each check remembers under its key."""
    needs = memory.pop("dependencies", {})
    states = {
        "presence": memory.get("lifecycle", {}).get("reinstalls", {}).pop("survivors", None),
        "upgrades": memory.pop("upgrades", None),
        "dependencies": needs.get("seen"),
        "data": {new: needs[old] for old, new in (("data", "holders"), ("losses", "losses")) if needs.get(old)},
        "backends": needs.get("wired"),
    }
    return memory | {"checks": {key: state for key, state in states.items() if state}}
