"""Works out the operation that Helm would run: from which revision, to which manifest, and with which hooks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from guardian.commands.plan.arguments import Arguments
from guardian.commands.plan.helm import Helm, Unserved
from guardian.commands.plan.live import LiveReader
from guardian.commands.plan.model import Candidate, CannotTell, Hook, Risk, Verb, WouldFail
from guardian.core.fields import Json, mappings, text, texts
from guardian.core.ids import CLAIM, ObjectId, ReleaseId, namespace_id
from guardian.core.record import PENDING, DeclaredObject, Driver, Record
from guardian.helm.change import Revision
from guardian.helm.codec import inflate, read_header, unwrap
from guardian.helm.objects import manifest_objects
from guardian.kube.api import RECORDS, Api
from guardian.kube.errors import Forbidden


def read_history(api: Api, release: ReleaseId, driver: Driver) -> list[Record]:
    """Returns the release's records, oldest first."""
    try:
        items = list(api.items(RECORDS[driver], release.namespace, labels=f"owner=helm,name={release.name}"))
    except Forbidden:
        raise CannotTell(f"This user lacks the right to list {RECORDS[driver]} in {release.namespace}.") from None
    return sorted(filter(None, (read_header(item, driver) for item in items)), key=lambda record: record.revision)


def real_verb(arguments: Arguments, history: Sequence[Record]) -> Verb:
    is_absent = not history or history[-1].status == "uninstalled"
    return Verb.INSTALL if arguments.has("install") and is_absent else arguments.verb


def starting_point(arguments: Arguments, history: Sequence[Record]) -> Record | None:
    """Returns the record whose manifest Helm takes as the old one. Raises if the history forbids the operation."""
    verb, last = real_verb(arguments, history), history[-1] if history else None
    if verb is Verb.INSTALL:
        may_replace = arguments.has("replace") or arguments.has("install")
        if last and not (may_replace and last.status in ("uninstalled", "failed")):
            raise _locked(f"The name is in use: revision {last.revision} is {last.status}.", "Use upgrade --install.")
        return None
    if last is None:
        if verb is Verb.UNINSTALL and arguments.has("ignore-not-found"):
            return None
        raise _locked("There is no such release.", "Check the namespace and the context, or use upgrade --install.")
    if verb is Verb.UNINSTALL and last.status == "uninstalled":
        if arguments.has("keep-history"):
            raise _locked("The release is already uninstalled.", "Leave out --keep-history to delete its records.")
        return None
    if verb is not Verb.UPGRADE:
        return last
    if last.status in PENDING:
        raise _locked(f"Revision {last.revision} is {last.status}.", "If no Helm is at work, run guardian repair.")
    deployed = [record for record in history if record.status == "deployed"]
    if not deployed and last.status not in ("failed", "superseded"):
        raise _locked(f"No revision is deployed: the last is {last.status}.", "guardian explain says what to do.")
    return deployed[-1] if deployed else last


def _locked(message: str, hint: str) -> WouldFail:
    return WouldFail(Risk("locked", None, message, hint))


@dataclass(frozen=True, repr=False)
class _WithAllCrds(Revision):
    """An install with the crds/ of its subcharts, which no record holds."""

    rendered: Mapping[ObjectId, Json] = field(default_factory=dict)  # with the CRDs of the manifest

    @cached_property
    def crds(self) -> Mapping[ObjectId, Json]:
        return {obj: body for obj, body in self.rendered.items() if obj not in self.manifest.objects}


class CandidateReader:
    def __init__(self, arguments: Arguments, helm: Helm, reader: LiveReader, release: ReleaseId, driver: Driver):
        self._arguments, self._helm, self._reader = arguments, helm, reader
        self._release, self._driver = release, driver

    def read(self, dry_run: Future[Json] | None) -> Candidate:
        """`dry_run` is that of an install or upgrade, which has run meanwhile."""
        arguments, release = self._arguments, self._release
        history = read_history(self._reader.api, release, self._driver) if release.name else []
        verb, start = real_verb(arguments, history), starting_point(arguments, history)
        current, target = start and self._open(start), None
        if dry_run:
            target = self._rendered(dry_run.result, verb)
            release = release._replace(name=release.name or text(target.record, "name"))
            if history:  # An install's dry run does not look at the records that an uninstall has kept.
                target = replace(target, record=target.record | {"version": history[-1].revision + 1})
        elif verb is Verb.ROLLBACK:
            target = self._rolled_back(history)
        owner = target or current
        candidate = Candidate(
            verb=verb,
            release=release,
            helm=self._helm.version[0],
            server_side=self._is_server_side(verb, target),
            flags=arguments.flags,
            driver=self._driver,
            current=current,
            target=target,
            hooks=tuple(self._hooks(owner.record, verb)) if owner and not arguments.flags.no_hooks else (),
            live={},
            pruned=self._pruned(verb, history, start),
        )
        bodies = {hook.object: hook.body for hook in candidate.hooks}
        bodies |= {**(target.crds if target else {}), **candidate.old, **candidate.new}
        live = self._reader.read(bodies, {obj.type: text(body, "apiVersion") for obj, body in bodies.items()})
        # Whoever may deploy to a namespace often may not read the Namespace itself.
        live |= self._reader.read({namespace_id(release.namespace)} - bodies.keys(), optional=True)
        numbered = {claim for obj in candidate.new for claim in candidate.new_claims(obj)}
        live |= self._reader.read(numbered)
        # No record says what password the data on a claim of an earlier install knows. A random one cannot be it.
        taken_up = (obj for obj in (*numbered, *candidate.new) if obj.type == CLAIM and obj not in candidate.old)
        has_old_data = any(text(live.get(claim), "status", "phase") == "Bound" for claim in taken_up)
        if dry_run and has_old_data and any(obj.kind == "Secret" for obj in candidate.new):
            self._helm.require_no_pipe()
            candidate = replace(candidate, twin=self._rendered(self._helm.dry_run, verb))
        return replace(candidate, live=live, unread=frozenset(self._reader.unread))

    def _locate(self, declared: DeclaredObject) -> ObjectId:
        return self._reader.discovery.locate(declared, self._release.namespace)[0]

    def _open(self, record: Record) -> Revision:
        if item := self._reader.api.find(RECORDS[record.driver], record.release.namespace, record.name):
            return Revision(inflate(unwrap(item, record.driver)), self._locate, record.created)
        raise CannotTell(f"Revision {record.revision} was deleted while the plan was made.")

    def _rendered(self, dry_run: Callable[[], Json], verb: Verb) -> Revision:
        try:
            record = dry_run()
        except Unserved:
            if verb is not Verb.INSTALL:
                raise
            # The real install creates the chart's crds/ first, and its dry run does not.
            crds = self._helm.crds(self._capabilities)
            if self._release.name:
                return _WithAllCrds(self._helm.template(self._capabilities), self._locate, rendered=crds)
            if crds:
                raise CannotTell("The chart may use its own CRDs. To plan that, give the release a name.") from None
            raise
        if verb is Verb.INSTALL and mappings(record, "chart", "metadata", "dependencies"):
            with suppress(CannotTell):  # Most subcharts have no CRD.
                return _WithAllCrds(record, self._locate, rendered=self._helm.crds(self._capabilities))
        return Revision(record, self._locate)

    @cached_property
    def _capabilities(self) -> list[str]:
        """The flags that describe the cluster to `helm template`."""
        kubernetes, apis = text(self._reader.api.get("/version"), "gitVersion"), self._reader.discovery.api_versions()
        return [f"--kube-version={kubernetes}", *(f"--api-versions={api}" for api in apis)]

    def _rolled_back(self, history: Sequence[Record]) -> Revision:
        last = history[-1].revision
        wanted = int("".join(self._arguments.operands[1:]) or 0) or last - 1
        record = next((each for each in history if each.revision == wanted), None)
        if record is None:
            raise _locked(f"There is no revision {wanted}.", "helm history lists those that Helm has kept.")
        new = {"version": last + 1, "info": {"description": f"Rollback to {wanted}"}}
        return Revision(self._open(record).record | new, self._locate)

    def _pruned(self, verb: Verb, history: Sequence[Record], start: Record | None) -> int | None:
        if verb is Verb.UNINSTALL and history and not start:  # Only its records are left to delete.
            return history[0].revision
        if verb in (Verb.INSTALL, Verb.UNINSTALL):
            return None
        given = self._arguments.value("history-max", "HELM_MAX_HISTORY") or "10"
        most = int(given) if given.isdecimal() else 0
        deployed = [record for record in history if record.status == "deployed"][-1:]
        spare = (record.revision for record in history if record not in deployed)
        return next(spare, None) if 0 < most <= len(history) else None

    def _is_server_side(self, verb: Verb, target: Revision | None) -> bool:
        chosen = self._arguments.value("server-side").lower()
        if self._helm.version < (4, 0) or chosen in ("false", "f", "0"):
            return False
        return not target or verb is Verb.INSTALL or chosen == "true" or text(target.record, "apply_method") == "ssa"

    def _hooks(self, record: Json, verb: Verb) -> Iterator[Hook]:
        hooks = sorted(mappings(record, "hooks"), key=lambda hook: (hook.get("weight") or 0, text(hook, "name")))
        for event in (f"{when}-{verb.operation.value}" for when in ("pre", "post")):
            for hook in (hook for hook in hooks if event in texts(hook, "events")):
                policies = texts(hook, "delete_policies") or ("before-hook-creation",)
                for declared, body in manifest_objects(text(hook, "manifest")):
                    yield Hook(self._locate(declared), body, event, policies)
