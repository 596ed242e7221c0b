"""The check that the cluster's CRDs have caught up with the chart's crds/, which Helm never updates."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from guardian.checks.comparison import Comparison
from guardian.checks.drift.check import OBJECT_DRIFTED
from guardian.checks.interface import CheckContext, comparing
from guardian.core.drift import format_path
from guardian.core.fields import Json, dig, mapping, mappings, text
from guardian.core.finding import Finding, FindingType, Subject
from guardian.core.harm import Harm, Harms
from guardian.core.ids import CRD, ObjectId, defined_kind
from guardian.core.memory import Memory, Slot
from guardian.core.repair import Action
from guardian.core.text import printable, some
from guardian.core.view import LiveObject, ReleaseView, Unseen
from guardian.helm.change import Change

FIELDS_DROPPED, OLDER, NOT_REAPPLIED = "fields-dropped", "older", "not-reapplied"
CRD_OUTDATED = FindingType(
    "CrdOutdated",
    Subject.OBJECT,
    "has a CRD that is older than its chart's",
    causes=(FIELDS_DROPPED, NOT_REAPPLIED, OLDER),
    repairs=(Action.REAPPLY,),
)
_SLOT = Slot("crds", Harms, Harms())

_MOST_NAMES = 50
_KEEPS_UNKNOWN, _EMBEDDED = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource"
_ANYTHING: Json = {_KEEPS_UNKNOWN: True}
_API_VERSION = re.compile(r"v([0-9]{1,9})(?:(alpha|beta)([0-9]{1,9}))?")
_RELEASE_NUMBER = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")
_ITEM = re.compile(r"\[[^\]]*\]")
_PRINT_CRDS = '{{range .Release.Chart.CRDObjects}}{{printf "---\\n%s\\n" .File.Data}}{{end}}'

_Steps = tuple[str | Json, ...]  # An empty mapping stands for any item of a list.


def outdated_crds(change: Change) -> Iterator[Harm]:
    """Yields each CRD of the chart's crds/ that the cluster has in an older form.

    `related` has the objects that set a dropped field, and the CRDs from which the chart's would take something.
    """
    pairs = {obj: (ours, change.live[obj]) for obj, ours in change.after.crds.items() if obj in change.live}
    ahead = [obj for obj, (ours, live) in pairs.items() if _is_ahead(live, ours)]
    for obj, (ours, live) in pairs.items():
        age = _compare_ages(live, ours)
        if age > 0 or text(live, "metadata", "deletionTimestamp") or obj in change.after.manifest.objects:
            continue
        instances = (each for each in change.after.manifest.objects.items() if each[0].type == defined_kind(ours))
        dropped = {user: paths for user, body in instances if (paths := _dropped_from(body, ours, live))}
        if dropped:
            names = _names([path for paths in dropped.values() for path in paths])
            yield Harm(CRD_OUTDATED, obj, FIELDS_DROPPED, change.after.number, None, (*dropped, *ahead), names)
        elif (age < 0 or obj not in ahead) and (lacking := _lacking(ours, live)):
            # No deploy did this harm. With revision 1, the next deploy does not bring back what a person has accepted.
            yield Harm(CRD_OUTDATED, obj, OLDER, 1, None, tuple(ahead), _names(lacking))


def _names(names: list[str]) -> tuple[str, ...]:
    return tuple(printable(name, 300) for name in dict.fromkeys(names))[:_MOST_NAMES]


def _schemas(crd: Json) -> dict[str, Json]:
    """Returns each version's schema."""
    marks = {_EMBEDDED: True}  # Like an embedded resource, the root always has its apiVersion, kind and metadata.
    versions = mappings(crd, "spec", "versions")
    if mapping(crd, "spec").get("preserveUnknownFields") is True:
        return {text(each, "name"): _ANYTHING for each in versions}
    return {text(each, "name"): mapping(each, "schema", "openAPIV3Schema") | marks for each in versions}


def _served(crd: Json) -> list[str]:
    return [text(each, "name") for each in mappings(crd, "spec", "versions") if each.get("served") is True]


def _compare_ages(live: Json, ours: Json) -> int:
    """Returns 1 if the live CRD is the newer one, -1 if it is the older one, and 0 if nothing says so.

    Fields cannot say so, since a project both adds and removes them.
    """
    latest = [max(map(_rank, _schemas(crd)), default=()) for crd in (live, ours)]
    stamps = _release_numbers(live), _release_numbers(ours)
    for theirs, own in (*((stamps[0][key], stamps[1][key]) for key in sorted(stamps[0].keys() & stamps[1])), latest):
        if theirs != own:
            return 1 if theirs > own else -1
    return 0


def _rank(version: str) -> tuple[int, ...]:
    """Orders API versions as a project brings them out: v1alpha1, v1beta1, v1, v2alpha1."""
    found = _API_VERSION.fullmatch(version)
    return (int(found[1]), ("alpha", "beta", None).index(found[2]), int(found[3] or 0)) if found else ()


def _release_numbers(crd: Json) -> dict[str, tuple[int, ...]]:
    """Returns the numbers in labels and annotations such as gateway.networking.k8s.io/bundle-version."""
    marks = mapping(crd, "metadata", "labels") | mapping(crd, "metadata", "annotations")
    found = {key: _RELEASE_NUMBER.match(str(value)) for key, value in marks.items() if str(key).endswith("version")}
    return {key: tuple(map(int, number.groups())) for key, number in found.items() if number}


def _is_ahead(live: Json, ours: Json) -> bool:
    """Whether applying the chart's CRD would take something from the live one."""
    if _would_lose_its_webhook(live, ours):
        return True
    return bool(_compare_ages(live, ours) > 0 or {*_served(live)} - {*_served(ours)} or _lacking(live, ours))


def _would_lose_its_webhook(live: Json, ours: Json) -> bool:
    """A chart has placeholders for the conversion webhook, or none, if a hook or a controller sets it up."""
    theirs, own = (mapping(crd, "spec", "conversion", "webhook", "clientConfig") for crd in (live, ours))
    if not own:
        return bool(theirs)
    places = (("caBundle",), ("url",), *(("service", key) for key in ("namespace", "name", "path", "port")))
    return any(dig(own, *place) and dig(theirs, *place) not in (None, "", dig(own, *place)) for place in places)


def _lacking(crd: Json, other: Json) -> list[str]:
    """Returns the versions and fields that the other CRD lacks. An old version that it has retired does not count."""
    schemas, others = _schemas(crd), _schemas(other)
    latest, served = max(map(_rank, others), default=()), _served(crd)
    versions = [f"version {name}" for name in served if name not in others and _rank(name) > latest]
    shared = (name for name in served if name in others)
    return versions + [format_path(steps) for name in shared for steps in _lacking_fields(schemas[name], others[name])]


def _lacking_fields(schema: Json, other: Json, steps: _Steps = ()) -> Iterator[_Steps]:
    fields = {key: mapping(schema, "properties", key) for key in mapping(schema, "properties")}
    if not mapping(other, "properties") and (any_field := _unnamed_field(schema)) is not None:
        fields["*"] = {} if any_field is _ANYTHING else any_field
    for key, field in fields.items():
        if (others := _field(other, key)) is None:
            yield (*steps, str(key))
        else:
            yield from _lacking_fields(field, others, (*steps, str(key)))
    if mapping(schema, "items") and other.get("type") in (None, "array"):
        yield from _lacking_fields(schema["items"], _item(other), (*steps, {}))


def _dropped_from(body: Json, ours: Json, live: Json) -> list[str]:
    """Returns the fields of an object that the chart's CRD has, and that the API server drops."""
    version, schemas = text(body, "apiVersion").rpartition("/")[2], (_schemas(ours), _schemas(live))
    if not all(version in each for each in schemas):
        return []
    sent = {key: value for key, value in body.items() if key != "status"}
    return [format_path(steps) for steps in _dropped_fields(sent, schemas[0][version], schemas[1][version])]


def _dropped_fields(value: object, ours: Json, live: Json, steps: _Steps = ()) -> Iterator[_Steps]:
    for item in value if isinstance(value, list) else ():
        yield from _dropped_fields(item, _item(ours), _item(live), (*steps, {}))
    for key, child in value.items() if isinstance(value, dict) else ():
        own, theirs = _field(ours, key), _field(live, key)
        if child is None or own is None:
            continue
        if theirs is not None:
            yield from _dropped_fields(child, own, theirs, (*steps, str(key)))
        # Where the chart takes any key and the cluster names its keys, the cluster's is the stricter, later schema.
        elif key in mapping(ours, "properties") or not mapping(live, "properties"):
            yield (*steps, str(key))


def _field(schema: Json, key: str) -> Json | None:
    """Returns the schema of an object's field, or None if the API server drops that field."""
    if schema.get(_EMBEDDED) and key in ("apiVersion", "kind", "metadata"):
        return _ANYTHING
    return mapping(schema, "properties", key) if key in mapping(schema, "properties") else _unnamed_field(schema)


def _unnamed_field(schema: Json) -> Json | None:
    if named := mapping(schema, "additionalProperties"):
        return named
    return _ANYTHING if schema.get(_KEEPS_UNKNOWN) or schema.get("additionalProperties") in (True, {}) else None


def _item(schema: Json) -> Json:
    return mapping(schema, "items") | (_ANYTHING if schema.get(_KEEPS_UNKNOWN) else {})


class AbsentField(NamedTuple):
    """A field that the manifest sets, and that a live object lacks."""

    steps: _Steps
    parent: Json  # the part of the live object that should have it
    value: Any

    def __repr__(self) -> str:
        return format_path(self.steps)


def absent_fields(wanted: object, live: object, paths: Collection[str], steps: _Steps = ()) -> Iterator[AbsentField]:
    """Yields those of these fields that the live object lacks."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        for key, value in wanted.items():
            here = (*steps, str(key))
            if key in live:
                yield from absent_fields(value, live[key], paths, here)
            elif value is not None and printable(format_path(here), 300) in paths:
                yield AbsentField(here, live, value)
    elif isinstance(wanted, list) and isinstance(live, list):
        for ours, theirs in zip(wanted, live, strict=False):
            if _is_same_item(mapping(ours), mapping(theirs)):
                yield from absent_fields(ours, theirs, paths, (*steps, {}))


def _is_same_item(ours: Json, theirs: Json) -> bool:
    """Someone may have reordered the list, and a field must not go to another item."""
    return all(theirs.get(key, value) == value for key, value in ours.items() if isinstance(value, str | int))


def dropped_paths(view: ReleaseView, obj: ObjectId, *causes: str) -> list[str]:
    """Returns the fields that a finding with one of these causes misses in this object, or in others of its kind."""
    harms = view.harms.get(_SLOT.key, ())
    if isinstance(harms, Unseen) or obj.type == CRD:
        return []
    return [name for harm in harms if harm.cause in causes and obj in harm.related for name in harm.names]


class _UntilReapplied(Comparison):
    """Updating a CRD brings back no field. Nor does the next upgrade, as Helm 3 sends only what has changed."""

    def harms(self, change: Change, known: Harms) -> tuple[Harm, ...]:
        found = {harm.object: harm for harm in super().harms(change, known)}
        for old in known.open if text(change.after.record, "apply_method") != "ssa" else ():
            if old.cause == OLDER or (old.object in found and found[old.object].cause == FIELDS_DROPPED):
                continue
            wanted, live = change.after.manifest.objects, change.live
            users = (obj for obj in old.related if obj.type != CRD and obj in wanted and obj in live)
            crd = live.get(old.object, {})
            lacking = {obj: paths for obj in users if (paths := _to_reapply(wanted[obj], live[obj], crd, old.names))}
            if lacking:
                names = tuple(name for name in old.names if any(name in paths for paths in lacking.values()))
                found[old.object] = replace(old, cause=NOT_REAPPLIED, related=tuple(lacking), names=names)
        return tuple(found.values())


def _to_reapply(wanted: Json, live: Json, crd: Json, paths: Collection[str]) -> tuple[str, ...]:
    """Returns those of these fields that the object lacks, and that the CRD now keeps. A newer CRD may not."""
    schema = _schemas(crd).get(text(wanted, "apiVersion").rpartition("/")[2])
    return _names([format_path(f.steps) for f in absent_fields(wanted, live, paths) if _keeps(schema, f.steps)])


def _keeps(schema: Json | None, steps: _Steps) -> bool:
    for step in steps:
        if schema is not None:
            schema = _field(schema, step) if isinstance(step, str) else _item(schema)
    return schema is not None


def _without_drift(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops the drift that is nothing but dropped fields, since nobody has removed those."""
    if not any(each.check is CRD_OUTDATED for each in findings):
        return findings

    def is_explained(drift: Finding) -> bool:
        dropped = dropped_paths(view, drift.object, FIELDS_DROPPED, NOT_REAPPLIED) if drift.object else []
        return bool(dropped) and all(_ITEM.sub("[*]", field.path) in dropped for field in drift.fields)

    return [each for each in findings if not (each.check is OBJECT_DRIFTED and is_explained(each))]


def _has_live_crds(view: ReleaseView) -> bool:
    crds = (ObjectId(*CRD, "", name) for name in (view.body.crds if view.body else ()))
    return any(isinstance(view.lookup(crd), LiveObject) for crd in crds)


def _report(context: CheckContext, harm: Harm) -> None:
    if context.is_stale:
        return
    names, users = some(harm.names, 5), some(obj for obj in harm.related if obj.type != CRD)
    if harm.cause == NOT_REAPPLIED:
        message = f"{harm.object} has been updated, but {users} must still get {names}. No upgrade sends that again."
        reapply = ["--action=reapply"]
        reapply += ["--outside-namespace"] * any(o.namespace != context.view.release.namespace for o in harm.related)
        hint: str = context.hints.repair(context.memory.release, *reapply)
    else:
        message = f"{harm.object} lacks {names}, which the chart's crds/ has. Helm never updates those CRDs."
        if harm.cause == FIELDS_DROPPED and context.view.body and context.view.body.server_side:
            message += f" So the API server refuses {users}. Update the CRD, and upgrade again."
        elif harm.cause == FIELDS_DROPPED:
            message += f" So the API server has dropped that from {users}. Update the CRD, and then run a repair."
        ahead = [obj for obj in harm.related if obj.type == CRD]
        if ahead:
            message += f" Compare first: the chart's crds/ would also take something from {some(ahead)}."
        crds = context.hints.helm(context.memory, "get all", "--template", _PRINT_CRDS)
        kubectl = context.hints.piped("diff" if ahead else "apply", "--server-side", "--force-conflicts")
        hint = f"{crds} | {kubectl}"
    context.report(CRD_OUTDATED, message, hint, obj=harm.object, cause=harm.cause)


COMPARISON = _UntilReapplied(
    slot=_SLOT,
    is_possible=_has_live_crds,
    looks_back=lambda after: False,
    reads=lambda change: change.after.crds,
    find=outdated_crds,
)
CHECK = replace(comparing(COMPARISON, (CRD_OUTDATED,), _report), without_explained=_without_drift)
