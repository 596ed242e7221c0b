"""Works out from a view what a release needs besides its manifest, and which of its Services match its pods."""

from collections.abc import Callable, Iterator, Mapping

from guardian.checks.data.state import HELD_DATA
from guardian.core import ids
from guardian.core.finding import BROKEN_REFERENCE, FindingType, Subject
from guardian.core.frozen import frozen
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory, Slot
from guardian.core.repair import Action
from guardian.core.view import (
    AccountSpec,
    Dependency,
    LiveObject,
    Lookup,
    Need,
    PodTemplate,
    ReleaseView,
    ServiceSpec,
    Unseen,
    WebhooksSpec,
)

DEPENDENCY_MISSING = FindingType(
    "DependencyMissing",
    Subject.OBJECT,
    "has lost something that it needs",
    causes=("referenced", "crd", "operator-made", BROKEN_REFERENCE),
    repairs=(Action.RESTORE,),
    deletion=True,
)


@frozen
class SeenDependency:
    """A dependency that was seen to exist. Part of the stored format."""

    id: ObjectId
    need: Need
    user: ObjectId | None = None
    # Of the custom resource that owns a workload. An operator may remove the workload because that spec has changed.
    generation: int = 0
    changed_at: float = 0


SEEN_DEPENDENCIES: Slot[tuple[SeenDependency, ...]] = Slot("dependencies", tuple[SeenDependency, ...], ())


OPERATED_KINDS = (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET)
# Controllers add these labels to pods, so a selector may name them although no template has them.
_ADDED_TO_PODS = frozenset(
    {
        *("pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash"),
        *("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"),
    }
)


def templates_of(view: ReleaseView, operated: Mapping[ObjectId, Lookup]) -> dict[ObjectId, PodTemplate]:
    """Returns the pod templates of the release's live workloads, and of those that operators made for it."""
    return {
        obj: seen.spec
        for objects in (view.objects, operated)
        for obj, seen in objects.items()
        if isinstance(seen, LiveObject) and isinstance(seen.spec, PodTemplate) and not seen.deleting
        if obj not in view.hooks
    }


def pull_account(user: ObjectId, template: PodTemplate) -> ObjectId | None:
    """Returns the ServiceAccount whose pull Secrets the workload's pods get, unless they name their own."""
    return None if template.pull_secrets else ObjectId(*ids.SERVICE_ACCOUNT, user.namespace, template.account)


def pull_secrets(user: ObjectId, template: PodTemplate, lookup: Callable[[ObjectId], Lookup]) -> tuple[ObjectId, ...]:
    seen = lookup(account) if (account := pull_account(user, template)) else None
    if isinstance(seen, LiveObject) and isinstance(seen.spec, AccountSpec):
        return tuple(ObjectId("", "Secret", user.namespace, name) for name in seen.spec.pull_secrets)
    return template.pull_secrets


def references(
    view: ReleaseView, templates: Mapping[ObjectId, PodTemplate], lookup: Callable[[ObjectId], Lookup]
) -> dict[ObjectId, Dependency]:
    """Returns what the pod templates need, and the CRDs of the chart's crds/, unless the manifest lists them."""
    found: dict[ObjectId, Dependency] = {}
    for user, template in templates.items():
        for need, objects, proven in (
            (Need.STATEFUL_CLAIM, template.claims, False),
            (Need.REFERENCED, template.required, template.in_use),
            (Need.REFERENCED, pull_secrets(user, template, lookup), False),
        ):
            for obj in objects:
                if obj not in view.declared:
                    earlier = found.get(obj) or Dependency(need)
                    users = earlier.users if user in earlier.users else (*earlier.users, user)
                    found[obj] = Dependency(earlier.need, users, earlier.proven or proven)
    for name in view.body.crds if view.body else ():
        if (crd := ObjectId(*ids.CRD, "", name)) not in view.declared:
            found[crd] = Dependency(Need.CRD)
    return found


def selectors_of(view: ReleaseView) -> Iterator[tuple[ObjectId, Mapping[str, str]]]:
    for obj, seen in view.objects.items():
        if isinstance(seen, LiveObject) and isinstance(seen.spec, ServiceSpec) and seen.spec.selector:
            yield obj, seen.spec.selector


def matches_a_template(
    service: ObjectId, selector: Mapping[str, str], templates: Mapping[ObjectId, PodTemplate]
) -> bool:
    wanted = (
        selector.items()
        if _ADDED_TO_PODS.isdisjoint(selector)
        else {key: value for key, value in selector.items() if key not in _ADDED_TO_PODS}.items()
    )
    return any(obj.namespace == service.namespace and wanted <= each.labels.items() for obj, each in templates.items())


def webhooks_of(view: ReleaseView) -> Iterator[tuple[ObjectId, WebhooksSpec]]:
    for obj, seen in view.objects.items():
        if isinstance(seen, LiveObject) and isinstance(seen.spec, WebhooksSpec) and not seen.deleting:
            yield obj, seen.spec


def custom_resources(view: ReleaseView) -> dict[str, ObjectId]:
    """Returns the release's live custom resources by UID. An Argo Rollout is a workload itself, and is left out."""
    return {
        seen.uid: obj
        for obj, seen in view.objects.items()
        if "." in obj.group and isinstance(seen, LiveObject) and obj.type.custom and obj.type != ids.ROLLOUT
    }


def hook_claims(view: ReleaseView) -> list[ObjectId]:
    """Returns the claims that are hooks. Helm deletes one each time that it runs that hook again."""
    return [obj for obj, hook in view.hooks.items() if obj.type == ids.CLAIM and hook.events != ("test",)]


def forbidden_objects(view: ReleaseView, memory: Memory) -> dict[ObjectId, Need | None]:
    """Returns the release's objects that this user may not read, each with the reason why it is a dependency."""
    if Unseen.SKIPPED not in (*view.objects.values(), *view.surroundings.objects.values()):
        return {}
    needs: dict[ObjectId, Need | None] = dict.fromkeys((*view.last_deployed_declared, *view.declared))
    needs |= {holder.id: Need.REFERENCED for holder in HELD_DATA.of(memory).holders}
    needs |= {seen.id: seen.need for seen in SEEN_DEPENDENCIES.of(memory)}
    needs |= {obj: dependency.need for obj, dependency in view.surroundings.dependencies.items()}
    # No Role can grant the read of a PriorityClass, and naming one must not make a team's every report incomplete.
    needs = {obj: need for obj, need in needs.items() if not (need and obj.type == ids.PRIORITY_CLASS)}
    return {obj: need for obj, need in needs.items() if view.lookup(obj) is Unseen.SKIPPED}


def operated_places(view: ReleaseView) -> list[ObjectId]:
    """Returns where operators may make workloads for the release, as objects without a name."""
    namespaces = {obj.namespace or view.release.namespace for obj in custom_resources(view).values()}
    return [ObjectId(*kind, namespace, "") for namespace in sorted(namespaces) for kind in OPERATED_KINDS]
