"""Turns the shared options into an API client, a store and rules, and connects them for one command."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from guardian.checks.read import stages
from guardian.commands import render
from guardian.core.errors import GuardianError
from guardian.core.fields import Json, text
from guardian.core.guard import Cause, Guard
from guardian.core.hints import Hints
from guardian.core.ids import API_VERSION, Cluster, ReleaseId
from guardian.core.record import Record
from guardian.core.report import Report
from guardian.core.text import some
from guardian.core.times import Clock
from guardian.core.view import Gap, ReleaseView, Scope, Snapshot
from guardian.kube.api import NAMESPACES, Api
from guardian.kube.clock import LocalClock
from guardian.kube.errors import ApiError
from guardian.kube.identity import identify, infer_namespace, is_denied
from guardian.kube.login import log_in
from guardian.read.reader import Reader
from guardian.read.records import list_records
from guardian.read.scan import Collector
from guardian.reconcile.reconciler import Reconciler
from guardian.reconcile.report import Views, as_guarded, make_report
from guardian.rules.decide import with_default_backup
from guardian.rules.load import load_rules, saved_rules
from guardian.rules.schema import Rules
from guardian.rules.sources import nearest
from guardian.store.base import DiskFull, Store, StoreError
from guardian.store.cache import MemoryCache
from guardian.store.choose import Use, open_store
from guardian.store.cluster import ClusterStore
from guardian.store.pulse import read_guard

_UNCONFIRMED = (
    "Cannot tell whether there is a namespace {}: no release is known in it, and neither the Namespaces nor its"
    " ConfigMaps could be listed."
)


class Inspection:
    """One command's reconciler, with its cache and views. It runs without a queue, and saves before it returns."""

    def __init__(self, session: "Session", cache: MemoryCache, scope: Scope, progress: Callable[[str], None]) -> None:
        self.cache, self.scope, self.clock, self.guard = cache, scope, cache.clock, session.guard
        self.rules, self._api, self.hints = session.rules(cache.store), session.api, session.hints
        self.collector, self.views = Collector(self._api, scope, stages(), progress), Views()
        self.save_error: StoreError | None = None
        self._backup_gaps: list[Gap] = []
        self._reconciler = Reconciler(
            self.collector,
            cache,
            self.views,
            rules=lambda: self.rules,
            hints=self.hints,
            clock=self.clock,
            unwatched=not cache.saving and self.guard.problem(Cause.DAEMON_DOWN) is not None,
        )

    def scan(self) -> Snapshot:
        """Reconciles the whole scope. A failure to save memory is reported as a gap, and hides no finding."""
        reading = self._reconciler.read()
        for release in reading.snapshot.views:
            self._reconciler.reconcile(reading, release)
        self._reconciler.finish_scan(reading)
        self._save()
        return reading.snapshot

    def keep_backups(self) -> None:
        if not (self.rules.backup or self.rules.rules) or self.save_error:
            return
        from guardian.backups.keeper import Backups

        backups = Backups(self._api, self.cache, rules=lambda: self.rules, clock=self.clock)
        try:
            views = {r: None if self.views.is_outdated(r) else view for r, view in self.views.all().items()}
            self._backup_gaps = backups.keep_all(views)
        except StoreError as error:
            self.save_error = error
        self._save()

    def refresh(self, release: ReleaseId) -> ReleaseView:
        """Reconciles one release, and returns what was read."""
        for _ in range(3):  # a daemon may save a verdict meanwhile
            self.cache.refresh(release)
            reading = self._reconciler.read([release])
            result = self._reconciler.reconcile(reading, release)
            self.cache.save(release)
            if not (result.failed and reading.snapshot.views[release].complete):
                break
        return reading.snapshot.views[release]

    def known(self) -> Collection[ReleaseId]:
        """Returns the releases that have records or a memory."""
        return [release for release, view in self.views.all().items() if view.records or release in self.cache]

    def view(self, release: ReleaseId) -> ReleaseView:
        return self.views.get(release) or ReleaseView(release)

    def report(self) -> Report:
        context = self._api.login.context
        report = make_report(
            self.cache, self.views, self.scope, self.hints, self.rules, context=context, now=self.clock.now()
        )
        unsaved = [Gap("the store", f"what this run found is not saved: {self.save_error}")] if self.save_error else []
        settings = self.cache.store.settings
        report = as_guarded(report, self.guard, settings.namespaces if settings else ())
        return replace(report, unknown=(*report.unknown, *self._backup_gaps, *unsaved))

    def _save(self) -> None:
        try:
            self.cache.save_all()
        except StoreError as error:
            self.save_error = error


class NoSuchRelease(GuardianError):
    """Every read succeeded, and none found the release."""


@dataclass
class Session:
    """One command's shared options. The cluster and the store are opened only when they are needed."""

    namespaces: tuple[str, ...]
    kubeconfig: str | None
    context: str | None
    rules_path: Path | None
    state: str
    cluster_name: str
    all_namespaces: bool = False  # -A was typed
    has_memory: bool = True  # False for a command that opens no store
    allows_absent_namespaces: bool = False
    guard: Guard = Guard()  # of the daemon whose store was opened last
    _remembered: set[ReleaseId] = field(default_factory=set)
    _stores: list[Store] = field(default_factory=list)

    @cached_property
    def api(self) -> Api:
        return Api(log_in(self.kubeconfig, self.context))

    @property
    def scope(self) -> Scope:
        return Scope(self.namespaces)

    @property
    def hints(self) -> Hints:
        context = self.api.login.context if self.api.login.kubeconfig else ""
        state = "" if self.state in ("auto", "none") else self.state
        cluster = self._stores[-1].cluster(self.cluster_name) if self._stores else Cluster(self.cluster_name)
        if not (context or self.has_memory):
            with suppress(ApiError):
                cluster = Cluster(self.cluster_name, identify(self.api).short)
        return Hints(context, self.kubeconfig or "", state, cluster)

    def require_cluster(self, wanted: str) -> None:
        """Raises an error unless the cluster has this id, by its namespace kube-system or by its daemon's store."""
        cluster = identify(self.api)
        if wanted == cluster.short:
            return
        # A daemon that may not read kube-system has an id of its own, and a user who may not can read the daemon's.
        with suppress(GuardianError):
            store = open_store(self.state, lambda: self.api, Use.READ, self.namespaces)
            store.close()
            if isinstance(store, ClusterStore) and wanted == store.cluster().id:
                return
        context = f"the context {self.api.login.context}"
        if cluster.uid:
            raise GuardianError(
                f"this command is for the cluster {wanted}, but {context} leads to {cluster.short};"
                " choose the right one with --context"
            )
        raise GuardianError(
            f"this command is for the cluster {wanted}, and this user cannot confirm that {context} leads there;"
            " make sure that it does, and leave out --cluster-id"
        )

    def cache(self, use: Use, *, reports_guard: bool = False) -> MemoryCache:
        """Opens the store, and says so if its daemon is down, unless the command itself `reports_guard`."""
        store = open_store(self.state, lambda: self.api, use, self.namespaces)
        self._stores.append(store)
        if store.remark:
            render.note(store.remark)
        hints = self.hints if isinstance(store, ClusterStore) else Hints()  # A state file is read without a cluster.
        self.guard = read_guard(store, hints, await_standby=reports_guard)
        if not reports_guard and (down := self.guard.problem(Cause.DAEMON_DOWN)):
            render.note(down.message)
        cache = MemoryCache(store, self._clock(store, use), self.namespaces, saving=not self._only_reads(store, use))
        self._remembered = {*cache.memories(), *store.unreadable}
        return cache

    def _only_reads(self, store: Store, use: Use) -> bool:
        """The right to read the daemon's store must not take repairs away from someone who could do them without it."""
        if not isinstance(store, ClusterStore):
            return False
        if use is Use.REPAIR and self.state == "auto":
            return is_denied(self.api, "update", "configmaps", store.namespace)
        return use is Use.CHECK

    def _clock(self, store: Store, use: Use) -> Clock:
        """Returns the API server's clock if a daemon uses the store, so that the command and the daemon agree."""
        return self.api.clock if store.settings and not use.only_reads else LocalClock()

    def rules(self, store: Store) -> Rules:
        """Returns the rules of --rules, or else those that a daemon has saved in the store."""
        if self.rules_path is None and store.settings:
            return saved_rules(store.settings.rules, store.name)
        if isinstance(store, ClusterStore) and store.settings:  # Only the daemon takes this store's backups.
            with suppress(GuardianError):  # --rules is the way out if the saved ones cannot be read.
                return with_default_backup(self._given_rules, saved_rules(store.settings.rules, store.name).backup)
        return self._given_rules

    @cached_property
    def _given_rules(self) -> Rules:
        return load_rules(self.rules_path)

    def inspect(
        self,
        name: str = "",
        selector: str = "",
        progress: Callable[[str], None] = lambda what: None,
        use: Use = Use.CHECK,
    ) -> Inspection:
        _ = self._given_rules  # A mistake in the rules is reported before the cluster is asked.
        try:
            cache, unsaved = self.cache(use), None
        except DiskFull as error:
            if use is not Use.CHECK:
                raise
            cache, unsaved = MemoryCache(Store(), LocalClock()), error  # a full disk must not hide the findings
        inspection = Inspection(self, cache, Scope(self.namespaces, name, selector), progress)
        inspection.save_error = unsaved
        return inspection

    def recorded_releases(self) -> tuple[dict[ReleaseId, Record], list[Gap]]:
        """Returns the newest record of each release in scope, and the lists that failed."""
        reader = Reader(self.api, self.scope)
        found = list_records(reader, None, cached=False).found
        return {release: records[-1] for release, records in found.items()}, list(reader.unknown.values())

    def require_guarded(self, store: Store, namespaces: Collection[str]) -> None:
        """Raises an error if the store's daemon would never read a note on these namespaces."""
        if problem := _unguarded(store, namespaces):
            raise GuardianError(problem)

    def memory_problem(self, store: Store, name: str = "") -> str:
        """Says why what the store holds is not the whole answer for the scope. Empty if it is."""
        scope, remembered = Scope(self.namespaces, name), {release.namespace for release in self._remembered}
        unreadable = (
            f"cannot read the stored document of {r}: {why}" for r, why in store.unreadable.items() if scope.covers(r)
        )
        return (
            store.doubt
            or next(unreadable, "")
            or " ".join(self.absent_namespaces(()))
            or _unguarded(store, set(self.namespaces) - remembered)
        )

    def lost_backups(self, cache: MemoryCache) -> set[ReleaseId]:
        """Returns the releases whose memory notes a backup that the store no longer holds, and says so."""
        noted = {r for r, memory in cache.memories().items() if memory.backup and self.scope.covers(r)}
        try:
            lost = noted - cache.store.backup_versions().keys() if noted else set()
        except StoreError as error:
            render.note(f"The backups are shown as the store notes them, and were not seen: {error}")
            return set()
        if lost:
            render.note(f"The backup of {some(sorted(lost), 10)} has been deleted from the store.")
        return lost

    @property
    def access_note(self) -> str:
        """What is left out because a daemon's store may exist and is not used, and what to do. Otherwise empty."""
        return self._stores[-1].doubt if self._stores else ""

    def note_access(self) -> None:
        if self.access_note:
            render.note(self.access_note)

    def json_heading(self, store: Store) -> Json:
        return {"apiVersion": API_VERSION, "cluster": str(store.cluster(self.cluster_name)) or None}

    def require_namespaces(self, seen: Iterable[ReleaseId]) -> None:
        """Raises an error if a namespace of -n is neither known to exist nor remembered."""
        if not self.allows_absent_namespaces and (absent := self.absent_namespaces(seen)):
            raise GuardianError(" ".join(absent))

    def absent_namespaces(self, seen: Iterable[ReleaseId]) -> list[str]:
        """Returns a sentence on each namespace of -n that has no seen or remembered release, and may not exist."""
        empty = set(self.namespaces) - {release.namespace for release in (*seen, *self._remembered)}
        if not (empty and "api" in self.__dict__):  # A state file can be read without a cluster.
            return []
        try:
            names = tuple(text(item, "metadata", "name") for item in self.api.items(NAMESPACES))
        except ApiError:
            return [
                f"There is no namespace {name}." if exists is False else _UNCONFIRMED.format(name)
                for name in sorted(empty)
                if not (exists := infer_namespace(self.api, name))
            ]
        near = {name: nearest(name, names) for name in sorted(empty - set(names))}
        return [
            f"There is no namespace {name}." + (f" Did you mean {other}?" if other else "")
            for name, other in near.items()
        ]

    def find_release(self, name: str, candidates: Iterable[ReleaseId], unknown: Iterable[Gap] = ()) -> ReleaseId:
        """Returns the only candidate with this name in scope. Raises GuardianError if there is none, or several."""
        candidates = list(candidates)
        namespace, _, name = name.rpartition("/")
        scope = Scope((namespace,) if namespace else self.namespaces, name)
        found = sorted(set(filter(scope.covers, candidates)))
        if len(found) > 1:
            namespaces = ", ".join(release.namespace for release in found)
            raise GuardianError(f"several namespaces hold a release named {name}: {namespaces}; choose one with -n")
        if found:
            self.require_namespaces(candidates)  # The release that is meant may be in the misspelt one.
            return found[0]
        for gap in unknown:
            raise self.read_error(gap)
        where = f"namespace {namespace}" if namespace else self.anywhere
        raise self.no_such_release(f"no release named {name} is known in {where}")

    def no_such_release(self, problem: str) -> NoSuchRelease:
        return NoSuchRelease(
            ". ".join(filter(None, [problem, " ".join([*self.absent_namespaces(()), self.access_note]).strip()]))
        )

    def read_error(self, gap: Gap) -> GuardianError:
        advice = "; if your rights cover one namespace, pass -n" if gap.is_forbidden and not self.namespaces else ""
        return GuardianError(f"cannot read {gap.what}: {gap.reason}{advice}")

    @property
    def scope_name(self) -> str:
        if not self.namespaces:
            return "all namespaces"
        return f"namespace{'s' * (len(self.namespaces) > 1)} {', '.join(self.namespaces)}"

    @property
    def anywhere(self) -> str:
        """The scope's name, for a sentence on what it lacks."""
        return self.scope_name if self.namespaces else "any namespace"

    def close(self) -> None:
        for store in self._stores:
            store.close()


def _unguarded(store: Store, namespaces: Collection[str]) -> str:
    guarded = store.settings.namespaces if store.settings else ()
    if guarded and not set(namespaces) <= set(guarded):
        return f"the daemon of {store.name} guards only {', '.join(guarded)}; choose another with --state"
    return ""
