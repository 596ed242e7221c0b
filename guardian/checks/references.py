"""The check that a deploy has not broken a reference by name between the release's objects.

A reference is broken if neither the manifest nor the cluster resolves it, and an earlier revision did by itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from guardian.checks.backends.check import BACKEND_MISSING
from guardian.checks.comparison import Comparison
from guardian.checks.dependencies.needs import DEPENDENCY_MISSING, matches_a_template
from guardian.checks.interface import CheckContext, comparing
from guardian.checks.workloads.check import WORKLOAD_FAILING
from guardian.core import ids
from guardian.core.fields import Json, mapping
from guardian.core.finding import BROKEN_REFERENCE, Finding, FindingType
from guardian.core.harm import Harm, Harms
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory, Slot
from guardian.core.text import some
from guardian.core.view import AccountSpec, LiveObject, PodTemplate, Reference, ReleaseView, ServiceSpec
from guardian.health.links import AUTOSCALERS, BINDINGS, CONFIG_MAP, SECRET, container_ports, read_links
from guardian.health.specs import TEMPLATE_PATHS, read_spec
from guardian.helm.change import Change, Revision
from guardian.helm.effects import Live, is_kept

_MOST_NAMED = 10


class Objects:
    """A set of objects that may refer to each other: a manifest's, or the cluster's."""

    def __init__(self, digests: Mapping[ObjectId, LiveObject], bodies: Live) -> None:
        self.digests, self.bodies = digests, bodies
        self._selected: dict[ObjectId, list[ObjectId]] = {}

    @classmethod
    def of(cls, bodies: Live) -> "Objects":
        digests = {
            obj: LiveObject("", spec=read_spec(obj.type, body, obj.namespace), links=read_links(obj, body))
            for obj, body in bodies.items()
        }
        return cls(digests, bodies)

    @cached_property
    def templates(self) -> dict[ObjectId, PodTemplate]:
        return {obj: each.spec for obj, each in self.digests.items() if isinstance(each.spec, PodTemplate)}

    def references(self, obj: ObjectId) -> tuple[Reference, ...]:
        seen = self.digests.get(obj)
        if seen is None or (seen.spec is None and obj.type in TEMPLATE_PATHS):  # A Job that has ended needs nothing.
            return ()
        if isinstance(seen.spec, AccountSpec):
            return tuple(Reference(ObjectId(*SECRET, obj.namespace, name)) for name in seen.spec.pull_secrets)
        needed = (*seen.spec.required, *seen.spec.pull_secrets) if isinstance(seen.spec, PodTemplate) else ()
        return *seen.links.references, *map(Reference, needed)

    def selected(self, service: ObjectId) -> list[ObjectId]:
        """Returns the workloads whose pods the Service selects."""
        spec = self.digests[service].spec if service in self.digests else None
        if not (isinstance(spec, ServiceSpec) and spec.selector):
            return []
        if service not in self._selected:
            self._selected[service] = [
                obj for obj, each in self.templates.items() if matches_a_template(service, spec.selector, {obj: each})
            ]
        return self._selected[service]

    def resolves(self, obj: ObjectId, reference: Reference) -> bool:
        target, part = reference
        if target.type == ids.POD:
            return any(part in self.digests[each].links.parts for each in self.selected(obj))
        if (seen := self.digests.get(target)) is None:
            return False
        is_alias = isinstance(seen.spec, ServiceSpec) and seen.spec.external  # It need not list its ports.
        return not part or part in seen.links.parts or is_alias

    def dangling(self) -> Iterator[tuple[ObjectId, Reference]]:
        """Yields what these objects do not resolve among themselves. A Service without pods has no port to miss."""
        for obj in self.digests:
            for reference in self.references(obj):
                if not self.resolves(obj, reference) and (reference.target.type != ids.POD or self.selected(obj)):
                    yield obj, reference


class Broken(NamedTuple):
    """A reference that a deploy has broken."""

    referrer: ObjectId
    reference: Reference
    before: Revision  # the last one in which it was sound
    earlier: Objects  # of that revision


def broken_references(change: Change) -> list[Harm]:
    """Returns the references that the deploy, or one before it, has broken. `change.live` is the cluster after it."""
    now = _now(change)
    groups: dict[tuple[FindingType, ObjectId], list[tuple[ObjectId, str, Revision]]] = defaultdict(list)
    for referrer, reference, before, earlier in _lost(change):
        if _is_broken(referrer, reference, now, change) and _matters(referrer, reference, earlier, now):
            check, obj, other = _blame(referrer, reference, now)
            has_target = reference.target.type == ids.POD or reference.target in now.digests
            groups[check, obj].append((other, reference.part if has_target else "", before))
    harms = []
    for (check, obj), found in groups.items():
        last = max((before for _, _, before in found), key=lambda revision: revision.number)
        related, names = zip(*list(dict.fromkeys(each[:2] for each in found))[:_MOST_NAMED], strict=True)
        harms.append(Harm(check, obj, BROKEN_REFERENCE, change.successor(last).number, last.number, related, names))
    return harms


def foreseen(change: Change) -> list[Harm]:
    """Returns the references and selectors that a deploy will break. `change.live` is the cluster before it.

    It needs the objects of `objects_to_read`, and any other pods that a Service might select.
    """
    if change.before is None:
        return []
    old, new = change.before.manifest, change.after.manifest
    staying = {
        obj: body
        for obj, body in change.live.items()
        if obj not in old.objects or (obj not in new.objects and is_kept(body))
    }
    written = {obj: _written(obj, old.objects.get(obj, {}), body, change.live) for obj, body in new.objects.items()}
    hooks: Live = {obj: {} for obj in new.replaced_hooks}
    will_be = replace(change, history=[change.before], live={**hooks, **staying, **written})
    # What a hook's Secret will hold is not known.
    harms = [harm for harm in broken_references(will_be) if harm.object not in hooks]
    return [*harms, *_lost_selectors(change.before, will_be)]


def _written(obj: ObjectId, old: Json, new: Json, live: Live) -> Json:
    """Returns the object as Helm will leave it. A key stays if someone else, or the old `stringData`, has set it."""
    staying = mapping(live.get(obj), "data").keys() - mapping(old, "data").keys()
    return new | {"data": dict.fromkeys(staying) | mapping(new, "data")} if staying else new


def _lost_selectors(before: Revision, change: Change) -> Iterator[Harm]:
    old, new = Objects.of(before.manifest.objects), Objects.of(change.live)
    for service, body in change.after.manifest.objects.items():
        # A Job's pods are meant to end, and its Service then selects nothing.
        workloads = tuple(obj for obj in old.selected(service) if obj.type != ids.JOB)
        spec = new.digests[service].spec
        if workloads and isinstance(spec, ServiceSpec) and spec.selector and not new.selected(service):
            labels = tuple(mapping(body, "spec", "selector"))
            yield Harm(BACKEND_MISSING, service, "selector", change.after.number, before.number, workloads, labels)


def objects_to_read(change: Change) -> set[ObjectId]:
    """Returns the objects whose live state tells whether a reference that the manifests have lost is broken."""
    after, wanted = Objects.of(change.after.manifest.objects), set[ObjectId]()
    for referrer, (target, _), _, _ in _lost(change):
        wanted.update([referrer], after.selected(referrer) if target.type == ids.POD else [target])
    return wanted


def _lost(change: Change) -> Iterator[Broken]:
    """Yields, by the manifests alone, what dangles now and has dangled ever since a revision in which it did not."""
    later = Objects.of(change.after.manifest.objects)
    dangling = list(later.dangling())
    for revision in reversed(change.history):
        if not dangling:
            return
        earlier, undecided = Objects.of(revision.manifest.objects), []
        for obj, reference in dangling:
            if earlier.resolves(obj, reference) or _was_redirected(obj, reference, earlier, later):
                yield Broken(obj, reference, revision, earlier)
            elif reference in earlier.references(obj):
                undecided.append((obj, reference))
        dangling, later = undecided, earlier


def _was_redirected(obj: ObjectId, reference: Reference, earlier: Objects, later: Objects) -> bool:
    """Whether the reference took the place of one that resolved."""
    target, old = reference.target, earlier.references(obj)
    if reference in old or (target.type in (SECRET, CONFIG_MAP) and target not in later.digests):
        return False  # A controller may be about to make that Secret.
    replaced = set(old) - set(later.references(obj))
    return any(each.target.type == target.type and earlier.resolves(obj, each) for each in replaced)


def _now(change: Change) -> Objects:
    """Returns the live objects. For one that is missing or was not read, the manifest stands in."""
    return Objects.of({**change.after.manifest.objects, **change.live})


def _is_broken(obj: ObjectId, reference: Reference, now: Objects, change: Change) -> bool:
    return obj in change.live and reference in now.references(obj) and not now.resolves(obj, reference)


def _matters(obj: ObjectId, reference: Reference, before: Objects, now: Objects) -> bool:
    """Tells a break from what a chart merely leaves behind when one of its components is switched off."""
    target, part = reference
    if target.type == ids.POD and part.isdecimal():
        # A container may listen on a port that it does not declare. Only a port that has moved is evidence.
        old, new = (
            {p for w in each.selected(obj) for p in container_ports(w, each.bodies[w])} for each in (before, now)
        )
        return any(name == moved and number == part for name, number in old for moved, _ in new - old)
    if obj.type in AUTOSCALERS:
        return reference not in before.references(obj) or bool(now.templates.keys() - before.templates.keys())
    if obj.type in BINDINGS and target.type == ids.SERVICE_ACCOUNT:
        return _pods_lost_binding(obj, before, now)
    if obj.type in BINDINGS:
        accounts = _subjects(obj, now)
        return not accounts or any(each in now.digests or each not in before.digests for each in accounts)
    return True


def _subjects(binding: ObjectId, objects: Objects) -> set[ObjectId]:
    return {each.target for each in objects.references(binding) if each.target.type == ids.SERVICE_ACCOUNT}


def _pods_lost_binding(binding: ObjectId, before: Objects, now: Objects) -> bool:
    def accounts(objects: Objects) -> dict[ObjectId, ObjectId]:
        templates = objects.templates.items()
        return {obj: ObjectId(*ids.SERVICE_ACCOUNT, obj.namespace, each.account) for obj, each in templates}

    old, new, role = accounts(before), accounts(now), mapping(now.bodies[binding], "roleRef")
    alike = (obj for obj, body in now.bodies.items() if obj[:3] == binding[:3] and mapping(body, "roleRef") == role)
    bound = {account for each in alike for account in _subjects(each, now)}
    had_it = {workload for workload, account in old.items() if account in _subjects(binding, before)}
    renamed = {obj for obj in new.keys() - old.keys() if new[obj] not in old.values()} if had_it - new.keys() else ()
    return any(new[obj] not in bound for obj in (*(had_it & new.keys()), *renamed))


def _blame(referrer: ObjectId, reference: Reference, now: Objects) -> tuple[FindingType, ObjectId, ObjectId]:
    """Returns the finding's type, its object, and the object at the reference's other end."""
    target = reference.target
    if target.type == ids.POD:
        return BACKEND_MISSING, referrer, next(iter(now.selected(referrer)), referrer)
    is_for_pods = referrer.type in (*TEMPLATE_PATHS, *BINDINGS, ids.SERVICE_ACCOUNT) and target.type != ids.SERVICE
    return (DEPENDENCY_MISSING, target, referrer) if is_for_pods else (BACKEND_MISSING, referrer, target)


def _lasts(harm: Harm, change: Change) -> bool:
    now = _now(change)
    return any(
        _blame(obj, reference, now) == (harm.check, harm.object, other) and name in ("", reference.part)
        for obj, reference in Objects.of(change.after.manifest.objects).dangling()
        if _is_broken(obj, reference, now, change)
        for other, name in zip(harm.related, harm.names, strict=True)
    )


def _suspects(view: ReleaseView) -> Iterator[tuple[ObjectId, Reference]]:
    """Yields the live references that nothing which the scan has read resolves."""
    live = Objects({obj: seen for obj in view.declared if isinstance(seen := view.lookup(obj), LiveObject)}, {})
    for obj, reference in live.dangling():
        target, seen = reference.target, view.lookup(reference.target)
        if target.type == ids.POD:
            is_suspect = not reference.part.isdecimal() or any(live.digests[w].links.parts for w in live.selected(obj))
        elif isinstance(seen, LiveObject):
            is_suspect = not Objects({target: seen}, {}).resolves(obj, reference)
        else:
            is_suspect = target not in view.declared and (target.type, target.name) != (ids.SERVICE_ACCOUNT, "default")
        if is_suspect:
            yield obj, reference


def _is_possible(view: ReleaseView) -> bool:
    return len(view.records) > 1 and any(_suspects(view))


def _report(context: CheckContext, harm: Harm) -> None:
    pairs = list(zip(harm.related, harm.names, strict=True))
    other = context.found.get((harm.check, harm.object))
    if other and (harm.check is BACKEND_MISSING or harm.object.type == ids.CLAIM):
        return  # That finding is about a webhook that refuses requests, or about data that can still be saved.
    if harm.check is BACKEND_MISSING:
        message = f"{harm.object} refers to {some(_describe(*pair) for pair in pairs)}"
    else:
        wanted = some(dict.fromkeys(_describe(harm.object, name) for name in harm.names))
        message = f"{some(dict.fromkeys(harm.related))} refers to {wanted}"
    context.report(
        harm.check,
        f"Since revision {harm.revision}, {message}, which is not there. {_consequence(harm, context.view)}"
        f" Make the names agree and upgrade, or go back to revision {harm.before}.",
        context.hints.guardian("diff", context.memory.release, str(harm.before), str(harm.revision)),
        obj=harm.object,
        cause=other.cause if other else harm.cause,
        down=bool(other and other.down),
        forget_if="" if other else "If that was meant",
    )


def _describe(target: ObjectId, part: str) -> str:
    noun = "key" if target.type in (SECRET, CONFIG_MAP) else "listener" if target.kind == "Gateway" else "port"
    return f"the {noun} {part} of {target}" if part else str(target)


def _consequence(harm: Harm, view: ReleaseView) -> str:
    if harm.object.type in AUTOSCALERS:
        return "It scales nothing."
    if harm.object.type == ids.STATEFUL_SET:
        return "Its pods have no DNS names."
    if harm.check is BACKEND_MISSING:
        has_only_secrets = all(obj.type == SECRET for obj in harm.related)
        return "It lacks that certificate." if has_only_secrets else "That traffic does not arrive."
    specs = (seen.spec for seen in map(view.lookup, harm.related) if isinstance(seen, LiveObject))
    if any(isinstance(spec, PodTemplate) and harm.object in spec.required for spec in specs):
        return "The next pod cannot start."
    if harm.object.type == SECRET:
        return "The next pod fails if it must pull an image that needs this login."
    return "The pods lack the rights that it gave them."


def _without_explained(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops a missing key once pods fail for it, since their finding names it."""
    failing = {
        f.object
        for f in findings
        if f.check is WORKLOAD_FAILING and f.cause == "missing-config" and f.state != "waiting"
    }
    explained = {
        (harm.check, harm.object)
        for harm in REFERENCES.slot.of(memory).open
        if harm.check is DEPENDENCY_MISSING and failing.issuperset(harm.related)
    }
    return [finding for finding in findings if finding.key not in explained]


REFERENCES = Comparison(
    slot=Slot("references", Harms, Harms()),
    is_possible=_is_possible,
    reads=objects_to_read,
    find=broken_references,
    lasts=_lasts,
)
# The two types of finding belong to other checks, which also say that this cause can be accepted.
CHECK = replace(
    comparing(REFERENCES, (BACKEND_MISSING, DEPENDENCY_MISSING), _report),
    reports=(),
    without_explained=_without_explained,
)
