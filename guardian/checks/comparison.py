"""The part of a check that compares a release's revisions with each other and with the cluster."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from guardian.core.finding import Finding, FindingType
from guardian.core.harm import NO_HARMS, Harm, Harms
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory, Slot
from guardian.core.view import ReleaseView, Unseen
from guardian.helm.change import Change, Revision


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Pure functions that find what a deploy has broken. They are called in this order, and only for what changed."""

    slot: Slot[Harms]
    # It runs for every release, and no record is opened unless it is true or a harm is open. So it must be cheap.
    is_possible: Callable[[ReleaseView], bool]
    looks_back: Callable[[Revision], bool] = lambda after: True  # whether it needs `Change.history`
    reads: Callable[[Change], Iterable[ObjectId]] = lambda change: ()  # for `Change.live`, besides open harms' objects
    find: Callable[[Change], Iterable[Harm]]  # what is broken now; of several harms to one object, the first counts
    # Whether an open harm still holds, once the history no longer has the revision that was sound.
    lasts: Callable[[Harm, Change], bool] = lambda harm, change: False
    reports: tuple[FindingType, ...] = ()  # set by `comparing`

    def remembered(self, memory: Memory | None, view: ReleaseView) -> Harms:
        return self.slot.of(memory).of_installation(view.body.first_deployed) if memory and view.body else NO_HARMS

    def harms(self, change: Change, known: Harms) -> tuple[Harm, ...]:
        """Returns the harms that are neither undone nor accepted."""
        recorded = {None, *(revision.number for revision in change.history)}
        unrecorded = (harm for harm in known.open if harm.before not in recorded)
        found = {(harm.check, harm.object): harm for harm in unrecorded if self.lasts(harm, change)}
        for harm in self.find(change):
            if harm.revision > known.accepted_through:
                found.setdefault((harm.check, harm.object), harm)
        return tuple(found.values())

    def is_undecided(self, view: ReleaseView) -> bool:
        """Whether a read failed or Helm is at work, so that the check must carry its findings."""
        return isinstance(view.harms.get(self.slot.key), Unseen)

    def update(self, before: Memory, memory: Memory, view: ReleaseView, now: float) -> Harms:
        known, found = self.remembered(memory, view), view.harms.get(self.slot.key, ())
        if isinstance(found, Unseen):
            return known
        if not (found or known.accepted_through):
            return NO_HARMS
        return Harms(found, known.accepted_through, view.body.first_deployed if view.body else None)

    @staticmethod
    def accept(known: Harms, findings: Collection[Finding]) -> Harms:
        keys = {(harm.check, harm.object) for harm in known.open}
        revisions = [finding.revision or 0 for finding in findings if finding.key in keys]
        return replace(known, open=(), accepted_through=max(revisions)) if revisions else known

    def needs(self, view: ReleaseView, memory: Memory) -> list[ObjectId]:
        """Returns the objects of the open harms. A change to one of them may be what undoes its harm."""
        return [obj for harm in self.slot.of(memory).open for obj in (harm.object, *harm.related)]
