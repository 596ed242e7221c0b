"""What this process last read of each release. Unlike memory, none of it is stored."""

from guardian.model.ids import ReleaseId
from guardian.model.snapshot import Gap, ReleaseView


class Views:
    """The latest view of each release. Only the worker that holds a release writes its entry, so no lock is needed."""

    def __init__(self) -> None:
        self._latest: dict[ReleaseId, ReleaseView] = {}
        self._unread: set[ReleaseId] = set()
        # What the last full scan could not read.
        self.unknown: tuple[Gap, ...] = ()
        self.skipped: tuple[Gap, ...] = ()

    def get(self, release: ReleaseId) -> ReleaseView | None:
        return self._latest.get(release)

    def all(self) -> dict[ReleaseId, ReleaseView]:
        return self._latest.copy()

    def is_outdated(self, release: ReleaseId) -> bool:
        """Whether the last try to read the release failed, so that its view is an earlier one."""
        return release in self._unread

    def put(self, view: ReleaseView) -> None:
        if view.known:
            self._latest[view.release] = view
            self._unread.discard(view.release)
        else:
            self._latest.setdefault(view.release, view)
            self._unread.add(view.release)

    def drop(self, release: ReleaseId) -> None:
        self._latest.pop(release, None)
        self._unread.discard(release)

    def clear(self) -> None:
        self._latest.clear()
        self._unread.clear()
