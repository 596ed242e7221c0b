"""What the operation would break although Helm succeeds, by the checks' own comparisons, and what is worth a note."""

from collections.abc import Iterator
from dataclasses import replace

from guardian.checks import crds, references
from guardian.checks.cutoff import check as cutoff
from guardian.checks.cutoff.finding import STRANDED
from guardian.checks.dependencies.needs import DEPENDENCY_MISSING
from guardian.checks.drift.check import as_field, is_scaled_to_zero, shown_values, with_scaling_to_zero
from guardian.checks.drift.compare import Mismatch
from guardian.checks.upgrades import is_lower
from guardian.commands.diff.compare import changes
from guardian.commands.plan.live import LiveReader, every
from guardian.commands.plan.losses import POD_MAKERS
from guardian.commands.plan.model import Candidate, Risk, Verb
from guardian.core import ids
from guardian.core.drift import Change as FieldChange
from guardian.core.fields import Json, controller, dig, mapping, text
from guardian.core.harm import Harm
from guardian.core.ids import ObjectId
from guardian.core.text import some
from guardian.health.specs import TEMPLATE_PATHS
from guardian.helm.change import Change, Revision
from guardian.helm.effects import Effects


def harms(candidate: Candidate, effects: Effects, reader: LiveReader) -> Iterator[Risk]:
    current, target = candidate.current, candidate.target
    deleted = {each.object for each in effects.deleted}
    if target and candidate.flags.no_hooks:
        target = replace(target, record=target.record | {"hooks": []})
    if target and not candidate.updates_crds:
        yield from _outdated_crds(candidate, Change(target, live=candidate.live))
    if target and candidate.twin:
        yield from _cut_off(Change(target, [candidate.twin]), deleted, reader)
    if current and target:
        change = Change(target, [current], candidate.live)
        yield from _cut_off(change, deleted, reader)
        yield from _broken_references(change, reader)
        if candidate.verb is Verb.UPGRADE:
            yield from _other_chart(current, target, deleted)
    for obj in (obj for obj in candidate.new if obj in candidate.old and obj in candidate.live):
        yield from _overwritten_edits(candidate, obj)
        yield from _restarts(obj, candidate.old[obj], candidate.new[obj])
    for hook in (hook for hook in candidate.hooks if hook.object.type in (ids.JOB, ids.POD)):
        message = f"{hook.object} runs as a {hook.event} hook. No plan can know what it will do."
        yield Risk("hook-runs", hook.object, message)


def _cut_off(change: Change, deleted: set[ObjectId], reader: LiveReader) -> Iterator[Risk]:
    wanted = set(cutoff.COMPARISON.reads(change))
    rewritten = {obj for obj in change.after.manifest.objects if obj.type in TEMPLATE_PATHS}
    # Helm deletes a hook's Secret to create it again, and only the live value tells whether the hook keeps it.
    gone = rewritten | {obj for obj in deleted if obj.kind != "Secret"}
    live = {obj: body for obj, body in reader.read(wanted).items() if obj not in gone}
    if wanted & reader.unread:
        return
    for harm in cutoff.find(replace(change, live=live)):
        workload, claim, *others = harm.related
        if harm.cause == STRANDED:
            message = f"{workload} starts on the new {claim}, and its data stays in {some([harm.object, *others])}."
            hint = "Keep the old names, or copy the data to the new claim first."
        else:
            message = (
                f"{harm.object}: {some(harm.names)} gets a new value that nobody supplied,"
                f" and {workload} keeps its data in {claim}."
            )
            hint = "Supply the value that the data was made with."
        yield Risk(harm.cause, harm.object, message, hint)


def _broken_references(change: Change, reader: LiveReader) -> Iterator[Risk]:
    wanted = references.objects_to_read(change)
    live = {**change.live, **reader.read(wanted - change.live.keys())}
    found = references.foreseen(replace(change, live=live))
    if namespaces := {harm.object.namespace for harm in found if harm.cause == "selector"}:
        # The Service may be meant for the pods of someone else.
        places = {every(kind, namespace) for namespace in namespaces for kind in (*POD_MAKERS, ids.POD)}
        live |= {obj: body for obj, body in reader.read(places).items() if obj.type != ids.POD or not controller(body)}
        found = references.foreseen(replace(change, live=live))
    yield from (_reference_risk(harm) for harm in found if reader.unread.isdisjoint((harm.object, *harm.related)))


def _reference_risk(harm: Harm) -> Risk:
    if harm.cause == "selector":
        message = f"{harm.object} no longer selects the pods of {some(harm.related)}, or any others."
        return Risk("selector", harm.object, message, "Make its selector and the pods' labels agree.")
    pairs = [(harm.object, other) for other in harm.related]
    if harm.check is DEPENDENCY_MISSING:
        pairs = [(user, needed) for needed, user in pairs]
    broken = (
        f"{user} refers to {f'{part} of ' if part else ''}{needed}"
        for (user, needed), part in zip(pairs, harm.names, strict=True)
    )
    return Risk("reference", harm.object, f"{some(broken)}, which will not be there.", "Make the names agree.")


def _outdated_crds(candidate: Candidate, change: Change) -> Iterator[Risk]:
    for harm in crds.outdated_crds(change):
        if harm.cause == crds.FIELDS_DROPPED or not candidate.flags.skip_crds:
            message = f"{harm.object} lacks {some(harm.names)}, which the chart's crds/ has. Helm never updates it."
            hint = "First apply what helm show crds prints, with kubectl apply --server-side."
            yield Risk("crd-outdated", harm.object, message, hint)


def _other_chart(current: Revision, target: Revision, deleted: set[ObjectId]) -> Iterator[Risk]:
    old, new = (mapping(each.record, "chart", "metadata") for each in (current, target))
    if text(old, "name") != text(new, "name"):
        objects = current.manifest.objects
        main = [obj for obj in objects if obj.type in (*ids.WORKLOADS, ids.CRON_JOB)] or list(objects)
        if main and deleted.issuperset(main):
            message = f"The chart {text(new, 'name')} replaces {text(old, 'name')}, and deletes {some(main)}."
            yield Risk("replaced", None, message, "Check the release's name and the chart.")
    elif is_lower(text(new, "version"), text(old, "version")):
        yield Risk("downgrade", None, f"The chart goes down from {text(old, 'version')} to {text(new, 'version')}.")


def _overwritten_edits(candidate: Candidate, obj: ObjectId) -> Iterator[Risk]:
    old, new, live, flags = candidate.old[obj], candidate.new[obj], candidate.live[obj], candidate.flags
    edits = [each for each in with_scaling_to_zero(new, live) if _is_edit(each, new)]
    if candidate.server_side and not flags.force_conflicts:  # A field that has a manager is a conflict instead.
        edits = [each for each in edits if not each.manager]
    if not edits:
        return
    edited = {each.path for each in with_scaling_to_zero(old, live)}
    if obj.type.custom and not (candidate.server_side or flags.force_replace):  # Helm sends only what has changed.
        edited &= {each.path for each in changes(old, new)}
    for each in (each for each in edits if each.path in edited):
        field, values = as_field(each), shown_values(each)
        how = f"goes from {values[1]} to {values[0]}" if values else "is overwritten"
        message = f"{obj}: {field.path} {how}, undoing a change by {field.manager or 'someone else'}."
        yield Risk("overwrites-edit", obj, message, "To keep the change, put it into the chart's values.")


def _is_edit(mismatch: Mismatch, wanted: Json) -> bool:
    if is_scaled_to_zero(mismatch):
        return dig(wanted, "spec", "replicas") is not None
    return mismatch.change is FieldChange.CHANGED and mismatch.manager is not None


def _restarts(obj: ObjectId, old: Json, new: Json) -> Iterator[Risk]:
    rolls = obj.type in (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET)
    is_manual = text(new, "spec", "updateStrategy", "type") == "OnDelete"
    if rolls and not is_manual and mapping(old, "spec", "template") != mapping(new, "spec", "template"):
        at_once = ", all at once" if text(new, "spec", "strategy", "type") == "Recreate" else ""
        yield Risk("restarts", obj, f"{obj} replaces its pods{at_once}.")
