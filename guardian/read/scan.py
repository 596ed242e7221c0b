"""Reads the cluster into a snapshot. A release whose records change during the read is read again."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from guardian.core.ids import Kind, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body
from guardian.core.view import ReleaseView, Scope, Snapshot, Unseen
from guardian.kube.api import Api, Resource
from guardian.kube.discovery import Discovery
from guardian.read.reader import Digests, Reader
from guardian.read.records import Bodies
from guardian.read.round import Round, Stage

_ROUNDS = 3  # A release whose records keep changing is read at most this many times.
_RECENT = 10


class Collector:
    """Reads the releases of one scope. It caches record bodies and API discovery between reads."""

    def __init__(
        self,
        api: Api,
        scope: Scope,
        stages: Sequence[Stage],
        progress: Callable[[str], None] = lambda what: None,
        digests: Digests | None = None,
    ) -> None:
        """`digests` cost memory and speed up only later scans, so a command passes none."""
        self._api, self.scope, self._progress, self._digests = api, scope, progress, digests
        self._bodies, self._stages = Bodies(), stages
        self._discovery: Discovery | None = None
        self.resources: dict[Kind, Resource] = {}  # These are the resources of the kinds that were read.

    def collect(
        self,
        memories: Mapping[ReleaseId, Memory],
        expected: Collection[ReleaseId],
        only: Collection[ReleaseId] | None,
        quiet: Mapping[ReleaseId, ReleaseView],
    ) -> Snapshot:
        """Reads the whole scope, or `only` these releases. It leaves out each `quiet` view that still holds."""
        reader = Reader(self._api, self.scope, self._progress, digests=self._digests)
        first = Round(reader, self._bodies, self._stages, memories, only)
        first.run(expected, partial(self._discover, reader, reuse=only is not None), quiet)
        self.resources.update(first.resources)
        views, changing = first.views, first.changing
        for _ in range(_ROUNDS - 1):
            if changing:
                again = Round(reader, self._bodies, self._stages, memories, changing)
                again.run((), partial(self._discover, reader, reuse=True), {})
                views.update(again.views)
                changing = again.changing
        if only is None and first.index.listed:
            self._bodies.keep_only(first.index.found)
            for stage in self._stages:
                stage.keep_only(first.index.found)
        if gaps := tuple(reader.unknown.values()):
            self._discovery = None  # a kind may have gone
            views = {release: view if view.complete else replace(view, gaps=gaps) for release, view in views.items()}
        return Snapshot(views, gaps, tuple(reader.skipped.values()), first.index.listed)

    def recent_bodies(self, view: ReleaseView) -> dict[int, Body]:
        """Returns the bodies of the release's newest records, by revision."""
        bodies, records = Bodies(), view.records[-_RECENT:]
        bodies.fetch(Reader(self._api, self.scope, self._progress), records, cached=False)
        return {record.revision: body for record in records if (body := bodies.of(record))}

    def _discover(self, reader: Reader, *, reuse: bool) -> Discovery | None:
        if reuse and (known := self._discovery) and not known.may_be_outdated:
            return known
        found = reader.attempt("the list of APIs", lambda: Discovery(self._api))
        discovery = self._discovery = None if isinstance(found, Unseen) else found
        return discovery
