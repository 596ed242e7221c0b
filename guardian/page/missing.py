"""The page for an address that names nothing."""

from collections.abc import Sequence

from guardian.page.data import PageData
from guardian.page.render import render
from guardian.rules.mistakes import nearest

_MOST_SUGGESTED = 10


def missing_page(data: PageData, parts: Sequence[str], root: str) -> str:
    """Suggests the releases whose name is in the address, or is nearest to the address's end."""
    words = [part[:100].casefold() for part in parts[-4:]]
    releases = [row.summary.release for row in data.rows]
    meant = [release for release in releases if release.name in words]
    is_release = len(parts) == 3 and parts[0] == "releases"
    if is_release and not meant:
        neighbours = [release for release in releases if release.namespace == words[1]]
        name = nearest(words[2], tuple(release.name for release in neighbours))
        meant = [release for release in neighbours if release.name == name]
    meant.sort(key=lambda release: release.namespace not in words)
    asked = "/".join(parts[1:]) if is_release else ""
    return render("missing.html", data, {}, root=root, release=asked, suggested=meant[:_MOST_SUGGESTED])
