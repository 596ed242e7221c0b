"""Compares a deployed record with the cluster, and remembers which of its documents were in effect."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from guardian.checks.upgrades.state import RELEASE_REPLACED
from guardian.core import ids
from guardian.core.fields import Json, dig, mapping, number, text
from guardian.core.ids import ObjectId, ReleaseId, annotated_release
from guardian.core.memory import Memory
from guardian.core.repair import Proof
from guardian.core.times import MINUTE, Clock
from guardian.core.view import LiveObject, ReleaseView, is_gone
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.objects import require_one_reading
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.errors import ApiError, Conflict, Forbidden
from guardian.repair.plan import CannotRepair
from guardian.repair.proof.documents import (
    REPLICAS,
    Document,
    applied,
    checksum_of,
    documents_of,
    helm_owns,
    helms_writes,
    proven_documents,
    read_live,
)
from guardian.repair.records import open_record
from guardian.rules.decide import wants_proof
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache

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
    return not proof or bool(proof.unproven) or (proof.uid, proof.version) != (record.uid, record.resource_version)


def _what_is_there(view: ReleaseView, proof: Proof | None) -> object:
    lookups = (view.lookup(_located(view, obj)) for obj in (proof.unproven if proof else ()))
    live = [(seen.uid, seen.edits and seen.edits.of_spec) for seen in lookups if isinstance(seen, LiveObject)]
    return view.records[-1].uid, view.records[-1].resource_version, live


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
