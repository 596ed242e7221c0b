"""What stops Helm before the API server has a say."""

from collections.abc import Iterator

from guardian.commands.plan.helm import unserved
from guardian.commands.plan.model import Candidate, Risk, Verb
from guardian.core import ids
from guardian.core.fields import Json, mappings, text
from guardian.core.ids import ObjectId
from guardian.helm.codec import MAX_STORED, pack
from guardian.kube.discovery import Discovery


def obstacles(candidate: Candidate, discovery: Discovery) -> Iterator[Risk]:
    yield from _unserved(candidate, discovery)
    if candidate.verb in (Verb.INSTALL, Verb.UPGRADE) and not candidate.flags.take_ownership:
        yield from _not_owned(candidate)
    if candidate.target and (size := len(pack(candidate.target.record)) * 4 // 3) > MAX_STORED:
        message = f"Helm's record would take {size >> 10} KiB, and may take {MAX_STORED >> 10}."
        yield Risk("record-too-large", None, message, "Leave large files out of the chart with .helmignore.")


def _unserved(candidate: Candidate, discovery: Discovery) -> Iterator[Risk]:
    def risks(obj: ObjectId, body: Json, crds: list[Json], *, is_old: bool = False) -> Iterator[Risk]:
        version = text(body, "apiVersion")
        if not (discovery.serves(version, obj.kind) or any(_defines(crd, obj, version) for crd in crds)):
            yield unserved(obj, f"{obj} in {version}", is_old=is_old)

    current, target = candidate.current, candidate.target
    installs_crds = target and candidate.verb is Verb.INSTALL and not candidate.flags.skip_crds
    crds = [body for obj, body in target.crds.items() if obj not in candidate.live] if target and installs_crds else []
    for obj, body in candidate.old.items():
        if target or (current and obj not in current.manifest.kept):
            yield from risks(obj, body, [], is_old=True)
    for obj, body in candidate.new.items():
        yield from risks(obj, body, crds)
    # Helm looks a hook's kind up only when it runs the hook.
    templated = [body for obj, body in candidate.new.items() if obj.type == ids.CRD]
    for hook in candidate.hooks:
        yield from risks(hook.object, hook.body, crds + templated if hook.event.startswith("post-") else crds)
        crds += [hook.body] if hook.object.type == ids.CRD else []


def _defines(crd: Json, obj: ObjectId, api_version: str) -> bool:
    served = (text(each, "name") for each in mappings(crd, "spec", "versions") if each.get("served"))
    return ids.defined_kind(crd) == obj.type and api_version.rpartition("/")[2] in served


def _not_owned(candidate: Candidate) -> Iterator[Risk]:
    for obj in (obj for obj in candidate.new if obj in candidate.live and obj not in candidate.old):
        owner = ids.annotated_release(candidate.live[obj])
        if owner != candidate.release or text(candidate.live[obj], "metadata", "labels", ids.HELM_LABEL) != "Helm":
            whose = f"belongs to {owner}" if owner not in (None, candidate.release) else "is not marked as Helm's"
            hint = "Give it another name in the chart, or adopt it with --take-ownership."
            yield Risk("not-owned", obj, f"{obj} exists, and {whose}.", hint)
