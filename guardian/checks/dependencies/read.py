"""Reads what releases need besides their manifests. A read that this user may not make is skipped."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from guardian.checks.backends.read import Backends
from guardian.checks.data.state import HELD_DATA
from guardian.checks.dependencies.needs import (
    DEPENDENCY_MISSING,
    OPERATED_KINDS,
    SEEN_DEPENDENCIES,
    custom_resources,
    operated_places,
    pull_account,
    references,
    templates_of,
)
from guardian.checks.workloads.check import WORKLOAD_FAILING, looks_unhealthy
from guardian.checks.workloads.read import examine
from guardian.core import ids
from guardian.core.fields import Json, text
from guardian.core.ids import Kind, ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.view import (
    NO_SURROUNDINGS,
    Dependency,
    LiveObject,
    Need,
    PodTemplate,
    ReleaseView,
    Surroundings,
    Unseen,
    is_gone,
)
from guardian.kube.api import Resource
from guardian.kube.discovery import Discovery
from guardian.read.objects import HELMS_OBJECTS, Objects
from guardian.read.reader import Reader
from guardian.read.round import Round, Stage

_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)


class RetainedVolume(NamedTuple):
    name: str
    claim: ObjectId
    claim_uid: str


def retained_volumes(reader: Reader) -> list[RetainedVolume] | None:
    """Returns each volume that has been bound and keeps its data, or None if the volumes cannot be listed.

    This only adds to what is said of a loss, so no check needs it.
    """

    def digest(volume: Json) -> RetainedVolume | None:
        retained = text(volume, "spec", "persistentVolumeReclaimPolicy") == "Retain"
        namespace, name, uid = (text(volume, "spec", "claimRef", key) for key in ("namespace", "name", "uid"))
        claim = ObjectId(*ids.CLAIM, namespace, name)
        return RetainedVolume(text(volume, "metadata", "name"), claim, uid) if retained and uid else None

    found = reader.for_details().read(_VOLUMES, None, digest, whole=True)
    return None if isinstance(found, Unseen) else found


NOT_HELMS = f"{ids.HELM_LABEL}!=Helm"
# Helm's records and the guardian's memory are most of a cluster's Secrets and ConfigMaps, and no pod needs them.
NOT_RECORDS = "owner!=helm,!helm-guardian/role"
_NO_MEMORY = Memory(ReleaseId("", ""))


@dataclass(slots=True)
class _Release:
    view: ReleaseView
    memory: Memory
    operated: dict[ObjectId, ObjectId] = field(default_factory=dict)  # each workload's owner
    owners_searched: bool = True
    owned_claims: set[ObjectId] = field(default_factory=set)  # by its custom resources
    templates: dict[ObjectId, PodTemplate] = field(default_factory=dict)
    dependencies: dict[ObjectId, Dependency] = field(default_factory=dict)
    needs: Collection[ObjectId] = ()  # of the checks
    wanted: set[ObjectId] = field(default_factory=set)


Needs = Callable[[ReleaseView, Memory], Iterable[ObjectId]]


class SurroundingsStage(Stage):
    """Reads the releases' dependencies, their backends, and whatever the checks say that they need."""

    def __init__(self, needs: Sequence[Needs]) -> None:
        self._needs = needs

    def followed(self, memory: Memory) -> Iterable[ObjectId]:
        return [holder.goes_with for holder in HELD_DATA.of(memory).holders if holder.goes_with]

    def extend(self, batch: Round) -> None:
        reader = DependencyReader(batch.reader, batch.discovery, batch.objects if batch.is_scan else None, self._needs)
        # An operator can give a quiet release's custom resource a workload at any time.
        quiet = [v for v in batch.unchanged.values() if v.surroundings is not NO_SURROUNDINGS or custom_resources(v)]
        for release, found in reader.read([*batch.known(), *quiet], batch.memories).items():
            view = batch.views.get(release) or batch.unchanged[release]
            if found != view.surroundings or release in reader.changing:
                batch.views[release] = replace(batch.unchanged.pop(release, view), surroundings=found)
        batch.changing |= reader.changing
        batch.other_resources |= reader.objects.resources


def surroundings_to_watch(view: ReleaseView) -> Iterator[tuple[ObjectId, str]]:
    """Yields what the stage has read, with the label selector of its watch. An empty name stands for any workload."""
    for obj, seen in view.surroundings.objects.items():
        if seen is not Unseen.SKIPPED:
            yield obj, NOT_HELMS if obj.type in OPERATED_KINDS else NOT_RECORDS
    for place in operated_places(view) if view.surroundings.owners_searched else ():
        yield from ((place, labels) for labels in (HELMS_OBJECTS, NOT_HELMS))


class DependencyReader:
    """Reads for the releases of one round, with one list for each kind that any of them needs."""

    def __init__(
        self, reader: Reader, discovery: Discovery | None, surveyed: Objects | None, needs: Sequence[Needs]
    ) -> None:
        """`surveyed` has all the workloads with Helm's label, which only a full scan has listed."""
        self._reader, self._surveyed, self._needs = reader, surveyed, needs
        # Python 3.11's cached_property has one lock for all instances, so one cluster's read would hold up another's.
        self._retained = cache(lambda: {each.claim_uid: each.name for each in retained_volumes(reader) or ()})
        self.objects = Objects(reader, discovery, optional=True)
        self._read: set[ObjectId] = set()
        self.changing: set[ReleaseId] = set()  # their workloads changed while their dependencies were read

    def read(self, views: Iterable[ReleaseView], memories: Mapping[ReleaseId, Memory]) -> dict[ReleaseId, Surroundings]:
        releases = [_Release(view, memories.get(view.release) or _NO_MEMORY) for view in views]
        present = [release for release in releases if release.view.is_present]
        self._find_operated(present)
        for release in present:
            release.templates = templates_of(release.view, {obj: self.objects.live[obj] for obj in release.operated})
            accounts = (pull_account(user, template) for user, template in release.templates.items())
            release.wanted = {account for account in accounts if account and account not in release.view.objects}
        # The accounts come first, because they name pull Secrets.
        self._read_wanted({account for release in present for account in release.wanted})
        for release in present:
            self._work_out(release)
        needy = [release for release in present if release.wanted]
        self._read_wanted({obj for release in needy for obj in release.wanted - release.operated.keys()})
        self._confirm(needy)
        self._examine(needy)
        backends = Backends(self._reader, self.objects, cached=self._surveyed is not None)
        backends.read([(release.view, release.memory, release.templates) for release in releases])
        return {release.view.release: self._surroundings(release, backends) for release in releases}

    def _find_operated(self, releases: list[_Release]) -> None:
        owners = {uid: (release, obj) for release in releases for uid, obj in custom_resources(release.view).items()}
        if not owners:
            return
        # The workloads of a cluster-scoped owner can be anywhere. Only a full scan finds them in a new namespace.
        namespaces = {obj.namespace or release.view.release.namespace for release, obj in owners.values()}
        for release, _ in owners.values():
            namespaces.update(
                s.id.namespace for s in SEEN_DEPENDENCIES.of(release.memory) if s.need is Need.OPERATOR_MADE
            )
        for kind in OPERATED_KINDS:
            self._survey(kind, namespaces, NOT_HELMS if self._surveyed else "")
        self._survey(ids.CLAIM, namespaces, NOT_RECORDS)
        sources = [self.objects, *filter(None, [self._surveyed])]
        for obj, live in [pair for source in sources for pair in source.live.items() if pair[1].owned_by]:
            for release, owner in (owners[uid] for uid in live.owned_by if uid in owners):
                if obj.type in OPERATED_KINDS and obj not in release.view.objects:
                    release.operated[obj], self.objects.live[obj] = owner, live
                elif obj.type == ids.CLAIM:
                    release.owned_claims.add(obj)
        for release, owner in owners.values():
            namespace = owner.namespace or release.view.release.namespace
            probes = [ObjectId(*kind, namespace, "") for kind in OPERATED_KINDS]
            release.owners_searched &= all(source.lookup(p) is Unseen.ABSENT for source in sources for p in probes)

    def _work_out(self, release: _Release) -> None:
        view, memory = release.view, release.memory
        release.dependencies = references(
            view, release.templates, lambda obj: view.objects.get(obj) or self.objects.lookup(obj)
        )
        for obj, owner in release.operated.items():
            release.dependencies[obj] = Dependency(Need.OPERATOR_MADE, (owner,))
        release.needs = {obj for needs in self._needs for obj in needs(view, memory)}
        wanted, seen = release.wanted, SEEN_DEPENDENCIES.of(memory)
        if not (release.needs or release.owned_claims or release.dependencies or seen or memory.admissions.attempts):
            return
        wanted.update(release.needs, release.owned_claims, release.dependencies)
        wanted.update(each.id for each in seen if each.need is Need.OPERATOR_MADE)
        # Only a read of a CRD shows that a request to delete it took effect.
        wanted.update(a.object for a in release.memory.admissions.attempts if a.object.type == ids.CRD)
        wanted -= view.objects.keys()

    def _read_wanted(self, wanted: Collection[ObjectId]) -> None:
        wanted = [obj for obj in wanted if obj not in self._read]
        self._read.update(wanted)
        if self._surveyed is None:
            self.objects.confirm(wanted)
            return
        namespaces: dict[Kind, set[str]] = defaultdict(set)
        for obj in wanted:
            if self.objects.lookup(obj) is Unseen.UNKNOWN or obj.type != ids.SERVICE_ACCOUNT:  # not listed yet
                namespaces[obj.type].add(obj.namespace)
        for kind in namespaces.keys() - set(OPERATED_KINDS):
            probes = (self._surveyed.lookup(ObjectId(*kind, namespace, "")) for namespace in namespaces[kind])
            # Most accounts are Helm's, and the scan has those already.
            has_helms = kind == ids.SERVICE_ACCOUNT and all(seen is Unseen.ABSENT for seen in probes)
            self._survey(kind, namespaces[kind], NOT_HELMS if has_helms else NOT_RECORDS)
            if has_helms:
                self.objects.live.update(pair for pair in self._surveyed.live.items() if pair[0].type == kind)

    def _survey(self, kind: Kind, namespaces: set[str], labels: str) -> None:
        everywhere = self._surveyed is not None and not self._reader.scope.namespaces
        places = self._reader.namespaces_to_list(None if everywhere else namespaces)
        self.objects.survey(kind, places, cached=self._surveyed is not None, labels=labels)

    def _confirm(self, releases: list[_Release]) -> None:
        """Reads again what would cause a finding, and then the workloads that need it, which may have changed."""
        suspects = [(release, found) for release in releases if (found := self._suspects(release))]
        if self._surveyed:
            self.objects.confirm({obj for _, found in suspects for obj in found})
        users = {
            user: (release, release.templates[user])
            for release, found in suspects
            for obj in found & release.dependencies.keys()
            for user in release.dependencies[obj].users
            if obj.type == ids.CLAIM and user in release.templates  # Only a claim's finding does not wait.
        }
        self.objects.confirm(users)
        for user, (release, template) in users.items():
            now = self.objects.lookup(user)
            if is_gone(now) or (isinstance(now, LiveObject) and now.spec != template):
                self.changing.add(release.view.release)

    def _suspects(self, release: _Release) -> set[ObjectId]:
        remembered, lookup = HELD_DATA.of(release.memory), self.objects.lookup
        uids = {holder.id: holder.uid for holder in remembered.holders}
        existed = {*release.needs, *(seen.id for seen in SEEN_DEPENDENCIES.of(release.memory))}
        existed.update(obj for obj, dependency in release.dependencies.items() if dependency.proven)
        # A stale cache could still list what is gone, or not yet show that an upgrade has deleted it.
        doubtful = {finding.object for finding in release.memory.findings if finding.check is DEPENDENCY_MISSING}
        doubtful.update(holder.id for holder in remembered.holders if holder.listed_as)
        doubtful.update(obj for obj in release.needs if obj.type in OPERATED_KINDS)  # No survey has covered these.
        return {
            obj
            for obj in release.wanted
            if obj in doubtful
            or (obj in existed and is_gone(lookup(obj)))
            or (isinstance(seen := lookup(obj), LiveObject) and (seen.deleting or uids.get(obj, seen.uid) != seen.uid))
        }

    def _examine(self, releases: list[_Release]) -> None:
        unhealthy, now = {}, self._reader.api.clock.now()
        for release in releases:
            for obj in release.operated:
                seen, was_failing = self.objects.live.get(obj), release.memory.finding(WORKLOAD_FAILING, obj)
                if seen and seen.health and looks_unhealthy(obj, seen.health, now, was_failing=bool(was_failing)):
                    unhealthy[obj] = seen
        self.objects.live.update(examine(self._reader, unhealthy))

    def _lost_claims(self, release: _Release) -> list[str]:
        """Returns the UIDs of the claims that the release had, and that are no longer there."""
        remembered, lost = HELD_DATA.of(release.memory), []
        for holder in (*remembered.holders, *(loss.holder for loss in remembered.losses)):
            seen = release.view.objects.get(holder.id) or self.objects.lookup(holder.id)
            is_lost = seen.uid != holder.uid if isinstance(seen, LiveObject) else seen is Unseen.ABSENT
            lost += [holder.uid] if is_lost and holder.id.type == ids.CLAIM else []
        return lost

    def _surroundings(self, release: _Release, backends: Backends) -> Surroundings:
        remembered = HELD_DATA.of(release.memory)
        has_claims = remembered.holders or remembered.losses
        if release.owners_searched and not (
            release.dependencies or release.wanted or has_claims or release.view.release in backends
        ):
            return NO_SURROUNDINGS  # This is most releases.
        found = Surroundings(
            release.dependencies,
            {obj: self.objects.lookup(obj) for obj in release.wanted},
            release.owners_searched,
            *backends.of(release.view.release),
            {uid: self._retained()[uid] for uid in self._lost_claims(release) if uid in self._retained()},
        )
        return NO_SURROUNDINGS if found == NO_SURROUNDINGS else found
