"""Makes the read requests of one scan or reconcile."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple, TypeVar

from guardian.core.fields import Json
from guardian.core.ids import CRD, Kind, group_of
from guardian.core.text import printable
from guardian.core.view import Gap, Read, Scope, Unseen
from guardian.kube.api import READ_TIMEOUT, Api, Resource
from guardian.kube.errors import ApiError, Forbidden, Unauthorized, Unreachable
from guardian.kube.stream import Text

T = TypeVar("T")

# This many characters nearly always tell the items of a list apart. Two items that begin alike only cost time.
_HEAD = 200


class _Known(NamedTuple):
    length: int
    hash: int
    digest: Any


class Digests:
    """A cache of the digests of list items, which recognises an item by the hash of its text."""

    def __init__(self) -> None:
        self._last: dict[object, dict[int, _Known]] = {}

    def reusing(self, subject: object, digest: Callable[[Json], T]) -> Callable[[Text], T]:
        """Returns an item reader for one listing of the subject. Items missing from that listing are forgotten."""
        old = self._last.get(subject, {})
        new = self._last[subject] = {}

        def reuse(text: Text) -> T:
            head = hash(text.ahead(_HEAD))
            known = old.get(head)
            if known and hash(text.ahead(known.length)) == known.hash:
                text.skip(known.length)
            else:
                item, source = text.item(), text.source()
                known = _Known(len(source), hash(source), digest(item))
            new[head] = known
            result: T = known.digest
            return result

        return reuse


# Up to this many things are read one by one. Past that, one list is cheaper.
FEW = 4
_MOST_NAMESPACES = 100  # past this many, one list of the whole cluster is cheaper than a list for each
_PROBE_TIMEOUT = 3


def is_cheaper_by_name(resource: Resource, count: int) -> bool:
    """Whether to read this many whole objects one by one. All of a cluster's CRDs are many megabytes."""
    return count <= FEW or resource.kind == CRD.kind


class Reader:
    """Lists objects, and records each failed read as a gap. A failed list returns no items at all."""

    def __init__(
        self,
        api: Api,
        scope: Scope,
        progress: Callable[[str], None] = lambda what: None,
        timeout: float = READ_TIMEOUT,
        digests: Digests | None = None,
    ) -> None:
        self._timeout, self._digests = timeout, digests
        self.api, self.scope, self._progress = api, scope, progress
        self.unknown: dict[str, Gap] = {}
        self.skipped: dict[str, Gap] = {}
        # A full scan sets these once it has listed the records. Until then, nothing is worth a list of everything.
        self.release_count = self.namespace_count = math.inf
        self._unanswered: dict[str, ApiError] = {}
        self._outage: ApiError | None = None

    def for_details(self) -> "Reader":
        """Returns a reader for what mostly adds to a message. It gives up sooner, and skips whatever fails."""
        reader = Reader(self.api, self.scope, self._progress, _PROBE_TIMEOUT)
        reader.unknown = reader.skipped = self.skipped
        return reader

    def namespaces_to_list(self, namespaces: Collection[str] | None = None) -> list[str | None]:
        """Returns where to list, to cover these namespaces or the whole scope. None stands for the whole cluster."""
        if namespaces is None:
            return list(self.scope.namespaces) or [None]
        few = len(namespaces) <= max(FEW, min(self.namespace_count / 4, _MOST_NAMESPACES))
        return [*sorted(namespaces)] if self.scope.namespaces or few else [None]

    def read(
        self,
        resource: Resource,
        namespace: str | None,
        digest: Callable[[Json], T | None],
        *,
        what: str = "",
        labels: str = "",
        fields: str = "",
        whole: bool = False,
        cached: bool = False,
        reusable: bool = False,
        optional: bool = False,
    ) -> list[T] | Unseen:
        """Lists a kind, and returns the digest of each item.

        A `reusable` digest depends on the item alone. An `optional` read is skipped if this user may not make it.
        """
        namespace = namespace if resource.namespaced else None
        what = (what or str(resource)) + (f" in {namespace}" if namespace else "")
        outside = bool(self.scope.namespaces) and namespace not in self.scope.namespaces

        def afresh(text: Text) -> T | None:
            return digest(text.item())

        each = self._digests.reusing((resource, namespace, labels), digest) if reusable and self._digests else afresh
        items = partial(self.api.items, labels=labels, fields=fields, whole=whole, cached=cached, timeout=self._timeout)

        def request() -> list[T]:
            return [digested for digested in items(resource, namespace, each=each) if digested is not None]

        read = Read("list", str(resource), namespace, Kind(group_of(resource.api_version), resource.kind))
        return self.attempt(what, request, read, optional=outside or optional)

    def attempt(
        self, what: str, request: Callable[[], T], read: Read | None = None, *, optional: bool = False
    ) -> T | Unseen:
        """Makes the request, unless the same request got no answer earlier, or the API server is down."""
        self._progress(what)
        error = self._outage or self._unanswered.get(what)
        if error is None:
            try:
                return request()
            except ApiError as failure:
                error = failure
            if isinstance(error, Unreachable | Unauthorized):
                self._unanswered[what] = error
                # One slow kind says nothing about the others, so a cheap request tests the server itself.
                if len(self._unanswered) > 1 and not self._server_answers():
                    self._outage = error
        forbidden = isinstance(error, Forbidden)
        reason = f"forbidden (403): this user lacks the right to {read}" if forbidden and read else str(error)
        skip = optional and forbidden
        (self.skipped if skip else self.unknown)[what] = Gap(printable(what, 300), printable(reason), read, forbidden)
        return Unseen.SKIPPED if skip else Unseen.UNKNOWN

    def why_skipped(self, resource: str, namespace: str | None = None) -> Gap:
        """Returns the gap of a read that gave `Unseen.SKIPPED`."""
        places = (resource, namespace), (resource, None)
        return next(g for g in self.skipped.values() if g.read and (g.read.resource, g.read.namespace) in places)

    def _server_answers(self) -> bool:
        try:
            self.api.get("/version", timeout=min(self._timeout, _PROBE_TIMEOUT))
        except ApiError as error:
            return not isinstance(error, Unreachable | Unauthorized)
        return True
