"""Checks on a release's data: claims that are about to go, and claims, volumes, CRDs and namespaces that have gone."""

import json
from collections.abc import Iterator
from dataclasses import replace

from guardian.detect.context import CheckContext
from guardian.detect.needs import templates_of
from guardian.model import ids
from guardian.model.checks import Check
from guardian.model.dependencies import DataHolder, Loss, LossCause, Need
from guardian.model.ids import ObjectId
from guardian.model.memory import Memory
from guardian.model.snapshot import LiveObject, ReleaseView, Unseen, is_gone
from guardian.model.specs import ClaimSpec, PodTemplate
from guardian.model.text import some

_RETAIN = json.dumps({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}, separators=(",", ":"))


def track_data(memory: Memory, view: ReleaseView, now: float) -> tuple[tuple[DataHolder, ...], tuple[Loss, ...]]:
    """Returns what holds the release's data now, and the losses that nobody has accepted."""
    before = memory.dependencies
    needed = [
        obj for obj in (*view.last_deployed_declared, *view.surroundings.dependencies) if obj.type in ids.HOLD_DATA
    ]
    if not (needed or before.data or before.losses):
        return (), ()
    templates = templates_of(view, view.operated)
    holders = {holder.id: holder for holder in _holders(view, needed, templates)}
    losses = {loss.holder.id: kept for loss in before.losses if (kept := _follow(loss, view, now))}
    for old in before.data:
        seen, new = view.lookup(old.id), holders.get(old.id)
        still_needed = old.id in needed or (old.user is not None and not view.is_settled(old.user))
        dropped = old.declared and old.id not in view.declared and not memory.observed.stale
        is_same = isinstance(seen, LiveObject) and seen.uid == old.uid
        user_unread = old.user in view.objects and view.lookup(old.user) is Unseen.UNKNOWN if old.user else False
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED) or user_unread:
            holders.update({old.id: old} if still_needed or dropped else {})
        elif is_same and not (dropped and is_gone(seen) and old.id.type != ids.CLAIM):
            # Helm deletes what an upgrade drops before it calls the upgrade deployed.
            if dropped and (is_gone(seen) or view.status != "deployed"):
                holders[old.id] = replace(old, dropped_in=old.dropped_in or view.revision)
            elif new or (still_needed and not (is_gone(seen) and _retention_took_it(old, templates))):
                holders[old.id] = replace(new, used=new.used or old.used) if new else old
        elif dropped and old.used:
            losses[old.id] = Loss(old, LossCause.DROPPED, now, old.dropped_in or view.revision)
        elif (
            still_needed
            and old.id.type == ids.CLAIM
            and old.used
            and not _retention_took_it(old, templates)
            and (loss := _follow(Loss(old, LossCause.CLAIM_DELETED, now), view, now))
        ):
            losses[old.id] = loss
    # With `--volumes`, a person has accepted empty claims, or a rollback that deletes them.
    intent = memory.repairs.intent
    if intent and intent.request.volumes:
        return tuple(holders.values()), ()
    if memory.removal_allowed(now):
        losses = {obj: loss for obj, loss in losses.items() if loss.time < now}
    return tuple(holders.values()), tuple(losses.values())


def _holders(view: ReleaseView, needed: list[ObjectId], templates: dict[ObjectId, PodTemplate]) -> Iterator[DataHolder]:
    users = {obj: user for user, template in templates.items() for obj in (*template.required, *template.claims)}
    for obj in needed:
        seen, declared, user = view.lookup(obj), obj in view.last_deployed_declared, users.get(obj)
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
            yield DataHolder(obj, seen.uid, declared, used, user, seen.spec.volume, epoch)


def _retention_took_it(old: DataHolder, templates: dict[ObjectId, PodTemplate]) -> bool:
    template = templates.get(old.user) if old.user else None
    return bool(old.claims_epoch) and (template is None or template.claims_epoch != old.claims_epoch)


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


def check(context: CheckContext) -> None:
    view = context.view
    for holder in context.memory.dependencies.data:
        seen = view.lookup(holder.id)
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED):
            context.carry_object(holder.id)
        elif isinstance(seen, LiveObject) and seen.deleting and holder.id not in view.declared:
            _about_to_go(context, holder, seen.deleting)
    for loss in context.memory.dependencies.losses:
        if not _is_told_as_missing(loss, view):
            _lost(context, loss)


def _about_to_go(context: CheckContext, holder: DataHolder, since: float) -> None:
    dependency = context.view.surroundings.dependencies.get(holder.id)
    if not (holder.used or dependency):
        return
    sentences = [f"{holder.id} is being deleted, and lasts only while a pod uses it."]
    sentences += [f"Revision {holder.dropped_in} dropped it from the manifest."] if holder.dropped_in else []
    sentences += [f"It is needed by {some(dependency.users)}."] if dependency else []
    volume = ObjectId(*ids.VOLUME, "", holder.volume)
    sentences.append(
        f"To keep the data, set the reclaim policy of {volume if holder.volume else 'its volume'} to Retain"
        " before that pod stops."
    )
    context.report(
        Check.DEPENDENCY_MISSING,
        " ".join(sentences),
        context.hints.kubectl("patch", volume, "-p", _RETAIN)
        if holder.volume
        else context.hints.kubectl("describe", holder.id),
        obj=holder.id,
        since=since,
        cause=Need.REFERENCED.value,
    )


def _lost(context: CheckContext, loss: Loss) -> None:
    obj, memory = loss.holder.id, context.memory
    what = {
        LossCause.CLAIM_DELETED: f"{obj} was deleted.",
        LossCause.CLAIM_REPLACED: f"{obj} was deleted, and an empty claim has taken its place.",
        LossCause.DROPPED: f"Revision {loss.revision} dropped {obj} from the manifest, so Helm deleted it.",
    }[loss.cause]
    if name := context.view.surroundings.retained_volumes.get(loss.holder.uid):
        volume = ObjectId(*ids.VOLUME, "", name)
        advice = f"{volume} is Released, and still holds the data. Bind a claim to it again."
        hint = context.hints.kubectl("describe", volume)
    else:
        advice, hint = (
            "Unless its volume was retained, restore the data from a backup of your own.",
            context.hints.guardian("history", memory.release),
        )
    context.report(
        Check.DATA_LOST,
        f"{what} {advice} If the loss was meant, run: {context.hints.guardian('forget', memory.release)}",
        hint,
        obj=obj,
        since=loss.time,
        cause=loss.cause.value,
    )
