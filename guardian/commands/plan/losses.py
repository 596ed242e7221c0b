"""What the operation would delete: data, and what other releases need."""

from collections.abc import Iterator

from guardian.checks.references import Objects
from guardian.commands.plan.live import LiveReader, every
from guardian.commands.plan.model import Candidate, Result, Risk, Unknown, Verb
from guardian.core import ids
from guardian.core.fields import Json, text
from guardian.core.ids import Kind, ObjectId
from guardian.core.text import counted, some
from guardian.health.links import CONFIG_MAP, SECRET
from guardian.helm.effects import Cause, Deletion, Effects, Live, Manifest
from guardian.read.forecast import forecast

POD_MAKERS = (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET, ids.CRON_JOB)
_CAUSES = {ids.CLAIM: "claim", ids.VOLUME: "volume", ids.NAMESPACE: "namespace", ids.CRD: "crd"}
# The kinds that can refer to an object of each kind.
_USERS = {
    **dict.fromkeys((SECRET, CONFIG_MAP, ids.SERVICE_ACCOUNT, ids.CLAIM, ids.PRIORITY_CLASS), POD_MAKERS),
    ids.SERVICE: (Kind("networking.k8s.io", "Ingress"),),
}
_KEEP = f"annotate it with {ids.RESOURCE_POLICY}=keep"
# For each way of being deleted: what happens, and the way out.
_WORDS = {
    Cause.DROPPED: ("leaves the manifest, so Helm deletes it", f"Keep it in the chart, or first {_KEEP}."),
    Cause.HOOK: ("is a hook, which Helm deletes to run it", "Make it an ordinary object, or pass --no-hooks."),
    Cause.TAKEN_ALONG: ("is deleted along with {through}", "Keep {through}, or move the data first."),
    Cause.SCALED_DOWN: ("is deleted when {through} is scaled down", "Set its whenScaled policy to Retain."),
    Cause.RECLAIMED: ("is released, and its new reclaim policy deletes it", "Keep its reclaim policy at Retain."),
}
_UNINSTALLED = "is deleted with the release", f"In the chart, {_KEEP}, and upgrade first."


def read_effects(candidate: Candidate, reader: LiveReader, *, orphans: bool) -> Effects:
    manifests = [each.manifest if each else Manifest() for each in (candidate.current, candidate.target)]
    if candidate.flags.no_hooks:
        manifests = [each._replace(replaced_hooks={}) for each in manifests]
    effects = forecast(reader.api, reader.discovery, candidate.verb.operation, *manifests)
    for resource in effects.unread:
        reader.lacks(f"list {resource}")
    if orphans:  # With --cascade=orphan, only a namespace or a CRD takes anything along.
        deleted = (each for each in effects.deleted if not each.through or each.through.type in ids.HOLD_DATA)
        return effects._replace(deleted=tuple(deleted))
    return effects


def losses(candidate: Candidate, effects: Effects, reader: LiveReader) -> Iterator[Result]:
    lost = [each for each in effects.data_deleted if not each.unbound]
    live = reader.read((each.object for each in lost), optional=True)
    volumes = (_volume_of(body) for obj, body in live.items() if obj.type == ids.CLAIM)
    live |= reader.read(volumes, optional=True)
    for each in lost:
        is_uninstalled = candidate.verb is Verb.UNINSTALL and each.cause is Cause.DROPPED
        words = _UNINSTALLED if is_uninstalled else _WORDS[each.cause]
        what, hint = (part.format(through=each.through) for part in words)
        message = f"{each.object}{_details(each.object, live, effects)} {what}."
        yield Risk(_CAUSES[each.object.type], each.object, message, hint)
    yield from _needed_by_others(candidate, effects, reader)
    for obj in effects.spared:
        yield Risk("left-behind", obj, f"{obj} is kept by its resource policy, and stays in the cluster.")
    for obj in effects.up_to_operator:
        yield Unknown(f"The operator of {obj} decides whether data is deleted.")


def _volume_of(claim: Json) -> ObjectId:
    return ObjectId(*ids.VOLUME, "", text(claim, "spec", "volumeName"))


def _details(obj: ObjectId, live: Live, effects: Effects) -> str:
    body = live.get(obj, {})
    if obj.type == ids.CRD and body:
        instances = sum(each.object.type == ids.defined_kind(body) for each in effects.deleted)
        return "" if effects.unread else f" ({counted(instances, 'instance')})"
    if obj.type == ids.CLAIM:
        policy = text(live.get(_volume_of(body)), "spec", "persistentVolumeReclaimPolicy")
        facts = "bound", text(body, "status", "capacity", "storage"), policy and f"reclaim policy {policy}"
        return f" ({', '.join(filter(None, facts))})"
    return ""


def _needed_by_others(candidate: Candidate, effects: Effects, reader: LiveReader) -> Iterator[Risk]:
    gone = [each.object for each in effects.deleted if each.cause is Cause.DROPPED]
    places = {every(kind, obj.namespace) for obj in gone for kind in _USERS.get(obj.type, ())}
    places |= {every(kind, obj.name) for obj in gone if obj.type == ids.NAMESPACE for kind in POD_MAKERS}
    places |= {every(each.object.type, "") for each in effects.deleted if _is_instance(each)}
    owners = {obj: (ids.annotated_release(body), body) for obj, body in reader.read(places).items()}
    others = Objects.of({obj: body for obj, (owner, body) in owners.items() if owner not in (None, candidate.release)})
    containers = {each.object: each.through for each in effects.deleted if _is_instance(each)}
    users: dict[ObjectId | None, list[str]] = {}
    for user in others.bodies:
        targets = {each.target for each in others.references(user)}
        for needed in (*targets, containers.get(user), ids.namespace_id(user.namespace)):
            users.setdefault(needed, []).append(f"{user} of {owners[user][0]}")
    for obj in (obj for obj in gone if obj in users):
        message = f"{obj} is deleted, and {some(users[obj])} needs it."
        yield Risk("needed-by-other", obj, message, "Keep it, or first change the release that needs it.")


def _is_instance(deletion: Deletion) -> bool:
    return bool(deletion.through and deletion.through.type == ids.CRD and deletion.object.type.custom)
