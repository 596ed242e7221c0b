"""The cause secret-regenerated: the chart has drawn a new password, and the data knows only the old one."""

import base64
import re
from collections.abc import Iterator
from itertools import pairwise

from guardian.checks.cutoff.finding import DATA_CUT_OFF, REGENERATED
from guardian.checks.cutoff.mounts import created_at, holds_data, mounts_of
from guardian.checks.cutoff.passwords import Password, passwords_of, secret_values
from guardian.checks.interface import CheckContext
from guardian.core.drift import helm_managers
from guardian.core.fields import mapping, mappings, text
from guardian.core.harm import Harm
from guardian.core.ids import ObjectId
from guardian.core.text import some
from guardian.helm.change import Change, Revision


def _leaves(values: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(values, dict | list):
        for key, each in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _leaves(each, f"{path}.{key}")
    elif values not in (None, "") and not isinstance(values, bool):
        yield path, str(values)


def _is_supplied(value: str, revision: Revision) -> bool:
    forms = value.strip(), base64.b64encode(value.encode(errors="replace")).decode()
    return any(form in leaf for _, leaf in _leaves(revision.values) for form in forms)


def _may_be_derived(value: str, before: Revision, after: Revision) -> bool:
    """Whether the user gave a new password that is a part of this one, or that the chart uses only as a seed."""
    new = set(_leaves(after.values)) - set(_leaves(before.values))
    if not (seeds := [leaf for path, leaf in new if re.search(r"(pass\w*|key|seed|salt|secret)$", path, re.I)]):
        return False
    secrets = (body for obj, body in after.manifest.objects.items() if obj.kind == "Secret")
    rendered = [text(after.record, "manifest"), *(each for body in secrets for each in secret_values(body).values())]
    return any(seed in value or not any(seed in each for each in rendered) for seed in seeds)


def _is_helms(secret: ObjectId, key: str, change: Change) -> bool:
    """Whether the value in force is the one that Helm rendered, and nobody else has chosen it.

    A failed upgrade may have stopped before the Secret. With `lookup`, a chart renders what a person has put there.
    """
    live, rendered = change.live.get(secret), change.after.manifest.objects[secret]
    if secret_values(live).get(key) != secret_values(rendered)[key]:
        return not change.after.is_stored
    helms = helm_managers(mapping(live, "metadata"))
    others = (each for each in mappings(live, "metadata", "managedFields") if text(each, "manager") not in helms)
    return all(f"f:{key}" not in mapping(e, "fieldsV1", part) for e in others for part in ("f:data", "f:stringData"))


def _last_sound(label: str, versions: list[tuple[Revision, dict[str, Password]]]) -> Revision | None:
    """Returns the last revision with a password that the data knows, or None if that is today's.

    The data knows its first password, and each that the user has chosen since.
    """
    values = [(revision, passwords[label]) for revision, passwords in versions if label in passwords]
    numbers = {revision.number for revision, _ in values}
    sound, known = values[0][0], {values[0][1].value}
    for (before, old), (after, password) in pairwise(values):
        new = password.value
        is_chosen = new != old.value and (
            not password.replaces(old.value) or _is_supplied(new, after) or _may_be_derived(new, before, after)
        )
        if new in known or is_chosen or after.rollback_to not in (None, *numbers):
            sound = after
            known.add(new)
    return None if sound is values[-1][0] else sound


def find(change: Change) -> Iterator[Harm]:
    live = change.live
    for mount in mounts_of(change.after.manifest.objects):
        claim = next((each for each in mount.claims if holds_data(each, live)), None)
        if claim is None or not (today := passwords_of(change.after, claim)):
            continue
        served = [each for each in change.history if change.successor(each).created >= created_at(claim, live)]
        versions = [*((each, passwords_of(each, claim)) for each in served), (change.after, today)]
        lost: dict[ObjectId, list[tuple[Revision, str]]] = {}
        for label, (secret, key, *_) in today.items():
            if (sound := _last_sound(label, versions)) and _is_helms(secret, key, change):
                lost.setdefault(secret, []).append((sound, key))
        for secret, keys in lost.items():
            before = min((sound for sound, _ in keys), key=lambda revision: revision.number)
            names, culprit = tuple(sorted({key for _, key in keys})), change.successor(before)
            yield Harm(DATA_CUT_OFF, secret, REGENERATED, culprit.number, before.number, (mount.workload, claim), names)


def lasts(harm: Harm, change: Change) -> bool:
    after, live = change.after, change.live
    claim, oldest = harm.related[1], (*change.history, after)[0]
    # The claim was made before the harm, so one that is younger than every record has taken its place.
    if not holds_data(claim, live) or created_at(claim, live) > oldest.created:
        return False
    return not (after.rollback_to and after.rollback_to < harm.revision) and any(
        _is_helms(secret, key, change) and not _is_supplied(value, after)
        for secret, key, value, _ in passwords_of(after, claim).values()
        if secret == harm.object and key in harm.names
    )


def reads(change: Change) -> Iterator[ObjectId]:
    for mount in mounts_of(change.after.manifest.objects):
        today = passwords_of(change.after, mount.claims[0])
        earlier = [passwords_of(each, mount.claims[0]) for each in change.history] if today else []
        for label, password in today.items():
            if any(password.replaces(each.get(label, password).value) for each in earlier):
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
            f"The manifest of revision {harm.before} has that value, in base64 if it is under `data`. Copy it"
            " before Helm prunes that revision, and supply it in an upgrade."
        )
        if harm.before != 1 and harm.before == context.view.records[0].revision:
            message += " Older records are gone, and the data may date from one of them."
        hint = context.hints.helm(context.memory, "get manifest", "--revision", harm.before)
    else:
        message += f"Revision {harm.before} had that value, and its record is gone. Reset the password in the data."
        hint = context.hints.kubectl("describe", workload)
    context.report(DATA_CUT_OFF, message, hint, obj=harm.object, cause=REGENERATED, forget_if="If the new value works")
