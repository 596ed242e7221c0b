"""The reads of one scan. A read that fails gives no items at all, and is written down."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from guardian.collect.digests import Digests
from guardian.kube.api import READ_TIMEOUT, Api, Resource
from guardian.kube.errors import ApiError, Forbidden, Unauthorized, Unreachable
from guardian.kube.stream import Text
from guardian.model.fields import Json
from guardian.model.snapshot import Gap, Scope, Unseen
from guardian.model.text import printable

T = TypeVar("T")

# Up to this many things are read one by one. Past it one wider list is cheaper, and keeps the requests bounded.
FEW = 4
_MOST_FAILURES = 2  # timeouts or broken connections, before the scan stops asking


class Reader:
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
        self._strikes = 0
        self._last_error: ApiError | None = None

    def namespaces_to_list(self, namespaces: Collection[str] | None = None) -> list[str | None]:
        """Where to list, to cover these namespaces or the whole scope. None is the whole cluster."""
        if namespaces is None:
            return list(self.scope.namespaces) or [None]
        return [*sorted(namespaces)] if self.scope.namespaces or len(namespaces) <= FEW else [None]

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
    ) -> list[T] | Unseen:
        namespace = namespace if resource.namespaced else None
        what = (what or str(resource)) + (f" in {namespace}" if namespace else "")
        outside = bool(self.scope.namespaces) and namespace not in self.scope.namespaces

        def afresh(text: Text) -> T | None:
            return digest(text.item())

        # Reusable means that the digest depends on the object alone.
        each = self._digests.reusing((resource, namespace, labels), digest) if reusable and self._digests else afresh
        items = partial(self.api.items, labels=labels, fields=fields, whole=whole, cached=cached, timeout=self._timeout)

        def request() -> list[T]:
            return [digested for digested in items(resource, namespace, each=each) if digested is not None]

        return self.attempt(what, request, outside=outside)

    def attempt(self, what: str, request: Callable[[], T], *, outside: bool = False) -> T | Unseen:
        self._progress(what)
        try:
            if self._last_error and self._strikes >= _MOST_FAILURES:
                raise self._last_error.with_traceback(None)
            return request()
        except ApiError as error:
            if isinstance(error, Unreachable | Unauthorized):
                self._strikes += 1
                self._last_error = error
            skip = outside and isinstance(error, Forbidden)
            (self.skipped if skip else self.unknown)[what] = Gap(printable(what, 300), str(error))
            return Unseen.SKIPPED if skip else Unseen.UNKNOWN
