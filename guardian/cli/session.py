"""Turns the shared options into an API client, a store and rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from guardian.cli.inspection import Inspection
from guardian.detect.hints import Hints
from guardian.kube.api import Api
from guardian.kube.clock import LocalClock
from guardian.kube.login import log_in
from guardian.model.clock import Clock
from guardian.model.errors import GuardianError
from guardian.model.ids import Cluster, ReleaseId
from guardian.model.memory import Memory
from guardian.model.snapshot import Gap, Scope
from guardian.rules.load import load_rules, saved_rules
from guardian.store.base import DiskFull, Store
from guardian.store.cache import MemoryCache
from guardian.store.choose import Use, open_store
from guardian.store.cluster import ClusterStore


@dataclass
class Session:
    """One command's shared options. The cluster and the store are opened only when they are needed."""

    namespaces: tuple[str, ...]
    kubeconfig: str | None
    context: str | None
    rules_path: Path | None
    state: str
    cluster_name: str
    _stores: list[Store] = field(default_factory=list)

    @cached_property
    def api(self) -> Api:
        return Api(log_in(self.kubeconfig, self.context))

    @property
    def hints(self) -> Hints:
        context = self.api.login.context if self.api.login.kubeconfig else ""
        state = "" if self.state in ("auto", "none") else self.state
        cluster = self._stores[-1].cluster(self.cluster_name) if self._stores else Cluster(self.cluster_name)
        return Hints(context, self.kubeconfig or "", state, cluster)

    def cache(self, use: Use) -> MemoryCache:
        store = open_store(self.state, lambda: self.api, use)
        self._stores.append(store)
        saving = not (use is Use.CHECK and isinstance(store, ClusterStore))
        return MemoryCache(store, self._clock(store, use), self.namespaces, saving=saving)

    def _clock(self, store: Store, use: Use) -> Clock:
        """Returns the API server's clock if a daemon uses the store, so that the command and the daemon agree."""
        return self.api.clock if store.settings and use is not Use.READ else LocalClock()

    def inspect(
        self,
        name: str = "",
        selector: str = "",
        progress: Callable[[str], None] = lambda what: None,
        use: Use = Use.CHECK,
    ) -> Inspection:
        rules = load_rules(self.rules_path)
        try:
            cache, unsaved = self.cache(use), None
        except DiskFull as error:
            if use is not Use.CHECK:
                raise
            cache, unsaved = MemoryCache(Store(), LocalClock()), error  # a full disk must not hide the findings
        if self.rules_path is None and (settings := cache.store.settings):
            rules = saved_rules(settings.rules, cache.store.name)
        scope, clock = Scope(self.namespaces, name, selector), self._clock(cache.store, use)
        inspection = Inspection(
            self.api, cache, scope=scope, rules=rules, hints=self.hints, clock=clock, progress=progress
        )
        inspection.save_error = unsaved
        return inspection

    def remembered(self, inspection: Inspection, suffices: Callable[[Memory], bool]) -> ReleaseId:
        """Returns the one release in scope.

        It scans only if no memory satisfies `suffices`, because this command's rules may differ from the daemon's.
        """
        memories = {r: memory for r, memory in inspection.cache.memories().items() if inspection.scope.covers(r)}
        store = inspection.cache.store
        guarded = store.settings.namespaces if store.settings else ()
        if guarded and not set(self.namespaces) <= set(guarded):
            raise GuardianError(
                f"the daemon of {store.name} guards only {', '.join(guarded)}; choose another with --state"
            )
        if not any(map(suffices, memories.values())):
            inspection.scan()
        found = self.find_release(inspection.scope.name, [*memories, *inspection.known()], inspection.views.unknown)
        if found in store.unreadable:
            raise GuardianError(store.unreadable[found])
        return found

    def find_release(self, name: str, candidates: Iterable[ReleaseId], unknown: Iterable[Gap] = ()) -> ReleaseId:
        """Returns the only candidate with this name in scope. Raises GuardianError if there is none, or several."""
        found = sorted({release for release in candidates if Scope(self.namespaces, name).covers(release)})
        if len(found) > 1:
            namespaces = ", ".join(release.namespace for release in found)
            raise GuardianError(f"several namespaces hold a release named {name}: {namespaces}; choose one with -n")
        if found:
            return found[0]
        for gap in unknown:
            raise self.read_error(gap)
        raise GuardianError(f"no release named {name} is known in {self.scope_name}")

    def read_error(self, gap: Gap) -> GuardianError:
        advice = (
            "; if your rights cover one namespace, pass -n" if "(403)" in gap.reason and not self.namespaces else ""
        )
        return GuardianError(f"cannot read {gap.what}: {gap.reason}{advice}")

    @property
    def scope_name(self) -> str:
        if not self.namespaces:
            return "all namespaces"
        return f"namespace{'s' * (len(self.namespaces) > 1)} {', '.join(self.namespaces)}"

    def close(self) -> None:
        for store in self._stores:
            store.close()
