"""What stops Helm, and shows in no dry run of a single request."""

from collections import Counter
from collections.abc import Iterator

from guardian.commands.plan.helm import unserved
from guardian.commands.plan.model import Candidate, Result, Risk, Unknown, Verb
from guardian.commands.plan.requests import nameless
from guardian.core import ids
from guardian.core.fields import Json, mappings, number, text
from guardian.core.ids import ObjectId
from guardian.helm.codec import MAX_STORED, pack
from guardian.helm.manifest import declared_objects
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.identity import is_denied


def obstacles(candidate: Candidate, discovery: Discovery) -> Iterator[Result]:
    yield from _unserved(candidate, discovery)
    if candidate.verb in (Verb.INSTALL, Verb.UPGRADE) and not candidate.flags.take_ownership:
        yield from _not_owned(candidate)
    yield from _not_creatable(candidate)
    yield from _shared_node_ports(candidate)
    if candidate.target and (size := len(pack(candidate.target.record)) * 4 // 3) > MAX_STORED:
        message = f"Helm's record would take {size >> 10} KiB, and may take {MAX_STORED >> 10}."
        yield Risk("record-too-large", None, message, "Leave large files out of the chart with .helmignore.")


def rights_to_wait(candidate: Candidate, api: Api, discovery: Discovery) -> Iterator[Unknown]:
    """Helm follows its hooks, and with --wait the manifest. Helm 3 does that mostly by getting each object."""
    watched = [hook.object for hook in candidate.hooks if hook.object.type in (ids.JOB, ids.POD)]
    awaited = candidate.new if candidate.flags.waits else {}
    watched += awaited if candidate.helm >= 4 else ()
    rights = {(verb, obj.type, obj.namespace) for obj in watched for verb in ("list", "watch")}
    rights |= {("list", ids.REPLICA_SET, obj.namespace) for obj in awaited if obj.type == ids.DEPLOYMENT}
    for verb, kind, namespace in sorted(rights):
        if (resource := discovery.resource(kind)) and is_denied(api, verb, str(resource), namespace):
            right = f"{verb} {resource}" + (f" in {namespace}" if namespace else "")
            yield Unknown(f"This user lacks the right to {right}, which Helm uses to wait.")


def _unserved(candidate: Candidate, discovery: Discovery) -> Iterator[Result]:
    def risks(obj: ObjectId, body: Json, crds: list[Json], *, is_old: bool = False) -> Iterator[Risk]:
        version = text(body, "apiVersion")
        if not (discovery.serves(version, obj.kind) or any(_defines(crd, obj, version) for crd in crds)):
            yield unserved(obj, f"{obj} in {version}", is_old=is_old)

    current, target = candidate.current, candidate.target
    shipped = target.crds if target and candidate.verb is Verb.INSTALL and not candidate.flags.skip_crds else {}
    crds = [body for obj, body in shipped.items() if candidate.updates_crds or obj not in candidate.live]
    for obj, body in candidate.old.items():
        if target or (current and obj not in current.manifest.kept):
            yield from risks(obj, body, [], is_old=True)
    for obj, body in candidate.new.items():
        yield from risks(obj, body, crds)
    # Helm looks a hook's kind up only when it runs the hook. A pod that it has waited for may have created the CRD.
    templated, has_run_a_pod = [body for obj, body in candidate.new.items() if obj.type == ids.CRD], False
    for obj, body, event, _ in candidate.hooks:
        is_late = event.startswith("post-")
        may_come = obj.type.custom and (has_run_a_pod or (is_late and candidate.flags.waits))
        for risk in risks(obj, body, crds + templated if is_late else crds):
            yield Unknown(f"The hook {obj} fails, unless a pod creates its CRD first.") if may_come else risk
        crds += [body] if obj.type == ids.CRD else []
        has_run_a_pod |= obj.type in (ids.JOB, ids.POD)


def _defines(crd: Json, obj: ObjectId, api_version: str) -> bool:
    served = (text(each, "name") for each in mappings(crd, "spec", "versions") if each.get("served"))
    return ids.defined_kind(crd) == obj.type and api_version.rpartition("/")[2] in served


def _not_creatable(candidate: Candidate) -> Iterator[Risk]:
    """Helm does not expect to meet an object that it has just created, and can only create one that has no name."""
    if not (target := candidate.target):
        return
    absent = candidate.new.keys() - candidate.live.keys() - candidate.unread
    counts = Counter(map(target.locate, declared_objects(text(target.record, "manifest"))))
    only_creates = candidate.verb is Verb.INSTALL and absent == candidate.new.keys()
    if candidate.server_side or not only_creates:
        yield from (nameless(obj) for obj in counts if not obj.name)
    # When it updates, only Helm 3 minds, and only if the old manifest lacks the object.
    minds = not candidate.server_side if only_creates else candidate.helm < 4
    for obj in sorted(absent - candidate.old.keys()) if minds else ():
        if counts[obj] > 1:
            yield Risk("invalid", obj, f"{obj} is in the manifest twice.", "Take one out, or give it another name.")
        elif obj == ids.namespace_id(candidate.release.namespace) and candidate.flags.create_namespace:
            message = f"--create-namespace creates {obj}, and then Helm cannot create it from the manifest."
            yield Risk("invalid", obj, message, "Take the Namespace out of the chart.")


def _shared_node_ports(candidate: Candidate) -> Iterator[Risk]:
    """A dry run allocates nothing, so each Service finds the port free."""

    def ports(service: Json) -> set[int]:
        return {port for each in mappings(service, "spec", "ports") if (port := number(each, "nodePort"))}

    first: dict[int, ObjectId] = {}
    for obj in (obj for obj in candidate.new if obj.type == ids.SERVICE):
        for port in sorted(ports(candidate.new[obj]) - ports(candidate.live.get(obj, {}))):
            if (other := first.setdefault(port, obj)) != obj:
                yield Risk("invalid", obj, f"{obj} asks for the same node port as {other}.", "Give each its own.")


def _not_owned(candidate: Candidate) -> Iterator[Risk]:
    for obj in (obj for obj in candidate.new if obj in candidate.live and obj not in candidate.old):
        owner = ids.annotated_release(candidate.live[obj])
        if owner != candidate.release or text(candidate.live[obj], "metadata", "labels", ids.HELM_LABEL) != "Helm":
            whose = f"belongs to {owner}" if owner not in (None, candidate.release) else "is not marked as Helm's"
            hint = "Give it another name in the chart, or adopt it with --take-ownership."
            yield Risk("not-owned", obj, f"{obj} exists, and {whose}.", hint)
