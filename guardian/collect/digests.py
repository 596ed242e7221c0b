"""What was made of each object at the last full scan, so that one which has not changed is not worked out again."""

from collections.abc import Callable
from typing import Any, TypeVar

from guardian.model.fields import Json

T = TypeVar("T")


class Digests:
    def __init__(self) -> None:
        self._last: dict[object, dict[str, tuple[str, Any]]] = {}

    def reusing(self, subject: object, digest: Callable[[Json], T]) -> Callable[[Json], T]:
        """For one list of the subject. What that list no longer has is forgotten."""
        old = self._last.get(subject, {})
        new = self._last[subject] = {}

        def reuse(obj: Json) -> T:
            metadata = obj["metadata"]
            uid, version = metadata.get("uid"), metadata.get("resourceVersion")
            known = old.get(uid)
            if not (known and uid and version and known[0] == version):
                known = version, digest(obj)
            new[uid] = known
            result: T = known[1]
            return result

        return reuse
