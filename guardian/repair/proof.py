"""Keeps a rule from acting on a forged record.

Anyone who may write a Secret can write a record, so a record is only a claim. The daemon compares each deployed record
with the cluster, and a rule writes only the documents that were then in effect on the release's own objects.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from guardian.checks.drift.compare import comparable, key_fields
from guardian.checks.drift.values import is_placeholder
from guardian.checks.upgrades import RELEASE_REPLACED
from guardian.core import ids
from guardian.core.drift import helm_managers
from guardian.core.fields import Json, dig, mapping, mappings, moment, number, text
from guardian.core.ids import ObjectId, ReleaseId, annotated_release, group_of
from guardian.core.memory import Memory
from guardian.core.repair import Proof
from guardian.core.times import MINUTE, Clock
from guardian.core.view import LiveObject, ReleaseView, is_gone
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.objects import as_helm_sends, crd_files, hook_manifests, manifest_objects, require_one_reading
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.errors import ApiError, Conflict, Forbidden
from guardian.repair.plan import CannotRepair, served_as
from guardian.repair.records import open_record
from guardian.rules.decide import wants_proof
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache

REPLICAS = ("spec", "replicas")
ROLLBACK_HOOKS = ("pre-rollback", "post-rollback")
_OLD_DEFAULTS = ("imagePullPolicy",)  # This default follows the image's tag, and stays when the tag changes.


class Document(NamedTuple):
    id: ObjectId  # as `Proof.unproven` has it
    body: Json  # as Helm sends it
    in_crds: bool = False


def checksum_of(release: Json) -> str:
    """Returns a checksum that stays when Helm rewrites the status, although Helm 3 then drops `apply_method`.

    The time, in nanoseconds, keeps a value from being guessed.
    """
    parts = [release.get(key) for key in ("name", "namespace", "version", "manifest")]
    parts += [hook_manifests(release, *ROLLBACK_HOOKS), text(release, "info", "last_deployed")]
    parts += crd_files(mappings(release, "chart", "files"))
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def documents_of(release: ReleaseId, record: Json, *, crds: bool = True) -> list[Document]:
    """An object that is listed twice has two documents, and Helm sends both."""
    if text(record, "namespace") not in ("", release.namespace):
        raise BadRecord("it is of a release in another namespace")
    found = []
    for declared, body in manifest_objects(text(record, "manifest")):
        namespace = declared.namespace or release.namespace
        obj = ObjectId(group_of(declared.api_version), declared.kind, namespace, declared.name)
        found.append(Document(obj, as_helm_sends(body, namespace, release.name, release.namespace)))
    for file in crd_files(mappings(record, "chart", "files")) if crds else ():
        with suppress(BadManifest):
            listed = (each for each in manifest_objects(file) if each.declared.kind == ids.CRD.kind)
            found += [Document(ObjectId(*ids.CRD, "", each.declared.name), each.body, True) for each in listed]
    return found


def proven_documents(release: ReleaseId, record: Json, proof: Proof) -> list[Document]:
    """A cluster-scoped object can be listed under several namespaces, so the namespace does not count here."""
    unproven = {obj._replace(namespace="") for obj in proof.unproven}
    return [each for each in documents_of(release, record) if each.id._replace(namespace="") not in unproven]


def read_live(api: Api, discovery: Discovery, document: Document) -> tuple[str, Json | None]:
    """Returns the object's path and the object, in the document's version."""
    obj, version = document.id, text(document.body, "apiVersion")
    if not (obj.name and (resource := served_as(discovery, obj.type, version))):
        return "", None
    return resource.path(obj.namespace, obj.name), api.find(resource, obj.namespace, obj.name)


def helms_writes(live: Json) -> list[float]:
    helms = helm_managers(mapping(live, "metadata"))
    entries = mappings(live, "metadata", "managedFields")
    return [moment(entry, "time") or 0 for entry in entries if text(entry, "manager") in helms]


class _Owner(NamedTuple):
    """One manager's field set at some place in the object. An empty set owns the place as one value."""

    is_helm: bool
    fields: Json


def applied(document: Json, live: Json) -> Json:
    """Returns the live object with the document's values, and without the fields of Helm's that the document lacks.

    The API server fills in the defaults again. So it stores the result unchanged only if the document is in effect.
    """
    if (text(document, "apiVersion"), text(document, "kind")) == ("v1", "Secret"):
        document = document | {"data": comparable(document)["data"], "stringData": None}
    result: Json = _merged(document, live, _owners(live))
    return result


def removes(listed: Json, target: Json, live: Json) -> bool:
    """Whether a patch from `listed` to `target` would take a field from a manager other than Helm.

    Such a patch removes whatever only `listed` has, with all that is below it.
    """
    return _removes(listed, target, live, _owners(live))


def _removes(listed: Any, target: Any, live: Any, owners: list[_Owner]) -> bool:
    if live is None or all(owner.is_helm for owner in owners):
        return False
    if target is None:
        return True
    if isinstance(listed, dict) and isinstance(live, dict) and isinstance(target, dict):
        return any(_removes(listed[key], target.get(key), live.get(key), _below(owners, f"f:{key}")) for key in listed)
    if isinstance(listed, list) and isinstance(live, list) and isinstance(target, list):
        keys = key_fields(owner.fields for owner in owners)
        return any(
            _removes(old, new, item, _below(owners, _name_of(item, keys)))
            for item in live
            for old in listed
            if _is_same_item(old, item, keys)
            for new in [each for each in target if _is_same_item(each, item, keys)] or [None]
        )
    return False


def helm_owns(live: Json, *path: str) -> bool:
    owners = _owners(live)
    for key in path:
        owners = _below(owners, f"f:{key}")
    return any(owner.is_helm for owner in owners)


def _owners(live: Json) -> list[_Owner]:
    helms = helm_managers(mapping(live, "metadata"))
    return [
        _Owner(text(entry, "manager") in helms and not entry.get("subresource"), fields)
        for entry in mappings(live, "metadata", "managedFields")
        if (fields := mapping(entry, "fieldsV1"))
    ]


def _below(owners: list[_Owner], name: str) -> list[_Owner]:
    return [_Owner(owner.is_helm, mapping(owner.fields, name)) for owner in owners if name in owner.fields]


def _merged(wanted: Any, live: Any, owners: list[_Owner]) -> Any:
    if is_placeholder(wanted):
        return wanted if (left := _without_helms(live, owners)) is None else left
    if isinstance(wanted, dict) and isinstance(live, dict):
        return _merged_map(wanted, live, owners)
    if isinstance(wanted, list) and isinstance(live, list):
        return _merged_list(wanted, live, owners)
    return wanted


def _without_helms(live: Any, owners: list[_Owner]) -> Any:
    """Returns what stays of a value that the document does not have, or None if nothing does."""
    if not any(owner.is_helm for owner in owners):
        return live
    if isinstance(live, dict):
        return _merged_map({}, live, owners) or None
    return (_merged_list([], live, owners) or None) if isinstance(live, list) else None


def _merged_map(wanted: Json, live: Json, owners: list[_Owner]) -> Json:
    is_one_value, result = any(not owner.fields for owner in owners), {}
    for key in live | wanted:
        below = _below(owners, f"f:{key}")
        if key == "metadata":  # Kubernetes adds labels to a Job's empty template.
            below = [owner for owner in below if owner.fields]
        if key in wanted or (below and key not in _OLD_DEFAULTS):
            if (value := _merged(wanted.get(key), live.get(key), below)) is not None:
                result[key] = value
        elif below or not is_one_value:
            result[key] = live[key]
    return result


def _merged_list(wanted: list[Any], live: list[Any], owners: list[_Owner]) -> list[Any]:
    if not any(owner.fields.keys() - {"."} for owner in owners):  # The list is one value.
        return wanted
    keys, rest, result = key_fields(owner.fields for owner in owners), list(wanted), []
    for item in live:  # Other managers' items keep their places, and the document's items keep their order.
        below = _below(owners, _name_of(item, keys))
        if rest and _is_same_item(rest[0], item, keys):
            result.append(_merged(rest.pop(0), item, below))
        elif not any(owner.is_helm for owner in below):
            result.append(item)
    return result + rest


def _name_of(item: Any, keys: list[str]) -> str:
    prefix, value = ("k:", {key: item[key] for key in keys if key in item}) if keys else ("v:", item)
    return prefix + json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _is_same_item(wanted: Any, live: Any, keys: list[str]) -> bool:
    """A key field that the document leaves out, such as a port's protocol, gets a default."""
    if keys and isinstance(wanted, dict):
        return all(wanted.get(key) in (None, live.get(key)) for key in keys)
    return bool(wanted == live)


_MOST_UNPROVEN = 200  # A record with more proves nothing, and must not fill the memory.
_TRIES = 5  # A controller's write of the status also changes the resourceVersion.
_TRY_AGAIN = 10 * MINUTE  # No event tells that a right has been granted.


class Prover:
    """Proves the deployed record of each release that a rule may repair."""

    def __init__(self, api: Api, cache: MemoryCache, *, rules: Callable[[], Rules], clock: Clock) -> None:
        self._api, self._cache, self._rules, self._clock = api, cache, rules, clock
        self._tried: dict[ReleaseId, tuple[object, float]] = {}  # what was there at a try that fell short, and when

    def prove(self, view: ReleaseView) -> bool:
        """Brings the release's proof up to date. Returns False if a request failed. The caller holds the release."""
        release, memory, now = view.release, self._cache.get(view.release), self._clock.now()
        if memory.lifecycle.accepted_at and memory.proof:  # A copy of its record must not bring the release back.
            self._cache.update(release, lambda memory: replace(memory, proof=None))
        if not (_lacks_proof(memory, view) and wants_proof(self._rules(), memory)):
            self._tried.pop(release, None)
            return True
        there, when = self._tried.get(release, (None, 0))
        if there == _what_is_there(view, memory.proof) and now < when + _TRY_AGAIN:
            return True
        try:
            comparison = _Comparison(self._api, view)
            with suppress(BadRecord, BadManifest):
                if proof := comparison.proof(memory, now):
                    memory = self._cache.update(release, lambda memory: replace(memory, proof=proof))
        except (ApiError, CannotRepair):
            return False
        if not comparison.failed:
            self._tried[release] = _what_is_there(view, memory.proof), now
        return not comparison.failed


def _lacks_proof(memory: Memory, view: ReleaseView) -> bool:
    """While a replacement is open, the proof stays with the revision that a rollback goes back to."""
    if not (view.known and view.is_present and view.status == "deployed") or memory.finding(RELEASE_REPLACED):
        return False
    proof, record = memory.proof, view.records[-1]
    return not proof or bool(proof.unproven) or (proof.uid, proof.version) != record.version


def _what_is_there(view: ReleaseView, proof: Proof | None) -> object:
    lookups = (view.lookup(_located(view, obj)) for obj in (proof.unproven if proof else ()))
    live = [(seen.uid, seen.edits and seen.edits.of_spec) for seen in lookups if isinstance(seen, LiveObject)]
    return view.records[-1].version, live


def _located(view: ReleaseView, obj: ObjectId) -> ObjectId:
    return obj if obj in view.objects else obj._replace(namespace="")


class _Comparison:
    """One comparison of a release's newest record with the cluster. It changes nothing."""

    def __init__(self, api: Api, view: ReleaseView) -> None:
        self._api, self._view, self._discovery = api, view, Discovery(api)
        self._forbidden: set[ids.Kind] = set()
        self.failed = False  # A request failed, and may succeed soon.

    def proof(self, memory: Memory, now: float) -> Proof | None:
        view, earlier, record = self._view, memory.proof, self._view.records[-1]
        release = open_record(self._api, record)
        require_one_reading(release)
        checksum, documents = checksum_of(release), documents_of(view.release, release)
        # A record that the guardian restores is the same one under a new UID.
        if earlier and earlier.checksum == checksum and (earlier.uid == record.uid or memory.repairs.restoring):
            began, to_check = earlier.time, [each for each in documents if each.id in earlier.unproven]
        else:
            began, to_check = now, documents
        before = self._proven_before(earlier) if earlier and to_check else {}
        unproven: dict[ObjectId, None] = {}
        for each in to_check:
            old = before.get(each.id)
            if old == each.body and (each.in_crds or not is_gone(view.lookup(_located(view, each.id)))):
                continue
            may_be_scaled = earlier is None or number(old, *REPLICAS) == number(each.body, *REPLICAS)
            if not self._is_in_effect(each, may_be_scaled=may_be_scaled):
                unproven[each.id] = None
            if len(unproven) > _MOST_UNPROVEN:
                return None
        return Proof(record.uid, record.resource_version, checksum, began, tuple(unproven), bool(self._forbidden))

    def _proven_before(self, earlier: Proof) -> dict[ObjectId, Json]:
        for record in (record for record in self._view.records if record.uid == earlier.uid):
            with suppress(BadRecord):
                if checksum_of(release := open_record(self._api, record)) == earlier.checksum:
                    return {each.id: each.body for each in proven_documents(self._view.release, release, earlier)}
        return {}

    def _is_in_effect(self, document: Document, *, may_be_scaled: bool) -> bool:
        try:
            for _ in range(_TRIES):
                with suppress(Conflict):
                    return document.id.type not in self._forbidden and self._changes_nothing(document, may_be_scaled)
            self.failed = True
        except Forbidden:
            self._forbidden.add(document.id.type)
        except ApiError as error:
            self.failed |= error.status not in (400, 404, 422)
        return False

    def _changes_nothing(self, document: Document, may_be_scaled: bool) -> bool:
        """Asks the API server for a dry run, because only it knows the defaults, the quantities and the webhooks."""
        path, live = read_live(self._api, self._discovery, document)
        if live is None or text(live, "metadata", "deletionTimestamp"):
            return False
        # Helm does not annotate what it installs from crds/.
        if not (helms_writes(live) if document.in_crds else annotated_release(live) == self._view.release):
            return False
        wanted = applied(document.body, live)
        if may_be_scaled and dig(live, *REPLICAS) is not None and not helm_owns(live, *REPLICAS):
            wanted["spec"] = mapping(wanted, "spec") | {"replicas": dig(live, *REPLICAS)}
        wanted["metadata"] |= {key: live["metadata"].get(key) for key in ("namespace", "resourceVersion")}
        answer = self._api.send("PUT", path, wanted, query={"dryRun": "All", "fieldValidation": "Ignore"})
        return _content(answer) == _content(live)


def _content(obj: Json) -> Json:
    return obj | {"metadata": mapping(obj, "metadata") | {"managedFields": None, "generation": None}}
