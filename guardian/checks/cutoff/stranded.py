"""The cause claim-stranded: a program now runs on a new claim, and its data is still in the old one."""

from collections.abc import Iterable, Iterator

from guardian.checks.cutoff.finding import DATA_CUT_OFF, STRANDED
from guardian.checks.cutoff.mounts import Mount, created_at, holds_data, mounts_of
from guardian.checks.interface import CheckContext
from guardian.core import ids
from guardian.core.fields import mapping, text
from guardian.core.harm import Harm
from guardian.core.ids import ObjectId
from guardian.core.text import some
from guardian.helm.change import Change, Revision
from guardian.helm.effects import Live


def _idle(claims: Iterable[ObjectId], live: Live, users: Live) -> list[ObjectId]:
    """Returns the claims that hold data which none of these workloads can reach."""
    mounts = list(mounts_of(users))
    return [claim for claim in claims if holds_data(claim, live) and not any(each.covers(claim) for each in mounts)]


def _left_behind(change: Change) -> Iterator[tuple[Revision, Mount, Mount, Mount]]:
    """Yields a revision, a volume of it that moved to other claims, and that volume in the next revision and today."""
    revisions = [*change.history, change.after]
    mounts = [list(mounts_of(revision.manifest.objects)) for revision in revisions]
    for index in reversed(range(len(change.history))):
        earlier = [mount for each in mounts[: index + 1] for mount in each]
        for old in mounts[index]:
            if any(mount.covers(old.claims[0]) for mount in (*mounts[index + 1], *mounts[-1])):
                continue
            # Going back to a claim of an earlier revision is how the harm is undone.
            following, today = (
                [new for new in each if new.takes_over_from(old) and not any(m.covers(new.claims[0]) for m in earlier)]
                for each in (mounts[index + 1], mounts[-1])
            )
            if following and today:
                yield revisions[index], old, following[0], today[0]


def _began_empty(claim: ObjectId, culprit: Revision, change: Change) -> bool:
    """Whether a deploy made the claim. Whoever made it beforehand, or had it filled, has moved the data on purpose."""
    if claim not in change.live:
        return True
    spec, created = mapping(change.live[claim], "spec"), created_at(claim, change.live)
    is_new = created >= culprit.created or any(start <= created < end for start, end in change.failures)
    return is_new and not (spec.get("dataSource") or spec.get("dataSourceRef"))


def find(change: Change) -> Iterator[Harm]:
    live = change.live
    for before, old, following, new in _left_behind(change):
        culprit = change.successor(before)
        if not all(_began_empty(each.claims[0], culprit, change) for each in (following, new)):
            continue
        # The old workload's own pods are on their way out, unless it still exists and uses the claim.
        labels = mapping(before.manifest.objects[old.workload], "spec", "selector", "matchLabels").items()
        users = {
            obj: body
            for obj, body in live.items()
            if not text(body, "metadata", "deletionTimestamp")
            and not (obj.type == ids.POD and labels and labels <= mapping(body, "metadata", "labels").items())
        }
        if idle := _idle(old.claims, live, users):
            related = new.workload, new.claims[0], *idle[1:]
            yield Harm(DATA_CUT_OFF, idle[0], STRANDED, culprit.number, before.number, related)


def lasts(harm: Harm, change: Change) -> bool:
    return bool(_idle([harm.object], change.live, change.after.manifest.objects))


def reads(change: Change) -> Iterator[ObjectId]:
    for _, old, following, new in _left_behind(change):
        yield from (*old.claims, following.claims[0], new.claims[0])
        yield from (old.workload, ObjectId(*ids.POD, old.workload.namespace, ""))


def report(context: CheckContext, harm: Harm) -> None:
    workload, claim, *others = harm.related
    message = (
        f"Since revision {harm.revision}, {workload} runs on the new {claim}. Its data is still in"
        f" {some([harm.object, *others])}, which no pod uses. Go back to the names of revision {harm.before},"
        " or copy the data over."
    )
    hint, meant = context.hints.kubectl("describe", harm.object), "If the data is not needed"
    context.report(DATA_CUT_OFF, message, hint, obj=harm.object, cause=STRANDED, forget_if=meant)
