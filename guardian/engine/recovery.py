"""Plans the repairs of many releases as one, and plans each again when its turn comes."""

from guardian.engine.choose import Candidate
from guardian.engine.gate import Gate, Proposal
from guardian.model.actions import Action
from guardian.model.ids import Kind, ObjectId, ReleaseId
from guardian.model.repair import Result
from guardian.model.text import some
from guardian.repair.order import in_order, serving_others
from guardian.repair.plan import Links, Plan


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
