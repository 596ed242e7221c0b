"""The check that live objects still are what the manifest says: which mismatches are drift, and what caused each."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from guardian.checks.drift.compare import Manager, Mismatch, kind_of, mismatches
from guardian.checks.drift.values import is_empty
from guardian.checks.evidence import Evidence
from guardian.checks.interface import Check, CheckContext, Question
from guardian.checks.objects import OBJECT_RECREATED
from guardian.core.drift import (
    Change,
    Difference,
    DriftCause,
    DriftedField,
    FieldId,
    helm_managers,
    is_by_hand,
    main_cause,
    path_with_keys,
    read_edits,
    worth_reporting,
)
from guardian.core.fields import Json, mapping, mappings, number, text
from guardian.core.finding import Actor, Finding, FindingType, Subject
from guardian.core.ids import HELM_LABEL, RELEASE_NAME, RELEASE_NAMESPACE, WORKLOADS, Kind, ObjectId, annotated_release
from guardian.core.memory import Memory
from guardian.core.repair import Action
from guardian.core.text import printable, some
from guardian.core.times import format_time
from guardian.core.view import LiveObject, ReleaseView, Unseen
from guardian.health.conditions import has_status_subresource

_FLUX_SWITCHES = (
    "helm.toolkit.fluxcd.io/driftDetection",
    "helm.toolkit.fluxcd.io/diff",
    "kustomize.toolkit.fluxcd.io/reconcile",
)
# Adding one of these changes nothing that the chart decides.
_HARMLESS_ADDITION = re.compile(
    r".*\.annotations\.(kubectl\.kubernetes\.io/.*|kubernetes\.io/change-cause|deployment\.kubernetes\.io/.*)"
    r"|\.metadata\.annotations\.argocd\.argoproj\.io/tracking-id"
    r"|\.metadata\.(finalizers|ownerReferences).*|\.spec\.(restartAt|ephemeralContainers).*|.*\.caBundle"
)
_REPLICAS = ("spec", "replicas")
_ARGO_ROLLOUTS = "rollouts-controller"
_OWNERSHIP = {f".metadata.annotations.{name}" for name in (RELEASE_NAME, RELEASE_NAMESPACE)}
_HELMS_MARKS = {*_OWNERSHIP, f".metadata.labels.{HELM_LABEL}"}
HIDDEN = "?"  # stands for a value that may not be shown
_SHOWN = re.compile(r"\.spec\.replicas|.*\.(containers|initContainers)\[[^\]]*\]\.image")
_LONGEST_PATH = 1000  # A list item's key can be very long, and then these patterns take quadratic time.
_IMAGE_OR_COUNT = re.compile(r"(?!.*://)[a-z0-9][\w./:-]{0,250}(@sha\d+:\w{1,128})?")  # never a login


class Deploy(NamedTuple):
    """When the release was deployed, which tells its own hooks' writes from later ones."""

    installed: float
    finished: float
    version: int  # of the record, which Helm writes last
    runs_hooks: bool
    runs_post_hooks: bool = False
    started: float = float("inf")
    is_client_side_update: bool = False

    def restores(self, kind: Kind) -> bool:
        """Whether Helm put removed fields back. It patches a custom resource without a look at the live object."""
        return not (self.is_client_side_update and kind.custom)


def drifted(wanted: Json, live: Json, deploy: Deploy, schema_confirms: Callable[[Mismatch], bool]) -> list[Mismatch]:
    """Returns the mismatches that are drift, by path.

    `wanted` is the object as Helm sent it. `schema_confirms` says whether a mismatch is someone's edit, where the API
    server may have dropped the field or filled it in.
    """
    marks = (mapping(obj, "metadata", part) for obj in (wanted, live) for part in ("labels", "annotations"))
    if any(found.get(switch) == "disabled" for found in marks for switch in _FLUX_SWITCHES):
        return []
    found = (each for each in with_scaling_to_zero(wanted, live) if _is_drift(each, kind_of(wanted), live, deploy))
    return sorted(
        (each for each in found if not _may_be_the_servers(each) or schema_confirms(each)),
        key=lambda each: each.path,
    )


def _may_be_the_servers(mismatch: Mismatch) -> bool:
    return mismatch.may_be_default or (mismatch.manager is None and mismatch.live is None)


def is_scaled_to_zero(mismatch: Mismatch) -> bool:
    """Whether the replicas are zero and have no manager. Scaling to zero leaves none, whoever does it."""
    return mismatch.steps == _REPLICAS and mismatch.live == 0 and mismatch.manager is None


def with_scaling_to_zero(wanted: Json, live: Json) -> Iterator[Mismatch]:
    """Yields the mismatches, with scaling to zero as a change. A manifest that names no replicas asks for one."""
    if text(wanted, "apiVersion") == "apps/v1" and number(live, "spec", "replicas") == 0:
        spec = mapping(wanted, "spec")
        wanted = wanted | {"spec": spec | {"replicas": 1}} if spec.get("replicas") is None else wanted
    for each in mismatches(wanted, live):
        yield each._replace(change=Change.CHANGED) if is_scaled_to_zero(each) else each


def as_differences(found: list[Mismatch], wanted: Json, live: Json) -> tuple[Difference, ...]:
    """Returns the mismatches without their values."""
    owner = annotated_release(live)
    if owner is not None and owner != annotated_release(wanted):  # The other release decides what is right now.
        taken = (each for each in found if each.path in _OWNERSHIP)
        return tuple(_difference(each, DriftCause.OTHER_RELEASE) for each in taken) or (
            Difference(DriftedField(min(_OWNERSHIP), Change.CHANGED), DriftCause.OTHER_RELEASE),
        )
    return tuple(_difference(each, cause_of(each)) for each in found)


def cause_of(mismatch: Mismatch) -> DriftCause:
    if mismatch.manager is None:
        return DriftCause.BY_HAND if mismatch.change is Change.CHANGED else DriftCause.REMOVED
    return DriftCause.BY_HAND if is_by_hand(mismatch.manager.name) else DriftCause.BY_PROGRAM


def is_autoscaler(manager: Manager | None) -> bool:
    return manager is not None and manager.subresource == "scale" and not is_by_hand(manager.name)


def shown_values(mismatch: Mismatch) -> tuple[str, ...]:
    """Returns the manifest's and the live value of an image or a replica count, and nothing for any other field."""
    if len(mismatch.path) > _LONGEST_PATH or not _SHOWN.fullmatch(mismatch.path):
        return ()
    values = ("unset" if value is None else str(value) for value in (mismatch.wanted, mismatch.live))
    return tuple(value if _IMAGE_OR_COUNT.fullmatch(value) else HIDDEN for value in values)


def as_field(mismatch: Mismatch) -> DriftedField:
    """Returns the mismatch as a finding lists it."""
    manager = mismatch.manager
    return DriftedField(printable(mismatch.path, 300), mismatch.change, manager and printable(manager.name, 128))


def field_id(mismatch: Mismatch) -> FieldId:
    """Returns what tells the mismatch from the object's others. It must be neither shown nor stored."""
    keyed = path_with_keys(mismatch.steps)
    return as_field(mismatch), "" if keyed == mismatch.path else printable(keyed, 300)


def _difference(mismatch: Mismatch, cause: DriftCause) -> Difference:
    field, keyed = field_id(mismatch)
    return Difference(field, cause, mismatch.manager and mismatch.manager.time, shown_values(mismatch), keyed)


def _is_drift(mismatch: Mismatch, kind: Kind, live: Json, deploy: Deploy) -> bool:
    manager, path = mismatch.manager, mismatch.path
    if mismatch.steps[0] == "rules" and live.get("aggregationRule"):
        return False
    if mismatch.change is Change.REMOVED and path in _HELMS_MARKS:  # The next upgrade puts them back.
        return False
    if mismatch.is_order and (number(live, "metadata", "generation") or 1) == 1:  # A webhook chose the order.
        return False
    if manager is None:
        if kind.custom and is_empty(mismatch.wanted) and _was_written_by_a_program(live):
            return False  # An operator drops empty values when it writes an object back.
        return _version(live) > deploy.version or not deploy.restores(kind)  # Otherwise Helm left it like this.
    if is_autoscaler(manager) or manager.name == _ARGO_ROLLOUTS or _is_by_the_deploy(mismatch, manager, live, deploy):
        return False
    if not is_by_hand(manager.name):  # Controllers add fields all the time.
        return mismatch.change is not Change.ADDED and not path.endswith(".caBundle")
    if mismatch.change is not Change.ADDED:
        return True
    # Whoever creates an object owns all its defaults, so additions count only on an object that Helm made.
    is_older = manager.time is not None and manager.time < int(deploy.installed)
    made_by_helm = any(
        text(e, "manager") in helm_managers(live["metadata"]) for e in mappings(live, "metadata", "managedFields")
    )
    return made_by_helm and not is_older and not _HARMLESS_ADDITION.fullmatch(path[:_LONGEST_PATH])


def _was_written_by_a_program(live: Json) -> bool:
    return not all(is_by_hand(name) for name, _ in read_edits(mapping(live, "metadata")).others)


def _is_by_the_deploy(mismatch: Mismatch, manager: Manager, live: Json, deploy: Deploy) -> bool:
    """Whether the write was made before the deploy finished, as a hook that runs `kubectl patch` makes it."""
    # A user interface that embeds Helm deploys under its own name, and then owns the defaults of what is new.
    may_be_helm = (manager.time or 0) >= deploy.started and not manager.name.startswith("kubectl")
    # Helm overwrites what an earlier hook has changed, and leaves what that hook has added.
    if not (deploy.runs_hooks or may_be_helm if mismatch.change is Change.ADDED else deploy.runs_post_hooks):
        return False
    if _version(live) < deploy.version:
        return True
    # The times are whole seconds. In the very same second, only a status write explains the later version.
    if manager.time == deploy.finished:
        return deploy.runs_hooks and has_status_subresource(live)
    return manager.time is not None and manager.time < deploy.finished


def _version(live: Json) -> float:
    version = text(live, "metadata", "resourceVersion")
    return int(version) if version.isdecimal() else float("inf")


OBJECT_DRIFTED = FindingType(
    "ObjectDrifted",
    Subject.OBJECT,
    "has an object that differs from its manifest",
    causes=("by-hand", "removed", "other-release", "by-program"),
    repairs=(Action.REAPPLY,),
    object_state="drifted",
    keeps_actor="same-cause",
)

MOST_FIELDS = 50


def step(context: CheckContext) -> None:
    view = context.view
    if context.is_stale:
        return
    if view.status != "deployed":  # While Helm is at work or has failed, no manifest says what is right.
        context.carry(
            lambda f: f.check is OBJECT_DRIFTED and f.object is not None and view.lookup(f.object) is not Unseen.ABSENT
        )
        return
    undecided = {finding.key for finding in context.memory.all_findings if _is_undecided(context, finding)}
    context.carry(lambda finding: finding.key in undecided)
    for obj, differences in view.drift.items():
        found = worth_reporting(differences or (), partial(context.ignores_path, obj))
        if found and (OBJECT_DRIFTED, obj) not in undecided:
            _report(context, obj, found)


def _is_undecided(context: CheckContext, earlier: Finding) -> bool:
    """Whether a read that failed, or was forbidden, hides whether one of the finding's fields still differs."""
    view, obj = context.view, earlier.object
    if earlier.check is not OBJECT_DRIFTED or obj is None:
        return False
    if view.drift.get(obj, ()) is None:
        return True
    if obj not in view.uncompared:
        return False
    paths = view.uncompared[obj].undecided
    return paths is None or any(f.path in paths and not context.ignores_path(obj, f.path) for f in earlier.fields)


def without_explained(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops the drift of an object that was just re-created, unless the drift is the more severe finding."""
    recreated = {each.object: each.severity.rank for each in findings if each.check is OBJECT_RECREATED}
    return [f for f in findings if f.check is not OBJECT_DRIFTED or f.severity.rank > recreated.get(f.object, -1)]


def _report(context: CheckContext, obj: ObjectId, found: list[Difference]) -> None:
    view, seen = context.view, context.view.lookup(obj)
    cause = main_cause(found)
    message = f"{obj} differs from the manifest of revision {view.revision}: {some(map(_describe, found), 5)}."
    if cause is DriftCause.OTHER_RELEASE:
        owner = seen.owner if isinstance(seen, LiveObject) else None
        message = f"{obj} is in this release's manifest, but its annotations name {owner or 'another release'}."
    health = view.health(obj) if obj.type in WORKLOADS else None
    scaled_to_zero = any(each.field.path == ".spec.replicas" and each.values[1:] == ("0",) for each in found)
    is_new = context.memory.finding(OBJECT_DRIFTED, obj) is None
    context.report(
        OBJECT_DRIFTED,
        message,
        context.hints.guardian("diff", view.release),
        obj=obj,
        since=min((each.time for each in found if each.time), default=None) if is_new else None,
        cause=cause.value,
        down=health is not None and (scaled_to_zero or (health.down and not health.rolling)),
        fields=tuple(each.field for each in found[:MOST_FIELDS]),
    )


def _describe(difference: Difference) -> str:
    field = difference.field
    words = [field.path, f"({' -> '.join(difference.values)})" if difference.values else "", f"was {field.change}"]
    if field.manager is not None:
        words.append(f"by {field.manager or 'a client with no name'}")
    if difference.time and field.change is not Change.REMOVED:
        words.append(f"at {format_time(difference.time)}")
    return " ".join(filter(None, words))


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    return (Question.about(obj, [OBJECT_DRIFTED]) for obj in view.declared if view.lookup(obj) is Unseen.SKIPPED)


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    if finding.object is None:
        return None
    differences = evidence.view.drift.get(finding.object) or ()
    return evidence.editor(finding.object, [each for each in differences if each.field in finding.fields])


CHECK = Check(
    reports=(OBJECT_DRIFTED,),
    step=step,
    questions=_questions,
    without_explained=without_explained,
    # A right can be granted while none of the release's objects changes.
    is_restless=lambda view, now: any(each.gap.is_forbidden for each in view.uncompared.values()),
    blame=_blame,
)
