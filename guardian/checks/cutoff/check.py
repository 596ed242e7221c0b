"""Joins the two causes into one comparison."""

from guardian.checks.comparison import Comparison
from guardian.checks.cutoff import regenerated, stranded
from guardian.checks.cutoff.finding import DATA_CUT_OFF, STRANDED
from guardian.checks.interface import CheckContext, comparing
from guardian.core import ids
from guardian.core.harm import Harm, Harms
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory, Slot
from guardian.core.view import ClaimSpec, LiveObject, ReleaseView
from guardian.helm.change import Change


def find(change: Change) -> list[Harm]:
    """Returns the claims that the release has left behind, and the Secrets that no longer fit its data."""
    return [*stranded.find(change), *regenerated.find(change)]


def _lasts(harm: Harm, change: Change) -> bool:
    return (stranded.lasts if harm.cause == STRANDED else regenerated.lasts)(harm, change)


def _reads(change: Change) -> list[ObjectId]:
    return [*stranded.reads(change), *regenerated.reads(change)]


def _is_possible(view: ReleaseView) -> bool:
    """Whether a workload has a claim that came with an upgrade, or a bound claim and a Secret of the chart."""
    if len(view.records) < 2:
        return False
    claims = (view.lookup(obj) for obj in (*view.objects, *view.surroundings.objects) if obj.kind == ids.CLAIM.kind)
    return any(
        isinstance(seen, LiveObject)
        and isinstance(seen.spec, ClaimSpec)
        and (
            seen.spec.created >= view.records[1].created
            or (seen.spec.bound and any(obj.kind == "Secret" for obj in view.declared))
        )
        for seen in claims
    )


def stranded_claims(memory: Memory) -> dict[ObjectId, ObjectId]:
    """Returns each claim that was left behind, with the workload whose data it holds."""
    harms = (harm for harm in COMPARISON.slot.of(memory).open if harm.cause == STRANDED)
    return {claim: harm.related[0] for harm in harms for claim in (harm.object, *harm.related[2:])}


def _report(context: CheckContext, harm: Harm) -> None:
    (stranded.report if harm.cause == STRANDED else regenerated.report)(context, harm)


COMPARISON = Comparison(
    slot=Slot("cutoff", Harms, Harms()), is_possible=_is_possible, reads=_reads, find=find, lasts=_lasts
)
CHECK = comparing(COMPARISON, (DATA_CUT_OFF,), _report)
