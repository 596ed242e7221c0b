"""One look at the cluster, in as many rounds as it takes for the releases to hold still."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

from guardian.collect.digests import Digests
from guardian.collect.reader import Reader
from guardian.collect.records import Bodies
from guardian.collect.round import Round
from guardian.kube.api import Api, Resource
from guardian.kube.discovery import Discovery
from guardian.model.ids import Kind, ReleaseId
from guardian.model.memory import Memory
from guardian.model.record import Body
from guardian.model.snapshot import ReleaseView, Scope, Snapshot, Unseen

_ROUNDS = 3  # a release that Helm is working on gets this many chances to hold still
_RECENT = 10


class Collector:
    def __init__(self, api: Api, scope: Scope, progress: Callable[[str], None] = lambda what: None) -> None:
        self.api, self.scope, self._progress = api, scope, progress
        self._bodies = Bodies()
        self.digests: Digests | None = None  # worth their memory only to someone who scans again
        self._discovery: Discovery | None = None
        self.resources: dict[Kind, Resource] = {}  # of the kinds that were looked at

    def collect(
        self,
        memories: Mapping[ReleaseId, Memory],
        expected: Collection[ReleaseId] = (),
        only: Collection[ReleaseId] | None = None,
    ) -> Snapshot:
        """The whole scope, or `only` these releases."""
        reader = Reader(self.api, self.scope, self._progress, digests=self.digests)
        first = Round(reader, self._bodies, memories, only)
        first.run(expected, partial(self._discover, reader, reuse=only is not None))
        self.resources.update(first.resources)
        views, moving = first.views, first.moving
        for _ in range(_ROUNDS - 1):
            if moving:
                again = Round(reader, self._bodies, memories, moving)
                again.run((), partial(self._discover, reader, reuse=True))
                views.update(again.views)
                moving = again.moving
        if only is None and first.index.listed:
            self._bodies.keep_only(first.index.found)
        if reader.unknown:
            self._discovery = None  # a kind may have gone
        gaps = tuple(reader.unknown.values()), tuple(reader.skipped.values())
        unsettled = frozenset(release for release, view in views.items() if not view.complete)
        return Snapshot(views, *gaps, first.index.listed, unsettled)

    def recent_bodies(self, view: ReleaseView) -> dict[int, Body]:
        """Of its newest records, by revision."""
        bodies, records = Bodies(), view.records[-_RECENT:]
        bodies.fetch(Reader(self.api, self.scope, self._progress), records, cached=False)
        return {record.revision: body for record in records if (body := bodies.of(record))}

    def _discover(self, reader: Reader, *, reuse: bool) -> Discovery | None:
        if reuse and (known := self._discovery) and not known.has_asked:
            return known
        found = reader.attempt("the list of APIs", lambda: Discovery(self.api))
        discovery = self._discovery = None if isinstance(found, Unseen) else found
        return discovery
