"""Finds the releases that depend on an object, without a pass over every release."""

import threading
from collections.abc import Iterable

from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.memory import Memory

_Key = ObjectId | tuple[str, bool]  # a dependency; or a custom API group, and whether the release is protected


class DependencyIndex:
    """The releases by what they need, and by the API groups of their custom resources. It follows the memory cache."""

    def __init__(self, memories: Iterable[Memory]) -> None:
        self._lock = threading.Lock()
        self._keys: dict[ReleaseId, set[_Key]] = {}
        self._releases: dict[_Key, set[ReleaseId]] = {}
        for memory in memories:
            self.track(memory)

    def track(self, memory: Memory) -> None:
        release, dependencies = memory.release, memory.dependencies
        keys: set[_Key] = {seen.id for seen in dependencies.seen}
        keys.update(holder.id for holder in dependencies.data)
        custom = (obj.id for obj in memory.observed.objects if "." in obj.id.group and obj.id.type.custom)
        keys.update((obj.group, bool(memory.coverage and memory.coverage.protected)) for obj in custom)
        with self._lock:
            before = self._keys.pop(release, set())
            if keys:
                self._keys[release] = keys
            for key in keys - before:
                self._releases.setdefault(key, set()).add(release)
            for key in before - keys:
                self._releases[key].remove(release)
                if not self._releases[key]:
                    del self._releases[key]

    def needing(self, obj: ObjectId) -> list[ReleaseId]:
        return self._find(obj)

    def using_group(self, group: str, *, only_protected: bool = False) -> list[ReleaseId]:
        return self._find((group, True)) + ([] if only_protected else self._find((group, False)))

    def _find(self, key: _Key) -> list[ReleaseId]:
        with self._lock:
            return sorted(self._releases.get(key, ()))
