"""Puts the restores of several releases in the order in which they need each other. Pure."""

from collections import defaultdict
from collections.abc import Mapping

from guardian.model.ids import Kind, ObjectId, ReleaseId, namespace_id
from guardian.repair.plan import Plan


def in_order(plans: Mapping[ReleaseId, Plan]) -> list[ReleaseId]:
    """Returns the releases with CRDs first, then operators and webhooks, then the rest.

    Whatever its rank, a release comes after one that creates its kinds, its namespace or an object that it lacks. If
    two releases need each other, their ranks decide.
    """
    operators = serving_others(plans)
    ranked = sorted(plans, key=lambda release: (not plans[release].links.defines, release not in operators, release))
    makers: dict[Kind | ObjectId, list[ReleaseId]] = defaultdict(list)
    for release in ranked:
        for made in plans[release].links.defines | plans[release].links.owns:
            makers[made].append(release)

    def needed_by(release: ReleaseId) -> set[ReleaseId]:
        links = plans[release].links
        namespaces = {namespace_id(obj.namespace) for obj in plans[release].touches} | {namespace_id(release.namespace)}
        copied = set(plans[release].touches) - links.owns  # The owner of such an object should be the one to create it.
        needs = (links.custom_kinds - links.defines) | namespaces | links.left_out | copied
        return {makers[need][0] for need in needs if need in makers} - {release}

    waiting = {release: needed_by(release) for release in ranked}
    ordered = []
    while waiting:
        ready = (release for release, needs in waiting.items() if not any(need in waiting for need in needs))
        ordered.append(release := next(ready, next(iter(waiting))))
        del waiting[release]
    return ordered


def serving_others(plans: Mapping[ReleaseId, Plan]) -> set[ReleaseId]:
    """Returns the releases whose pods should run before the next restore begins: operators, and webhooks."""
    users: dict[str, set[ReleaseId]] = defaultdict(set)
    for release, plan in plans.items():
        for kind in plan.links.custom_kinds:
            users[kind.group].add(release)
    return {
        release
        for release, plan in plans.items()
        if plan.links.is_called or any(users[group] - {release} for group in plan.links.operates)
    }
