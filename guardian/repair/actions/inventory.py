"""The revision that a restore brings back, what it is to create, and what it leaves out."""

from enum import Enum
from functools import partial
from itertools import islice
from typing import NamedTuple

from guardian.checks.data.state import describe_retained
from guardian.checks.objects import API_REMOVED
from guardian.checks.upgrades import UPGRADES
from guardian.core import ids
from guardian.core.fields import Json, mappings, moment, text, texts
from guardian.core.ids import Kind, ObjectId, defined_kind
from guardian.core.record import LEAVING, RESTORED, DeclaredObject, Record
from guardian.core.repair import Permit
from guardian.core.view import is_gone
from guardian.helm.codec import inflate
from guardian.helm.effects import ordinals_of
from guardian.helm.manifest import declare
from guardian.helm.objects import manifest_objects
from guardian.kube.api import SERVICE_ACCOUNTS, Resource
from guardian.repair.actions.remedies import Remedies
from guardian.repair.plan import CannotRepair, Links, RepairContext, Step
from guardian.repair.records import create_record, mark_record, open_record

_OUTCOMES = ("installed", "upgraded", "rolled-back", "failed")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_MOST_CLAIMS = 1000
_EMPTY = (
    "a new volume would be empty, and could hide that the data is lost (allow it with --volumes, or 'volumes: true')"
)


class Source(NamedTuple):
    revision: int
    release: Json
    record_steps: tuple[Step, ...]


def choose_source(context: RepairContext) -> Source:
    view = context.view
    if view.status == "superseded" and (
        context.memory.backup is None or context.memory.backup.revision <= view.records[-1].revision
    ):
        raise CannotRepair("the record of the revision that runs is gone, and there is no backup of it")
    if not view.records or is_gone(view.namespace) or view.status == "superseded":
        return _from_backup(context)
    if view.status in LEAVING:
        return _from_uninstall(context, view.records[-1])
    if view.last_deployed is None:
        raise CannotRepair(f"none of its records was ever deployed; the newest is {view.status}")
    record = view.going_back_to or view.last_deployed
    return Source(record.revision, open_record(context.api, record), ())


def _from_backup(context: RepairContext) -> Source:
    backup, last = context.backup(), context.memory.observed.deployed_revision
    if backup is None:
        raise CannotRepair("its records are gone and there is no backup; only a release that the rules select has one")
    release = inflate(backup.packed)
    # A record that was restored from this backup has a new UID, and is still the same revision.
    same_installation = moment(release, "info", "first_deployed") == context.memory.lifecycle.installed_at
    outdated = backup.uid != context.memory.observed.deployed_uid and not (
        same_installation and backup.revision >= (last or 0)
    )
    kept_on_purpose = UPGRADES.of(context.memory).not_backed_up == context.memory.observed.deployed_uid != ""
    if outdated and not kept_on_purpose and not context.request.force:
        raise CannotRepair(
            f"its backup is of revision {backup.revision}, older than what last ran;"
            " to restore that backup anyway, repair with --force",
            Permit.FORCE,
        )
    create = partial(create_record, context.api, context.view.release, backup, RESTORED)
    step = Step(f"Create the record of revision {backup.revision} from its backup", create)
    return Source(backup.revision, release, (step,))


def _from_uninstall(context: RepairContext, newest: Record) -> Source:
    chosen = _last_to_run(context, newest)
    marks = [(chosen, "deployed", RESTORED)] if chosen.status != "deployed" else []
    marks += [(newest, "failed", "Its uninstall was undone by helm-guardian")] if chosen is not newest else []
    steps = tuple(
        Step(
            f"Mark revision {record.revision} {status}", partial(mark_record, context.api, record, status, description)
        )
        for record, status, description in marks
    )
    return Source(chosen.revision, open_record(context.api, chosen), steps)


def _last_to_run(context: RepairContext, newest: Record) -> Record:
    """Returns the record of the revision that ran last before the uninstall.

    An uninstall overwrites the newest record's status, so other evidence must show whether that record was deployed.
    """
    view, memory = context.view, context.memory
    if view.last_deployed and _ran_until_uninstalled(context, view.last_deployed, newest):
        return view.last_deployed
    outcomes = [entry.event for entry in memory.trail if entry.revision == newest.revision and entry.event in _OUTCOMES]
    had_failed = (
        memory.observed.logged_revision is not None
        and memory.observed.logged_revision.uid == newest.uid
        and outcomes[-1:] == ["failed"]
    )
    if view.last_deployed and had_failed:
        return view.last_deployed
    # Only a revision that was deployed supersedes the one before it.
    succeeded = not had_failed and view.last_deployed is not None and view.last_deployed is not newest
    if memory.observed.deployed_uid == newest.uid or succeeded or not (memory.lifecycle.seen_deployed or had_failed):
        return newest  # With no memory, the person who reads the plan must decide.
    raise CannotRepair(f"revision {newest.revision}, which was being uninstalled, was never seen deployed")


def _ran_until_uninstalled(context: RepairContext, last_deployed: Record, newest: Record) -> bool:
    """Whether `last_deployed` was still the running revision when the uninstall began.

    Helm 3 leaves such a record deployed. Helm 4 supersedes it, as the last write of the uninstall.
    """
    if last_deployed.status == "deployed":
        return True
    deleted = context.view.body and context.view.body.deleted
    versions = last_deployed.resource_version, newest.resource_version
    if not deleted or context.memory.observed.deployed_uid == newest.uid or not all(map(str.isdecimal, versions)):
        return False
    return (last_deployed.written or 0) >= int(deleted) and int(versions[0]) > int(versions[1])


def runs_once(obj: ObjectId, body: Json) -> bool:
    return obj.type == ids.JOB or (
        obj.type == ids.POD and text(body, "spec", "restartPolicy") in ("Never", "OnFailure")
    )


def why_withheld(context: RepairContext, obj: ObjectId, body: Json) -> str:
    """Returns why the repair must not create this object, or an empty string if it may."""
    if runs_once(obj, body):
        return "no repair runs a Job a second time"
    if context.request.volumes:
        return ""
    if obj.type == ids.VOLUME:
        return _EMPTY
    if obj.type == ids.CLAIM:
        return _why_not_empty(context, obj.namespace, {obj.name})
    if obj.type == ids.STATEFUL_SET and (templates := mappings(body, "spec", "volumeClaimTemplates")):
        claims = [claim["metadata"] for claim in context.api.items(CLAIMS, obj.namespace)]
        there = {text(claim, "name") for claim in claims if not text(claim, "deletionTimestamp")}
        # A record can ask for any number of replicas, so only the first claims that are gone are looked for.
        names = (f"{text(t, 'metadata', 'name')}-{obj.name}-{n}" for n in ordinals_of(body) for t in templates)
        if gone := set(islice((name for name in names if name not in there), _MOST_CLAIMS)):
            return f"its claims are gone: {_why_not_empty(context, obj.namespace, gone)}"
    return ""


def _why_not_empty(context: RepairContext, namespace: str, claims: set[str]) -> str:
    """Speaks of a retained volume, unless a list shows that these claims have left none."""
    retained = context.retained
    volumes = [each.name for each in retained or () if each.claim.namespace == namespace and each.claim.name in claims]
    return f"{_EMPTY}; {describe_retained(volumes)}" if volumes or retained is None else _EMPTY


class Origin(Enum):
    """Where an object's body comes from. The value ends the description of its step."""

    MANIFEST = ""
    CRDS = " from the chart's crds/"
    BACKUP = " from its backup"


class Missing(NamedTuple):
    body: Json
    origin: Origin


class Inventory:
    """A restore's objects. It begins with those that the manifest lists and the cluster lacks."""

    def __init__(self, context: RepairContext, source: Source) -> None:
        self.context, self.source = context, source
        self.target = text(source.release, "namespace") or context.view.release.namespace
        self.remedies = Remedies(context, source.release, self.target)
        self.manifest: dict[ObjectId, Json] = {}
        self.missing: dict[ObjectId, Missing] = {}  # to be created
        self.left: dict[ObjectId, str] = {}  # missing and not to be created, with the reason
        self.unneeded: set[ObjectId] = set()  # left out, and no loss: it ran once, or a controller makes it again
        self.needs_volumes: list[ObjectId] = []
        self.needs_permits: set[Permit] = set()
        self.terminating: set[ObjectId] = set()
        self.stalled: set[ObjectId] = set()  # workloads whose next pod will not start after the restore
        for item in manifest_objects(text(source.release, "manifest")):
            if item.declared.name:
                self._consider(item.declared, item.body)

    def is_asked_for(self, obj: ObjectId) -> bool:
        """A rule asks only for the objects of its findings. One ApiRemoved stands for all objects of its kind."""
        only, memory = self.context.request.only, self.context.memory
        if only is None or obj in only:
            return True
        return obj.type.custom and any(o.type == obj.type and memory.finding(API_REMOVED, o) for o in only)

    def lacks(self, resource: Resource | None, obj: ObjectId) -> bool:
        """Whether the object is absent or about to go."""
        view = self.context.view
        if resource is None or (obj.namespace == view.release.namespace and is_gone(view.namespace)):
            return True
        live = self.context.find(resource, obj)
        if text(live, "metadata", "deletionTimestamp"):
            self.terminating.add(obj)
        return live is None or obj in self.terminating

    def leave_out(self, obj: ObjectId, why: str, *, needed: bool = True) -> None:
        self.missing.pop(obj, None)
        self.unneeded.update(() if needed else [obj])
        self.left[obj] = why

    def add(self, obj: ObjectId, body: Json, origin: Origin) -> None:
        """Adds an object that the manifest does not list. Without the permit, the rest of the restore still goes on."""
        request = self.context.request
        if obj.namespace == self.context.view.release.namespace or request.outside_namespace:
            self.missing[obj] = Missing(body, origin)
        else:
            self.needs_permits.add(Permit.OUTSIDE_NAMESPACE)
            self.leave_out(
                obj, f"it is outside the release's namespace; {request.outside_permit} creates it{origin.value}"
            )

    def withhold_unusable(self) -> None:
        """Leaves out what the cluster would refuse or remove. Call it last: it depends on what else comes back."""
        defined = self._defined_kinds() | self.context.coming_kinds
        for obj, (body, _) in list(self.missing.items()):
            declared = declare(body, body)
            account = ObjectId(*ids.SERVICE_ACCOUNT, obj.namespace, declared.account)
            if obj.type not in defined and not self.context.discovery.serves(declared.api_version, obj.kind):
                self.leave_out(obj, f"the cluster does not serve it in {declared.api_version}")
            elif account.name and account not in self.missing and not self.context.find(SERVICE_ACCOUNTS, account):
                self.leave_out(obj, "Kubernetes removes the token of an account that is not there", needed=False)

    def links(self) -> Links:
        has_workloads = any(obj.type in ids.WORKLOADS for obj in self.missing)
        roles = (body for obj, body in self.manifest.items() if obj.kind in ("Role", "ClusterRole") and has_workloads)
        rights = (
            rule for role in roles for rule in mappings(role, "rules") if {"watch", "*"} & {*texts(rule, "verbs")}
        )
        return Links(
            defines=self._defined_kinds(),
            operates=frozenset(
                group for rule in rights for group in texts(rule, "apiGroups") if Kind(group, "").custom
            ),
            is_called=any(obj.type in (*ids.WEBHOOK_CONFIGURATIONS, ids.API_SERVICE) for obj in self.missing),
            owns=frozenset(self.missing.keys() & self.manifest.keys()),
            custom_kinds=frozenset(obj.type for obj in self.manifest if obj.type.custom),
            left_out=frozenset(self.left),
        )

    def _defined_kinds(self) -> frozenset[Kind]:
        return frozenset(defined_kind(each.body) for obj, each in self.missing.items() if obj.type == ids.CRD)

    def _consider(self, declared: DeclaredObject, body: Json) -> None:
        context = self.context
        obj, resource = context.discovery.locate(declared, self.target)
        self.manifest[obj] = body
        dropped = not self.source.record_steps and obj not in context.view.declared  # by a failed or stuck revision
        if dropped or not self.is_asked_for(obj) or self._has_done_its_work(obj, declared, body):
            return
        if self.lacks(resource, obj):
            self.missing[obj] = Missing(body, Origin.MANIFEST)
            if why := why_withheld(context, obj, body):
                self.leave_out(obj, why, needed=not runs_once(obj, body))
                if not runs_once(obj, body):
                    self.needs_volumes.append(obj)
                    self.needs_permits.add(Permit.VOLUMES)

    def _has_done_its_work(self, obj: ObjectId, declared: DeclaredObject, body: Json) -> bool:
        if obj.type in (ids.JOB, ids.POD):
            return declared.transient or self.context.memory.observed.saw_complete(obj)
        # An object that werf deletes only when it fails is meant to stay, so it comes back with a removed release.
        deleted_on_success = "succeeded" in text(body, "metadata", "annotations", ids.WERF_DELETE_POLICY)
        return declared.transient and (deleted_on_success or not self.source.record_steps)
