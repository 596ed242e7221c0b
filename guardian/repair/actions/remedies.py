"""The commands with which a person finishes a restore, by running the chart's hooks again."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from guardian.core import ids
from guardian.core.fields import Json, mappings, text, texts
from guardian.core.ids import NAMESPACE_FORM, Kind, ObjectId, group_of
from guardian.core.text import Passage
from guardian.health.specs import pod_template
from guardian.helm.document import BadManifest
from guardian.helm.objects import manifest_objects
from guardian.repair.plan import RepairContext

_INSTALL, _UPGRADE = ("pre-install", "post-install"), ("pre-upgrade", "post-upgrade")
_NAME = re.compile(r"[\w.-]{1,253}", re.ASCII)  # A forged name must not become part of a template.
_PRINT_HOOK = '{{printf "---\\n%s\\n" $h.Manifest}}'


class _Hook(NamedTuple):
    id: ObjectId
    events: tuple[str, ...]
    manifest: str
    required: tuple[ObjectId, ...]

    @property
    def runs(self) -> bool:
        return self.id.type in (ids.JOB, ids.POD)

    @property
    def on_upgrade(self) -> bool:
        return any(event in _UPGRADE for event in self.events)


class Remedies:
    """Collects the commands for one plan. Each `for_` method returns the words that refer to its commands."""

    def __init__(self, context: RepairContext, release: Json, target: str) -> None:
        self._release, self._target, self._memory = release, target, context.memory
        self._hints = context.hints
        self._upgrade = False
        self._events: set[str] = set()  # whose hooks Helm does not run again
        self._objects: list[ObjectId] = []  # which are hooks themselves

    def for_dependency(self, obj: ObjectId) -> str:
        if _NAME.fullmatch(obj.name) and any(hook.id == obj for hook in self._hooks):
            self._objects.append(obj)
            return "it is one of the chart's hooks"
        if self._run_makers_of(obj):
            return "if one of the chart's hooks made it, that hook must run again"
        return "no hook of the chart makes it, so create it again the way it was first made"

    def for_bundle(self, obj: ObjectId, *, in_manifest: bool) -> str:
        if not in_manifest:  # No upgrade installs crds/.
            return "apply it from the chart's crds/ with its bundle, and repair again"
        self._upgrade = True
        if self._run_makers_of(obj):
            return "an upgrade creates it, and the chart's hook must then patch the bundle in"
        return "an upgrade creates it, and whatever filled in the bundle must then do so again"

    def passages(self) -> Iterator[Passage]:
        """Yields what to do, in order."""
        for obj in self._objects:
            test = f'and (eq $h.Kind "{obj.kind}") (eq $h.Name "{obj.name}")'
            command = self._create_hooks(f"{{{{if {test}}}}}{_PRINT_HOOK}{{{{end}}}}")
            yield Passage(f"create {obj} from the record:", command)
        yield from self._run_hooks("pre-install")
        if self._upgrade:
            version = text(self._release, "chart", "metadata", "version")
            command = self._hints.helm(self._memory, "upgrade", "CHART", f"--version={version}", "--reuse-values")
            yield Passage("upgrade to the same chart, with its reference in place of CHART:", command)
        yield from self._run_hooks("post-install")

    def _run_makers_of(self, obj: ObjectId) -> bool:
        """Notes how to run the hooks that may have made the object, and returns whether there are any.

        A hook that names the object is the likeliest. One whose own pod needs the object cannot have made it.
        """
        possible = [hook for hook in self._hooks if hook.runs and obj not in hook.required]
        makers = [hook for hook in possible if obj.name in hook.manifest] or possible
        for hook in makers:
            self._upgrade |= hook.on_upgrade
            self._events.update(() if hook.on_upgrade else hook.events)
        return bool(makers)

    def _run_hooks(self, event: str) -> Iterator[Passage]:
        if event in self._events:
            template = f'{{{{range .Events}}}}{{{{if eq . "{event}"}}}}{_PRINT_HOOK}{{{{end}}}}{{{{end}}}}'
            yield Passage(
                f"no upgrade runs the {event} hooks, so check that they are safe to repeat, delete any Job or Pod"
                " that is left of them, and run them all:",
                self._create_hooks(template),
            )

    def _create_hooks(self, for_each_hook: str) -> str:
        """Returns a pipeline that creates some of the record's hooks. `helm get hooks` would add the delete hooks."""
        hints, template = self._hints, f"{{{{range $h := .Release.Hooks}}}}{for_each_hook}{{{{end}}}}"
        get = hints.helm(self._memory, "get all", "--template", template)
        namespace = ["-n", self._target] if NAMESPACE_FORM.fullmatch(self._target) else []
        return f"{get} | {hints.piped('create', *namespace)}"

    @cached_property
    def _hooks(self) -> list[_Hook]:
        """The hooks of an install or an upgrade. Helm parses a hook only to run it, so a broken one is passed over."""
        found = []
        for entry in mappings(self._release, "hooks"):
            events = tuple(event for event in texts(entry, "events") if event in (*_INSTALL, *_UPGRADE))
            with suppress(BadManifest):
                for declared, body in manifest_objects(text(entry, "manifest")) if events else ():
                    kind = Kind(group_of(declared.api_version), declared.kind)
                    obj = ObjectId(*kind, declared.namespace or self._target, declared.name)
                    pod = pod_template(kind, body, obj.namespace) if kind in (ids.JOB, ids.POD) else None
                    found.append(_Hook(obj, events, text(entry, "manifest"), pod.required if pod else ()))
        return found
