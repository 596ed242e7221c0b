"""A clock that a test moves, a store that fails on demand, and a collector that shows what the test says."""

from collections import Counter
from itertools import count

from guardian.core.view import ReleaseView, Scope, Snapshot
from guardian.store.base import Store, Stored, StoreUnreachable, WriteConflict, WriteUnconfirmed
from guardian.store.document import decode, encode
from tests.support.scenario import T0


class ManualClock:
    def __init__(self):
        self.elapsed = 100.0

    def now(self):
        return T0 + self.elapsed

    def monotonic(self):
        return self.elapsed

    def advance(self, seconds):
        self.elapsed += seconds


class FlakyStore(Store):
    """Holds real encoded documents. Several caches can share it, as processes share a store."""

    name, persistent = "flaky", True

    def __init__(self):
        super().__init__()
        self.documents, self._versions = {}, count(1)
        self.calls = Counter()
        self.failing = set()  # of "read", "load", "write" and "answer"; without its answer, a write still lands
        self.refused = set()  # releases whose writes fail, as under a quota
        self._during = {}

    def during(self, call, act):
        """Runs `act` once, after the next such call has done its work and before it returns."""
        self._during[call] = act

    def load(self, namespaces=(), known={}):  # noqa: B006
        self._begin("load")
        return self._end("load", {release: self._stored(release) for release in self.documents})

    def read(self, release):
        self._begin("read")
        return self._end("read", self._stored(release))

    def write(self, stored):
        release = stored.memory.release
        self._begin("write")
        if release in self.refused:
            raise StoreUnreachable("a quota is used up")
        if self.documents.get(release, (None,))[0] != stored.version:
            raise WriteConflict
        version = str(next(self._versions))
        self.documents[release] = version, encode(stored.memory, stored.stamp)
        self._begin("answer")
        return self._end("write", version)

    def delete(self, release, version):
        self._begin("write")
        if self.documents.get(release, (None,))[0] != version:
            raise WriteConflict
        del self.documents[release]

    def memory(self, release):
        return self._stored(release).memory

    def _stored(self, release):
        if release not in self.documents:
            return None
        version, data = self.documents[release]
        document = decode(data, "the test's store")
        return Stored(document.memory, version, document.stamp)

    def _begin(self, call):
        self.calls[call] += 1
        if call in self.failing:
            raise (WriteUnconfirmed if call == "answer" else StoreUnreachable)(f"no {call}")

    def _end(self, call, result):
        self._during.pop(call, lambda: None)()
        return result


class ScriptedCollector:
    scope = Scope()

    def __init__(self):
        self.views = {}  # a view, or an exception to raise
        self.reads = []
        self._after_read = None

    def after_next_read(self, act):
        self._after_read = act

    def collect(self, memories, expected, only, quiet):
        self.reads.append(only and sorted(only))
        views = {release: self.views.get(release, ReleaseView(release)) for release in only or self.views}
        if error := next((view for view in views.values() if isinstance(view, Exception)), None):
            raise error
        act, self._after_read = self._after_read, None
        if act:
            act()
        return Snapshot({release: view for release, view in views.items() if quiet.get(release) != view})
