"""The reasons to hold a rule's repair that rests on what only a record says."""

from collections.abc import Iterable, Iterator

from guardian.checks.dependencies.state import SEEN_DEPENDENCIES
from guardian.checks.drift.compare import mismatches
from guardian.core import ids
from guardian.core.drift import Change
from guardian.core.fields import Json, moment, number
from guardian.core.ids import ObjectId, annotated_release
from guardian.core.memory import Memory
from guardian.core.record import record_name
from guardian.core.repair import Action, Proof
from guardian.core.text import some
from guardian.core.view import Need, is_gone
from guardian.health.specs import TEMPLATE_PATHS, pod_template
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.effects import is_kept
from guardian.helm.objects import hook_manifests, require_one_reading
from guardian.repair.plan import Plan, RepairContext
from guardian.repair.proof.documents import (
    REPLICAS,
    ROLLBACK_HOOKS,
    Document,
    checksum_of,
    documents_of,
    helms_writes,
    proven_documents,
    read_live,
    removes,
)
from guardian.repair.records import open_record


def holds_by_proof(context: RepairContext, plan: Plan) -> Iterator[str]:
    """Yields a reason if a rule's plan rests on what only a record says."""
    proof = context.memory.proof
    if not context.request.rule or plan.source is None or not plan.touches:
        return
    if proof and proof.forbidden and context.rules.repairs.mode != "enforce":
        return  # A daemon that only plans needs no right to write, and then cannot prove anything.
    if why := next(_doubts(context, plan, plan.source, proof), ""):
        yield f"{why}, and a record can be forged; read the plan of 'guardian repair', which can do it by hand"


def _doubts(context: RepairContext, plan: Plan, source: Json, proof: Proof | None) -> Iterator[str]:
    view = context.view
    from_backup = not view.records or view.status == "superseded" or is_gone(view.namespace)
    is_a_copy = proof and not from_backup and all(record.uid != proof.uid for record in view.records)
    if proof is None or is_a_copy or checksum_of(source) != proof.checksum:
        yield f"the guardian has not seen revision {number(source, 'version')} take effect as its record has it now"
        return
    proven = proven_documents(view.release, source, proof)
    if context.request.action is Action.ROLLBACK:
        unproven = [each.id for each in documents_of(view.release, source, crds=False) if each.id in proof.unproven]
    else:
        # If the record lists what a proven object needs, the repair writes the record's document for it.
        doubted = {each for obj in proof.unproven for each in (obj, obj._replace(namespace=""))}
        allowed = set(_restorable(context, proven)) - doubted
        unproven = [obj for obj in plan.touches if obj not in allowed]
    if unproven:
        lack = " (it lacks the right to update, which that check needs)" if proof.forbidden else ""
        yield f"the guardian has not seen {some(unproven)} live as the record has it{lack}"
    if context.request.action is Action.ROLLBACK:
        if hook_manifests(source, *ROLLBACK_HOOKS):
            yield "Helm would run a rollback hook, which only the record vouches for"
        yield from _rollback_doubts(context, source, proof)


def _restorable(context: RepairContext, proven: list[Document]) -> Iterator[ObjectId]:
    """Yields the proven objects, and what they need. Anyone who can forge a record can also make its Secrets live."""
    is_real = any(not each.in_crds and each.id.kind != "Secret" for each in proven)
    for obj, body, in_crds in proven:
        if is_real or not in_crds:
            yield from (obj, obj._replace(namespace=""))
        if is_real:
            yield from map(ids.namespace_id, (obj.namespace, context.view.release.namespace))
        if obj.type in TEMPLATE_PATHS and (template := pod_template(obj.type, body, obj.namespace)):
            yield from _copied(context.memory, (*template.required, *template.pull_secrets))
    users, seen = {each.id for each in proven}, SEEN_DEPENDENCIES.of(context.memory)
    yield from _copied(
        context.memory, (each.id for each in seen if each.need is Need.REFERENCED and each.user in users)
    )


def _copied(memory: Memory, needed: Iterable[ObjectId]) -> set[ObjectId]:
    return {each.id for each in (memory.backup.dependencies if memory.backup else ())}.intersection(needed)


def _rollback_doubts(context: RepairContext, target: Json, proof: Proof) -> Iterator[str]:
    """Helm deletes the objects and fields that a failed record lists and the target lacks. That record has no proof."""
    api, view = context.api, context.view
    failed: list[Document] = []
    for record in view.records:
        try:
            release = open_record(api, record)
            if record.revision > (number(target, "version") or 0):
                require_one_reading(release)
                failed += documents_of(view.release, release, crds=False)
        except (BadRecord, BadManifest):
            if record is view.records[-1]:
                raise
            continue  # The plan does not use such a record either.
        # Helm takes the newest record by the number in its body, and the target by its name.
        if (number(release, "version"), record.name) != (record.revision, record_name(view.release, record.revision)):
            yield f"the record {record.name} is not numbered as Helm numbers one"
    wanted = {each.id: each for each in documents_of(view.release, target, crds=False)}
    live = {each.id: read_live(api, context.discovery, each)[1] for each in [*failed, *wanted.values()]}
    own = [each for each in live.values() if each and annotated_release(each) == view.release]
    for obj, body, _ in failed:
        if (now := live[obj]) is None:
            continue
        if obj in wanted:
            if removes(body, wanted[obj].body, now):
                yield f"Helm would remove fields of {obj} that it did not set, because a failed record lists them"
        elif not is_kept(now):
            is_new = (moment(now, "metadata", "creationTimestamp") or 0) >= int(proof.time)
            if not (is_new and now in own):
                yield f"Helm would delete {obj}, which no failed revision was seen to create"
    if not any(time > proof.time for each in own for time in helms_writes(each)):
        edited = [obj for obj, each in wanted.items() if _was_edited(each.body, live[obj])]
        if edited:
            yield f"Helm would undo changes to {some(edited)}, although no failed revision was seen to change anything"


def _was_edited(document: Json, live: Json | None) -> bool:
    return live is None or any(
        each.change is not Change.ADDED and each.steps != REPLICAS for each in mismatches(document, live)
    )
