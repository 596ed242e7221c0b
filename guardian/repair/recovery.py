"""Plans the repairs of many releases as one, in the order in which they need each other."""

from collections import defaultdict
from collections.abc import Mapping

from guardian.core.ids import Kind, ObjectId, ReleaseId, namespace_id
from guardian.core.repair import Action, Result
from guardian.core.text import some
from guardian.repair.choose import Candidate
from guardian.repair.gate import Gate, Proposal
from guardian.repair.plan import Links, Plan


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


class Recovery:
    """Repairs in the order in which their releases need each other."""

    def __init__(self, gate: Gate, proposals: list[Proposal]) -> None:
        self._gate = gate
        by_release = {proposal.view.release: proposal for proposal in proposals}
        plans = {release: each.plan or Plan((), "") for release, each in by_release.items()}
        self.serving = serving_others(plans)
        self.proposals: list[Proposal] = []
        self.partial: list[ReleaseId] = []  # restored without some of their objects
        self._makers: dict[Kind, ReleaseId] = {}  # of the CRDs that the plans create
        self._restored: frozenset[Kind] = frozenset()
        coming: frozenset[Kind] = frozenset()
        for release in in_order(plans):
            proposal = by_release[release]
            if _links(proposal).custom_kinds & coming:
                proposal = self._propose(proposal, coming)
            proposal = self._held_for_crds(proposal)
            self._makers = dict.fromkeys(_links(proposal).defines, release) | self._makers
            coming |= frozenset() if proposal.holds else _links(proposal).defines
            self.proposals.append(proposal)

    def next_proposal(self, shown: Proposal) -> Proposal:
        """Plans a repair again, since the earlier ones have changed the cluster. It may do no more than was shown."""
        if shown.holds:
            return shown
        fresh = self._held_for_crds(self._propose(shown, self._restored))
        if fresh.holds or not (fresh.plan and shown.plan):
            return fresh
        if shown.request.action is Action.RESTORE:
            is_covered = _names(*fresh.plan.touches) <= _names(*shown.plan.touches, *shown.plan.links.left_out)
        else:
            is_covered = fresh.plan == shown.plan
        return fresh if is_covered else fresh.held("the release changed after the plan was shown")

    def note_done(self, proposal: Proposal, result: Result) -> None:
        self._restored |= _links(proposal).defines
        if result is Result.PARTIAL:
            self.partial.append(proposal.view.release)

    def _propose(self, proposal: Proposal, coming: frozenset[Kind]) -> Proposal:
        return self._gate.propose(proposal.view, Candidate(proposal.request, proposal.finding), coming)

    def _held_for_crds(self, proposal: Proposal) -> Proposal:
        """A release is not restored in part only because another release's CRDs did not come back."""
        kinds = {obj.type for obj in _links(proposal).left_out}
        makers = {self._makers[kind] for kind in kinds & self._makers.keys()} - {proposal.view.release}
        return (
            proposal.held(f"it needs the CRDs of {some(sorted(makers))}, which is not restored") if makers else proposal
        )


def _links(proposal: Proposal) -> Links:
    return proposal.plan.links if proposal.plan else Links()


def _names(*objects: ObjectId) -> set[tuple[Kind, str]]:
    """Until its CRD is back, a custom resource is taken to be namespaced. So namespaces are not compared."""
    return {(obj.type, obj.name) for obj in objects}
