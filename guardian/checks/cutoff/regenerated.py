"""The cause secret-regenerated: the chart has drawn a new password, and the data knows only the old one."""

import base64
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from guardian.checks.cutoff.finding import DATA_CUT_OFF, REGENERATED
from guardian.checks.cutoff.mounts import created_at, holds_data, mounts_of
from guardian.checks.cutoff.passwords import Password, passwords_of
from guardian.checks.cutoff.secrets import is_helms, recorded, secret_values
from guardian.checks.interface import CheckContext
from guardian.core.fields import Json, text
from guardian.core.harm import Harm
from guardian.core.ids import ObjectId
from guardian.core.text import some
from guardian.helm.change import Change, Revision


class _Version(NamedTuple):
    """One password as one revision has it."""

    revision: Revision
    password: Password


def _leaves(values: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(values, dict | list):
        for key, each in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _leaves(each, f"{path}.{key}")
    elif values not in (None, "") and not isinstance(values, bool):
        yield path, str(values)


def _is_supplied(value: str, values: Json) -> bool:
    forms = value.strip(), base64.b64encode(value.encode(errors="replace")).decode()
    return any(form in leaf for _, leaf in _leaves(values) for form in forms)


def _may_be_derived(value: str, before: Revision, after: Revision) -> bool:
    """Whether the user gave a new password that is a part of this one, or that the chart uses only as a seed."""
    new = set(_leaves(after.values)) - set(_leaves(before.values))
    if not (seeds := [leaf for path, leaf in new if re.search(r"(pass\w*|key|seed|salt|secret)$", path, re.I)]):
        return False
    rendered = [text(after.record, "manifest"), *_values_in(after)]
    return any(seed in value or not any(seed in each for each in rendered) for seed in seeds)


def _values_in(revision: Revision) -> list[str]:
    return [value for secret in recorded(revision).values() for value in secret_values(secret).values()]


def _is_chosen(old: _Version, new: _Version, versions: list[_Version], change: Change) -> bool:
    """Whether something other than chance explains the step from one version of a password to the next."""
    value, after = new.password.value, new.revision
    if after.rollback_to not in (None, *(each.revision.number for each in versions)):
        return True
    if value == old.password.value:
        return False
    # The pods may have been pointed at a password that was there before, under another name.
    same = {each.revision.number for each in versions if each.password.value == value}
    others = (each for each in change.history if each.number <= old.revision.number and each.number not in same)
    # With `lookup`, a chart keeps what the user supplied in an upgrade that failed.
    tried = (values for number, values in change.failed_values.items() if old.revision.number < number < after.number)
    return (
        not new.password.replaces(old.password.value)
        or any(_is_supplied(value, values) for values in (after.values, *tried))
        or _may_be_derived(value, old.revision, after)
        or any(value in each for revision in others for each in _values_in(revision))
    )


def _cut(versions: list[_Version], change: Change) -> tuple[int, int] | None:
    """Returns the last revision with a password that the data knows, and the one that changed it. None if all is well.

    The data knows its first password, and each that the user has chosen since.
    """
    cut, known = None, {versions[0].password.value}
    for old, new in pairwise(versions):
        if new.password.value in known or _is_chosen(old, new, versions, change):
            cut = None
            known.add(new.password.value)
        elif cut is None:
            cut = old.revision.number, new.revision.number
    return cut


def find(change: Change) -> Iterator[Harm]:
    live = change.live
    for mount in mounts_of(change.after.manifest.objects):
        claim = next((each for each in mount.claims if holds_data(each, live)), None)
        if claim is None or not (today := passwords_of(change.after, claim)):
            continue
        served = [each for each in change.history if change.successor(each).created >= created_at(claim, live)]
        by_revision = [*((each, passwords_of(each, claim)) for each in served), (change.after, today)]
        lost: dict[ObjectId, list[tuple[tuple[int, int], str]]] = {}
        for label, (secret, key, _, _) in today.items():
            versions = [_Version(revision, found[label]) for revision, found in by_revision if label in found]
            if (cut := _cut(versions, replace(change, history=served))) and is_helms(secret, key, change):
                lost.setdefault(secret, []).append((cut, key))
        for secret, keys in lost.items():
            before, culprit = min(cut for cut, _ in keys)
            names = tuple(sorted({key for _, key in keys}))
            yield Harm(DATA_CUT_OFF, secret, REGENERATED, culprit, before, (mount.workload, claim), names)


def lasts(harm: Harm, change: Change) -> bool:
    after, live = change.after, change.live
    claim, oldest = harm.related[1], (*change.history, after)[0]
    # The claim was made before the harm, so one that is younger than every record has taken its place.
    if not holds_data(claim, live) or created_at(claim, live) > oldest.created:
        return False
    if after.rollback_to and after.rollback_to < harm.revision:
        return False
    return any(
        is_helms(secret, key, change) and not _is_supplied(value, after.values)
        for secret, key, value, _ in passwords_of(after, claim).values()
        if secret == harm.object and key in harm.names
    )


def reads(change: Change) -> Iterator[ObjectId]:
    for mount in mounts_of(change.after.manifest.objects):
        today = passwords_of(change.after, mount.claims[0])
        earlier = [passwords_of(each, mount.claims[0]) for each in change.history] if today else []
        for label, password in today.items():
            if any(password.replaces(each[label].value) for each in earlier if label in each):
                yield from (password.secret, *mount.claims)


def report(context: CheckContext, harm: Harm) -> None:
    workload, claim = harm.related
    is_recorded = any(record.revision == harm.before for record in context.view.records)
    message = (
        f"Revision {harm.revision} changed {some(harm.names)} in {harm.object}, though no new value was supplied."
        f" {workload} reads it, and its data in {claim} may accept only the old value. "
    )
    if is_recorded:
        message += (
            f"A Secret of revision {harm.before} has that value, in base64 if it is under `data`. Copy it"
            " before Helm prunes that revision, and supply it in an upgrade."
        )
        if harm.before != 1 and harm.before == context.view.records[0].revision:
            message += " Older records are gone, and the data may date from one of them."
        hint = context.hints.helm(context.memory, "get all", "--revision", harm.before)
    else:
        message += f"Revision {harm.before} had that value, and its record is gone. Reset the password in the data."
        hint = context.hints.kubectl("describe", workload)
    context.report(DATA_CUT_OFF, message, hint, obj=harm.object, cause=REGENERATED, forget_if="If the new value works")
