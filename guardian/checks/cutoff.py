"""DataCutOff: a deploy deleted no data, but left the release on a new claim, or with a password that its data lacks."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple

from guardian.checks.comparison import Comparison
from guardian.checks.interface import CheckContext, comparing
from guardian.core import ids
from guardian.core.drift import helm_managers
from guardian.core.fields import Json, mapping, mappings, moment, text
from guardian.core.finding import FindingType, Subject
from guardian.core.harm import Harm, Harms
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory, Slot
from guardian.core.text import some
from guardian.core.view import ClaimSpec, LiveObject, ReleaseView
from guardian.health.specs import TEMPLATE_PATHS
from guardian.helm.change import Change, Revision
from guardian.helm.effects import Live, ordinals_of

STRANDED, REGENERATED = "claim-stranded", "secret-regenerated"
DATA_CUT_OFF = FindingType(
    "DataCutOff", Subject.OBJECT, "is cut off from its data", causes=(STRANDED, REGENERATED), next_command="forget"
)

_MOST_REPLICAS = 1000
_SHORTEST_RANDOM = 8
# Any change to one of these counts. Other keys also hold hosts and options, which change for good reasons.
_PASSWORD = re.compile(r"(pass(word|wd|phrase)?|pwd|key|salt|cluster.?id|encryption.?secret)s?(\.txt)?$", re.I)
# What is read afresh at each start, and what belongs to a certificate.
_STATELESS = re.compile(r"redis|valkey|session|[cx]srf|jwt|hash|tls|(key|trust)store|(private|public).?key", re.I)
# A salted hash, PEM in base64, or a path or variable that only says where the value is.
_NO_PASSWORD = re.compile(
    r"\$(2[abxy]?|[156y]|apr1|argon2\w*|scrypt|pbkdf2[\w-]*)\$|^(\{\w+\}|LS0tLS1CRUdJTi|/[a-z]+/|\$[{(_]|\{\{)"
)
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*["']?([^\s"',]+)""")


class _Mount(NamedTuple):
    """One volume of a workload, with the claims that its pods have for it."""

    workload: ObjectId
    claims: tuple[ObjectId, ...]
    stem: str  # of the claims' names, if a StatefulSet numbers them
    places: frozenset[str]  # the volume's name, and the paths that it is mounted at
    programs: frozenset[str]  # the names of the workload's images

    def covers(self, claim: ObjectId) -> bool:
        """Whether the claim is one of these, or would be with more replicas."""
        stem, _, ordinal = claim.name.rpartition("-")
        numbered = ordinal.isdecimal() and (stem, claim.namespace) == (self.stem, self.workload.namespace)
        return numbered or claim in self.claims

    def takes_over_from(self, old: "_Mount") -> bool:
        return bool(self.places & old.places and (self.workload == old.workload or self.programs & old.programs))


class _Password(NamedTuple):
    secret: ObjectId
    key: str
    value: str
    is_named: bool  # as a password or a key

    def replaces(self, old: str) -> bool:
        """Whether it is another password. A random value that is drawn again keeps its length, and little else."""
        if self.is_named or self.value == old:
            return self.value != old
        is_alike = len(old) == len(self.value) >= _SHORTEST_RANDOM
        return is_alike and sum(a == b for a, b in zip(old, self.value, strict=True)) <= len(old) / 2

    def __repr__(self) -> str:
        return f"{self.secret} {self.key}"


def _pod(workload: ObjectId, body: Json) -> tuple[Json, list[Json]]:
    pod = mapping(body, *TEMPLATE_PATHS[workload.type], "spec")
    return pod, [*mappings(pod, "containers"), *mappings(pod, "initContainers")]


def _mounts(objects: Live) -> Iterator[_Mount]:
    for obj, body in objects.items():
        if obj.type not in TEMPLATE_PATHS:
            continue
        pod, containers = _pod(obj, body)
        listed = mappings(pod, "volumes")
        volumes = {text(each, "name"): ("", [text(each, "persistentVolumeClaim", "claimName")]) for each in listed}
        for template in mappings(body, "spec", "volumeClaimTemplates"):
            stem = f"{text(template, 'metadata', 'name')}-{obj.name}"
            numbered = [f"{stem}-{n}" for n in islice(ordinals_of(body) or [0], _MOST_REPLICAS)]
            volumes[text(template, "metadata", "name")] = stem, numbered
        uses = [use for each in containers for use in mappings(each, "volumeMounts")]
        programs = frozenset(re.split("[:@]", text(each, "image").rpartition("/")[2])[0] for each in containers[:1])
        for volume, (stem, names) in volumes.items():
            if claims := tuple(ObjectId(*ids.CLAIM, obj.namespace, name) for name in names if name):
                paths = (text(use, "mountPath") for use in uses if text(use, "name") == volume)
                yield _Mount(obj, claims, stem, frozenset([volume, *paths]), programs)


def _idle(claims: Iterable[ObjectId], live: Live, users: Live) -> list[ObjectId]:
    """Returns the claims that hold data which none of these workloads can reach."""
    mounts = list(_mounts(users))
    return [claim for claim in claims if _holds_data(claim, live) and not any(each.covers(claim) for each in mounts)]


def _holds_data(claim: ObjectId, live: Live) -> bool:
    body = live.get(claim)
    return text(body, "status", "phase") == "Bound" and not text(body, "metadata", "deletionTimestamp")


def _created(claim: ObjectId, live: Live) -> float:
    return moment(live.get(claim), "metadata", "creationTimestamp") or 0


def _left_behind(change: Change) -> Iterator[tuple[Revision, _Mount, _Mount, _Mount]]:
    """Yields a revision, a volume of it that moved to other claims, and that volume in the next revision and today."""
    revisions = [*change.history, change.after]
    mounts = [list(_mounts(revision.manifest.objects)) for revision in revisions]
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
    spec, created = mapping(change.live[claim], "spec"), _created(claim, change.live)
    is_new = created >= culprit.created or any(start <= created < end for start, end in change.failures)
    return is_new and not (spec.get("dataSource") or spec.get("dataSourceRef"))


def _stranded(change: Change) -> Iterator[Harm]:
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


def _secret_values(secret: Json | None) -> dict[str, str]:
    values = {}
    for key, encoded in mapping(secret, "data").items():
        with suppress(ValueError, TypeError):
            values[key] = base64.b64decode(encoded).decode(errors="surrogateescape")
    return values | {key: value for key, value in mapping(secret, "stringData").items() if isinstance(value, str)}


def _secrets_read(pod: Json, containers: list[Json]) -> Iterator[tuple[str, str, str]]:
    """Yields the variable's name, the Secret's name and the key. The key is empty if the pod gets all of them."""
    for container in containers:
        for variable in mappings(container, "env"):
            if source := mapping(variable, "valueFrom", "secretKeyRef"):
                yield text(variable, "name"), text(source, "name"), text(source, "key")
        yield from (("", text(source, "secretRef", "name"), "") for source in mappings(container, "envFrom"))
    for volume in mappings(pod, "volumes"):
        for source in (mapping(each, "secret") for each in (volume, *mappings(volume, "projected", "sources"))):
            for item in mappings(source, "items") or [{}]:
                yield "", text(source, "secretName") or text(source, "name"), text(item, "key")


def _passwords(revision: Revision, claim: ObjectId) -> dict[str, _Password]:
    """Returns what the claim's users read and their data may depend on, by the name that they know each one by."""
    objects, found = revision.manifest.objects, {}
    for mount in (each for each in _mounts(objects) if each.covers(claim) and each.workload.type in ids.WORKLOADS):
        for variable, name, only in _secrets_read(*_pod(mount.workload, objects[mount.workload])):
            secret = ObjectId("", "Secret", claim.namespace, name)
            for key, value in _secret_values(objects.get(secret)).items():
                if only not in ("", key) or "-----BEGIN" in value:
                    continue
                is_file = re.search(r"\n.|^\{\"", value)
                for setting, part in _SETTING.findall(value) if is_file else [("", value)]:
                    label = f"{variable} {key} {setting}"
                    # In a file, a bare `key` is mostly the half of a pair.
                    names = [setting.removeprefix("key")] if is_file else [variable, key]
                    is_named = any(map(_PASSWORD.search, names))
                    # A "secret" is mostly shared between processes. Harbor draws three of them at each upgrade.
                    counts = is_named or not (is_file or (variable or key).lower().endswith("secret"))
                    if counts and part and not (_STATELESS.search(label) or _NO_PASSWORD.search(part)):
                        found[label] = _Password(secret, key, part, is_named)
    return found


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
    rendered = [text(after.record, "manifest"), *(each for body in secrets for each in _secret_values(body).values())]
    return any(seed in value or not any(seed in each for each in rendered) for seed in seeds)


def _is_helms(secret: ObjectId, key: str, change: Change) -> bool:
    """Whether the value in force is the one that Helm rendered, and nobody else has chosen it.

    A failed upgrade may have stopped before the Secret. With `lookup`, a chart renders what a person has put there.
    """
    live, rendered = change.live.get(secret), change.after.manifest.objects[secret]
    if _secret_values(live).get(key) != _secret_values(rendered)[key]:
        return not change.after.is_stored
    helms = helm_managers(mapping(live, "metadata"))
    others = (each for each in mappings(live, "metadata", "managedFields") if text(each, "manager") not in helms)
    return all(f"f:{key}" not in mapping(e, "fieldsV1", part) for e in others for part in ("f:data", "f:stringData"))


def _last_sound(label: str, versions: list[tuple[Revision, dict[str, _Password]]]) -> Revision | None:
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


def _regenerated(change: Change) -> Iterator[Harm]:
    live = change.live
    for mount in _mounts(change.after.manifest.objects):
        claim = next((each for each in mount.claims if _holds_data(each, live)), None)
        if claim is None or not (today := _passwords(change.after, claim)):
            continue
        served = [each for each in change.history if change.successor(each).created >= _created(claim, live)]
        versions = [*((each, _passwords(each, claim)) for each in served), (change.after, today)]
        lost: dict[ObjectId, list[tuple[Revision, str]]] = {}
        for label, (secret, key, *_) in today.items():
            if (sound := _last_sound(label, versions)) and _is_helms(secret, key, change):
                lost.setdefault(secret, []).append((sound, key))
        for secret, keys in lost.items():
            before = min((sound for sound, _ in keys), key=lambda revision: revision.number)
            names, culprit = tuple(sorted({key for _, key in keys})), change.successor(before)
            yield Harm(DATA_CUT_OFF, secret, REGENERATED, culprit.number, before.number, (mount.workload, claim), names)


def find(change: Change) -> list[Harm]:
    """Returns the claims that the release has left behind, and the Secrets that no longer fit its data."""
    return [*_stranded(change), *_regenerated(change)]


def _lasts(harm: Harm, change: Change) -> bool:
    after, live = change.after, change.live
    if harm.cause == STRANDED:
        return bool(_idle([harm.object], live, after.manifest.objects))
    claim, oldest = harm.related[1], (*change.history, after)[0]
    # The claim was made before the harm, so one that is younger than every record has taken its place.
    if not _holds_data(claim, live) or _created(claim, live) > oldest.created:
        return False
    return not (after.rollback_to and after.rollback_to < harm.revision) and any(
        _is_helms(secret, key, change) and not _is_supplied(value, after)
        for secret, key, value, _ in _passwords(after, claim).values()
        if secret == harm.object and key in harm.names
    )


def _reads(change: Change) -> Iterator[ObjectId]:
    for _, old, following, new in _left_behind(change):
        yield from (*old.claims, following.claims[0], new.claims[0])
        yield from (old.workload, ObjectId(*ids.POD, old.workload.namespace, ""))
    for mount in _mounts(change.after.manifest.objects):
        today = _passwords(change.after, mount.claims[0])
        earlier = [_passwords(each, mount.claims[0]) for each in change.history] if today else []
        for label, password in today.items():
            if any(password.replaces(each.get(label, password).value) for each in earlier):
                yield from (password.secret, *mount.claims)


def _is_possible(view: ReleaseView) -> bool:
    """Whether a workload has a claim that came with an upgrade, or a bound claim and a Secret of the manifest."""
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
    workload, claim, *others = harm.related
    is_recorded = any(record.revision == harm.before for record in context.view.records)
    if harm.cause == STRANDED:
        message = (
            f"Since revision {harm.revision}, {workload} runs on the new {claim}. Its data is still in"
            f" {some([harm.object, *others])}, which no pod uses. Go back to the names of revision {harm.before},"
            " or copy the data over."
        )
        hint, meant = context.hints.kubectl("describe", harm.object), "If the data is not needed"
    else:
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
        meant = "If the new value works"
    context.report(DATA_CUT_OFF, message, hint, obj=harm.object, cause=harm.cause, forget_if=meant)


COMPARISON = Comparison(
    slot=Slot("cutoff", Harms, Harms()), is_possible=_is_possible, reads=_reads, find=find, lasts=_lasts
)
CHECK = comparing(COMPARISON, (DATA_CUT_OFF,), _report)
