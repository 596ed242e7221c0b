"""Gathers what the cluster and memory know of a release, to compare with an audit log."""

from collections.abc import Mapping

from guardian.model.explanation import KnownRelease, Target
from guardian.model.ids import Kind
from guardian.model.memory import Memory
from guardian.model.record import LEAVING
from guardian.model.snapshot import ReleaseView, is_gone


def known_release_of(memory: Memory, view: ReleaseView, plurals: Mapping[Kind, str]) -> KnownRelease:
    ids = (*(obj.id for obj in memory.observed.objects), *view.last_deployed_declared, *view.declared, *view.objects)
    objects = {
        Target(obj.group, plurals.get(obj.type) or _plural(obj.kind), obj.namespace, obj.name): obj
        for obj in ids
        if obj not in view.hooks
    }
    namespace = view.release.namespace
    gone = {target for target, obj in objects.items() if is_gone(view.lookup(obj))}
    return KnownRelease(
        seen=bool(view.records or memory.observed.revision),
        objects=objects,
        gone=frozenset(gone | ({Target.of_namespace(namespace)} if is_gone(view.namespace) else set())),
        records={Target("", f"{r.driver}s", namespace, r.name): r.created for r in view.records},
        no_records=view.known and not view.records,
        leaving=view.status in LEAVING,
        installed_at=memory.lifecycle.installed_at or 0,
    )


def _plural(kind: str) -> str:
    """Guesses the resource name of a kind that discovery cannot give."""
    word = kind.lower()
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return word if word == "endpoints" else f"{word}es" if word.endswith(("s", "x", "ch", "sh")) else f"{word}s"
