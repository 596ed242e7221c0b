"""What this process last read of each release. Unlike memory, none of it is stored."""

from collections import defaultdict
from collections.abc import Container

from guardian.model.ids import ReleaseId
from guardian.model.snapshot import Gap, ReleaseView
from guardian.model.text import some


class Views:
    """The latest view of each release. Only the worker that holds a release writes its entry, so no lock is needed."""

    def __init__(self) -> None:
        self._latest: dict[ReleaseId, ReleaseView] = {}
        self._unread: set[ReleaseId] = set()
        self._blind_spots: dict[ReleaseId, tuple[Gap, ...]] = {}
        # What the last full scan could not read.
        self.failed: tuple[Gap, ...] = ()
        self.skipped: tuple[Gap, ...] = ()

    @property
    def unknown(self) -> tuple[Gap, ...]:
        """Everything that could hide a problem in the whole scope."""
        return self.unknown_for(self._blind_spots)

    def unknown_for(self, releases: Container[ReleaseId]) -> tuple[Gap, ...]:
        """Returns the last scan's failed reads, and the blind spots of these releases. Each read is named once."""
        alike: dict[str, list[Gap]] = defaultdict(list, {gap.what: [gap] for gap in self.failed})
        for release, gaps in sorted(self._blind_spots.copy().items()):
            for gap in gaps if release in releases else ():
                alike[gap.what].append(gap._replace(releases=(release,)))
        return tuple(map(_merged, alike.values()))

    def get(self, release: ReleaseId) -> ReleaseView | None:
        return self._latest.get(release)

    def all(self) -> dict[ReleaseId, ReleaseView]:
        return self._latest.copy()

    def is_outdated(self, release: ReleaseId) -> bool:
        """Whether the last try to read the release failed, so that its view is an earlier one."""
        return release in self._unread

    def put(self, view: ReleaseView, blind_spots: tuple[Gap, ...] = ()) -> None:
        if blind_spots:
            self._blind_spots[view.release] = blind_spots
        else:
            self._blind_spots.pop(view.release, None)
        if view.known:
            self._latest[view.release] = view
            self._unread.discard(view.release)
        else:
            self._latest.setdefault(view.release, view)
            self._unread.add(view.release)

    def drop(self, release: ReleaseId) -> None:
        self._latest.pop(release, None)
        self._blind_spots.pop(release, None)
        self._unread.discard(release)

    def clear(self) -> None:
        self._latest.clear()
        self._unread.clear()
        self._blind_spots.clear()


def _merged(gaps: list[Gap]) -> Gap:
    releases = tuple(dict.fromkeys(release for gap in gaps for release in gap.releases))
    checks = tuple(sorted({check for gap in gaps for check in gap.checks}))
    effect = f", so {some(releases)} cannot be checked for {some(checks, 10)}" if checks else ""
    return gaps[0]._replace(reason=gaps[0].reason + effect, releases=releases, checks=checks)
