"""Checks on a release's data: claims that are about to go, and claims, volumes, CRDs and namespaces that have gone."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace

from guardian.checks.data.state import DATA_LOST, HELD_DATA, DataHolder, HeldData, Loss, LossCause
from guardian.checks.dependencies.needs import DEPENDENCY_MISSING, forbidden_objects, hook_claims, templates_of
from guardian.checks.evidence import Evidence
from guardian.checks.interface import Check, CheckContext, Question, Remembered
from guardian.checks.objects import OBJECT_MISSING, OBJECT_TERMINATING
from guardian.core import ids
from guardian.core.finding import Actor, Finding, Key
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import FADES_AFTER, IMPORTED, Removal
from guardian.core.memory import Memory
from guardian.core.text import some
from guardian.core.view import ClaimSpec, LiveObject, Need, PodTemplate, ReleaseView, Unseen, is_gone
from guardian.helm.effects import taken_along

_RETAIN = json.dumps({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}, separators=(",", ":"))


def _update(previous: Memory, memory: Memory, view: ReleaseView, now: float) -> HeldData:
    """Returns what holds the release's data now, and the losses that nobody has accepted."""
    before = HELD_DATA.of(memory)
    listed = (*view.last_deployed_declared, *view.declared, *view.surroundings.dependencies)
    needed = dict.fromkeys(obj for obj in listed if obj.type in ids.HOLD_DATA)
    # A hook's claim is scratch space if it does not outlast its deploy, or if only that deploy uses it. One that a
    # workload of the manifest mounts is needed in any case, as a dependency.
    known, hooks = {holder.id for holder in before.holders}, hook_claims(view)
    lasting = (obj for obj in hooks if obj in known or view.status == "deployed")
    needed |= dict.fromkeys(obj for obj in lasting if not _is_scratch(obj, view))
    if not (needed or view.surroundings.objects or before.holders or before.losses):
        return before
    templates = templates_of(view, view.operated)
    holders = {holder.id: holder for holder in _holders(view, needed, templates)}
    losses = {loss.holder.id: kept for loss in before.losses if (kept := _follow(loss, view, now))}
    for old in before.holders:
        seen, new = view.lookup(old.id), holders.get(old.id)
        still_needed = old.id in needed or old.id in hooks or (old.user is not None and not view.is_settled(old.user))
        has_other_owner = bool(new and new.goes_with and new.goes_with in view.declared)
        dropped = bool(old.listed_as) and old.listed_as not in view.declared
        dropped = dropped and not has_other_owner and not memory.observed.stale
        user_unread = old.user in view.objects and view.lookup(old.user) is Unseen.UNKNOWN if old.user else False
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED) or user_unread:
            holders.update({old.id: old} if still_needed or old.listed_as else {})
        elif isinstance(seen, LiveObject) and seen.uid == old.uid and not (dropped and _is_as_good_as_gone(old, seen)):
            if dropped and _may_yet_go(old, seen, view):
                holders[old.id] = replace(old, dropped_in=old.dropped_in or view.revision)
            elif new or (still_needed and not (is_gone(seen) and _was_scaled_away(old, templates))):
                holders[old.id] = replace(new, used=new.used or old.used) if new else old
        elif dropped and old.used:
            losses[old.id] = Loss(old, LossCause.DROPPED, now, old.dropped_in or view.revision)
        elif (
            still_needed
            and old.id.type == ids.CLAIM
            and old.used
            and not _was_scaled_away(old, templates)
            and (loss := _follow(Loss(old, LossCause.CLAIM_DELETED, now), view, now))
        ):
            losses[old.id] = loss
    if memory.removal_allowed(now):
        losses = {obj: loss for obj, loss in losses.items() if loss.time < now}
    accepted = set(memory.repairs.intent.accepted_losses if memory.repairs.intent else ())  # by a repair's `volumes`
    return HeldData(
        tuple(holder for holder in holders.values() if accepted.isdisjoint((holder.id, holder.user))),
        tuple(loss for loss in losses.values() if accepted.isdisjoint((loss.holder.id, loss.holder.user))),
    )


def _is_scratch(claim: ObjectId, view: ReleaseView) -> bool:
    """Whether each upgrade makes this hook's claim anew, and no hooks mount it but Jobs and Pods, which end."""
    users = {obj.type for obj, hook in view.hooks.items() if claim.name in hook.claims}
    is_renewed = any(event.endswith("-upgrade") for event in view.hooks[claim].events)
    return is_renewed and bool(users) and users <= {ids.JOB, ids.POD}


def _is_as_good_as_gone(holder: DataHolder, seen: LiveObject) -> bool:
    """A terminating claim can still be saved. A terminating namespace or CRD is already being emptied."""
    return is_gone(seen) and holder.id.type != ids.CLAIM


def _may_yet_go(dropped: DataHolder, seen: LiveObject, view: ReleaseView) -> bool:
    """Helm deletes what it drops before it calls a revision deployed. The garbage collector comes later."""
    owner = view.dropped.get(dropped.goes_with) if dropped.goes_with and seen.owned_by else None
    awaits_collection = owner is not None and not (isinstance(owner, LiveObject) and not owner.deleting)
    return is_gone(seen) or view.status != "deployed" or awaits_collection


def _holders(
    view: ReleaseView, needed: Collection[ObjectId], templates: dict[ObjectId, PodTemplate]
) -> Iterator[DataHolder]:
    users = {obj: user for user, template in templates.items() for obj in (*template.required, *template.claims)}
    roots = _owned_by_manifest(view)
    owned = (obj for obj in roots if obj.type == ids.CLAIM and not is_gone(view.lookup(obj)))
    for obj in dict.fromkeys((*needed, *owned)):
        seen, user = view.lookup(obj), users.get(obj)
        declared = obj in view.last_deployed_declared or obj in view.declared
        if not isinstance(seen, LiveObject) or not (declared or obj.type == ids.CLAIM):
            continue
        if not isinstance(seen.spec, ClaimSpec):
            if not seen.deleting:
                yield DataHolder(obj, seen.uid, declared, used=True)
            continue
        template = templates[user] if user else None
        epoch = template.claims_epoch if template and obj in template.claims else ""
        if not (seen.deleting and epoch and seen.owned_by):  # else its StatefulSet's retention policy is deleting it
            used = seen.spec.bound or bool(template and template.in_use and not seen.spec.volume)
            yield DataHolder(obj, seen.uid, declared, used, user, seen.spec.volume, epoch, goes_with=roots.get(obj))


def _owned_by_manifest(view: ReleaseView) -> dict[ObjectId, ObjectId]:
    """Returns each object that would go with an object of the manifest, and that object."""
    lookups = {**view.surroundings.objects, **view.objects}
    live = {obj: seen for obj, seen in lookups.items() if isinstance(seen, LiveObject)}
    by_uid = {seen.uid: obj for obj, seen in live.items()}
    owners = {obj: [by_uid[uid] for uid in seen.owned_by if uid in by_uid] for obj, seen in live.items()}
    return taken_along(view.declared, owners)


def _was_scaled_away(old: DataHolder, templates: dict[ObjectId, PodTemplate]) -> bool:
    """Whether the claim's StatefulSet is still the same one, and may have deleted the claim as it was scaled down."""
    epoch = templates[old.user].claims_epoch if old.user in templates else ""
    return epoch != old.claims_epoch and epoch.partition("/")[0] == old.claims_epoch.partition("/")[0]


def _follow(loss: Loss, view: ReleaseView, now: float) -> Loss | None:
    """Returns the loss as it stands now, or None if the data is back."""
    old, seen = loss.holder, view.lookup(loss.holder.id)
    if isinstance(seen, LiveObject) and isinstance(seen.spec, ClaimSpec) and seen.uid != old.uid:
        if seen.spec.prefilled or (old.volume and seen.spec.volume == old.volume):
            return None
        if loss.cause is LossCause.CLAIM_DELETED:
            return replace(loss, cause=LossCause.CLAIM_REPLACED, time=now)
    return loss


def _is_told_as_missing(loss: Loss, view: ReleaseView) -> bool:
    """Whether ObjectMissing is the finding for now, on the claim itself or on its StatefulSet."""
    subjects = loss.holder.id, loss.holder.user
    return loss.cause is LossCause.CLAIM_DELETED and any(
        obj in view.declared and view.lookup(obj) is Unseen.ABSENT for obj in subjects if obj
    )


def step(context: CheckContext) -> None:
    view = context.view
    for holder in HELD_DATA.of(context.memory).holders:
        seen = view.lookup(holder.id)
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED):
            context.carry_object(holder.id, [DEPENDENCY_MISSING])
        elif isinstance(seen, LiveObject) and seen.deleting and holder.id.type == ids.CLAIM:
            _about_to_go(context, holder, seen.deleting)
    for loss in HELD_DATA.of(context.memory).losses:
        if not _is_told_as_missing(loss, view):
            _lost(context, loss)


def _about_to_go(context: CheckContext, holder: DataHolder, since: float) -> None:
    dependency = context.view.surroundings.dependencies.get(holder.id)
    if not (holder.used or dependency):
        return
    sentences = [f"{holder.id} is being deleted, and lasts only while a pod uses it."]
    sentences += [f"Revision {holder.dropped_in} dropped {holder.goes_with or 'it'}."] if holder.dropped_in else []
    sentences += [f"It is needed by {some(dependency.users)}."] if dependency else []
    volume = ObjectId(*ids.VOLUME, "", holder.volume)
    sentences.append(
        f"To keep the data, set the reclaim policy of {volume if holder.volume else 'its volume'} to Retain"
        " before that pod stops."
    )
    context.report(
        DEPENDENCY_MISSING,
        " ".join(sentences),
        context.hints.kubectl("patch", volume, "-p", _RETAIN)
        if holder.volume
        else context.hints.kubectl("describe", holder.id),
        obj=holder.id,
        since=since,
        cause=Need.REFERENCED.value,
    )


def _lost(context: CheckContext, loss: Loss) -> None:
    obj = loss.holder.id
    deleted = f"{obj} went with it" if loss.holder.goes_with else "Helm deleted it"
    what = {
        LossCause.CLAIM_DELETED: f"{obj} was deleted.",
        LossCause.CLAIM_REPLACED: f"{obj} was deleted, and an empty claim has taken its place.",
        LossCause.DROPPED: f"Revision {loss.revision} dropped {loss.holder.listed_as} from the manifest, so {deleted}.",
    }[loss.cause]
    advice, hint = _way_back(context, loss.holder)
    context.report(
        DATA_LOST,
        f"{what} {advice}",
        hint,
        forget_if="If the loss was meant",
        obj=obj,
        since=loss.time,
        cause=loss.cause.value,
    )


def _way_back(context: CheckContext, lost: DataHolder) -> tuple[str, str]:
    """Returns what to do about a loss, and the command to begin with."""
    view, history = context.view, context.hints.guardian("history", context.memory.release)
    if name := view.surroundings.retained_volumes.get(lost.uid):
        volume = ObjectId(*ids.VOLUME, "", name)
        advice = f"{volume} is Released, and still holds the data. Bind a claim to it again."
        return advice, context.hints.kubectl("describe", volume)
    if lost.id.type == ids.CRD:
        advice = "All its instances, in every namespace, are lost."
        if not is_gone(view.lookup(lost.id)):
            return f"{advice} Restore them from a backup of your own.", history
        then = "then restore the instances from a backup of your own."
        if lost.id not in view.surroundings.dependencies:
            return f"{advice} Install the CRD again, and {then}", history
        advice += f" The chart now has the CRD in crds/, which no upgrade installs. Let a repair create it, and {then}"
        return advice, context.restoring(history, "--outside-namespace")
    if lost.id.type == ids.NAMESPACE:
        return "Everything in it is lost. Restore that from a backup of your own.", history
    if lost.id.type == ids.VOLUME:
        return "Look for its disk in your storage system, or restore the data from a backup of your own.", history
    return "Unless its volume was retained, restore the data from a backup of your own.", history


def describe_data_gone(memory: Memory, removal: Removal) -> str:
    """Returns sentences on the data that went with a removed release. Empty if none did."""
    lasting = {obj.id for obj in memory.observed.objects if obj.lasting}
    namespace = memory.release.namespace if removal.cause == "namespace-deleted" else None
    gone = [
        each.id
        for each in HELD_DATA.of(memory).holders
        if each.used and (each.id.namespace == namespace or (namespace is None and each.listed_as in lasting))
    ]
    if not gone or removal.cause == IMPORTED:
        return ""
    unless = "Unless its volume was retained, restore" if any(obj.type == ids.CLAIM for obj in gone) else "Restore"
    return (
        f"No repair brings back the data in {some(gone, 10)}, which went with the release."
        f" {unless} it from a backup of your own."
    )


def _needs(view: ReleaseView, memory: Memory) -> list[ObjectId]:
    held = HELD_DATA.of(memory)
    return [*hook_claims(view), *(each.id for each in held.holders), *(loss.holder.id for loss in held.losses)]


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    for obj, need in forbidden_objects(view, memory).items():
        if obj.type in ids.HOLD_DATA and need is not Need.CRD:
            yield Question.about(obj, [DATA_LOST])


def _ignore(held: HeldData, ignored: Collection[Key], now: float) -> HeldData:
    """An ignored loss has no finding, so no person could accept it. It is forgotten within a day."""
    kept = (loss for loss in held.losses if (DATA_LOST, loss.holder.id) not in ignored or now - loss.time < FADES_AFTER)
    return replace(held, losses=tuple(kept))


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    loss = next((loss for loss in HELD_DATA.of(memory).losses if loss.holder.id == finding.object), None)
    deleter = evidence.deleter(loss.holder.id, loss.holder.uid) if loss else None
    if deleter or memory.finding(*finding.key):
        return deleter
    # A claim can stay Terminating for days, so only the finding on an earlier stage still names the user.
    stages = (memory.finding(each, finding.object) for each in (DEPENDENCY_MISSING, OBJECT_MISSING, OBJECT_TERMINATING))
    return next((stage.actor for stage in stages if stage and stage.actor), None)


CHECK = Check(
    reports=(DATA_LOST,),
    step=step,
    remembers=Remembered(HELD_DATA, _update, lambda held, accepted: replace(held, losses=()), _ignore),
    needs=_needs,
    questions=_questions,
    timers=lambda memory, view: [loss.time + FADES_AFTER for loss in HELD_DATA.of(memory).losses],
    can_accept=lambda finding: True,
    blame=_blame,
)
