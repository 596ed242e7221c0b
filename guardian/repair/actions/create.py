"""Creates objects and namespaces as Helm would, and never overwrites an existing one."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from guardian.core.fields import Json, mapping, text
from guardian.core.ids import ObjectId, namespace_id
from guardian.core.lifecycle import NamespaceMarks, marks_of
from guardian.core.text import some
from guardian.core.times import MINUTE
from guardian.core.view import LiveObject, is_gone
from guardian.kube.api import NAMESPACES, SERVICE_ACCOUNTS, Resource
from guardian.kube.discovery import Discovery
from guardian.kube.errors import ApiError, Conflict, Forbidden
from guardian.repair.plan import RepairContext, RepairFailed, Step, served_as

T = TypeVar("T")
TIMEOUT = 2 * MINUTE  # for all the waiting of one restore
_AS_HELM = {"fieldManager": "helm"}  # under another name, a later upgrade by Helm 4 would conflict
_AS_GUARDIAN = {"fieldManager": "helm-guardian"}
_APPLY = "application/apply-patch+yaml"
_NAME_LABEL = "kubernetes.io/metadata.name"  # Every namespace has it.


class Creator:
    def __init__(self, context: RepairContext, *, server_side: bool) -> None:
        self._context, self._server_side = context, server_side
        self._made: dict[ObjectId, Resource] = {}
        self._waited = 0.0

    def namespace(self, obj: ObjectId, marks: NamespaceMarks) -> None:
        if self._is_free(NAMESPACES, obj):
            with suppress(Conflict):
                self._context.api.send("POST", NAMESPACES.path(), {"metadata": {"name": obj.name, **marks.metadata}})
        account = ObjectId("", "ServiceAccount", obj.name, "default")  # a Pod is refused until a controller has made it
        with suppress(Forbidden):
            self._wait(lambda: self._context.find(SERVICE_ACCOUNTS, account), f"{obj} to be ready")

    def create(self, obj: ObjectId, body: Json, *, as_helm: bool = True, added: NamespaceMarks | None = None) -> None:
        resource = self._resource(obj, text(body, "apiVersion"))
        if not resource.namespaced:  # its kind may not have been served when the plan was made
            if obj.namespace and not self._context.request.outside_namespace:
                raise RepairFailed(f"{obj.kind} has turned out to be cluster-scoped")
            obj, body = obj._replace(namespace=""), body | {"metadata": body["metadata"] | {"namespace": None}}
        try:
            if self._is_free(resource, obj):
                with suppress(Conflict):  # Someone else has created the object meanwhile, so it is kept.
                    if added:
                        self._send_with(added, obj, body)
                    elif as_helm:
                        self._send(resource, obj, body)
                    else:
                        self._context.api.send("POST", resource.path(obj.namespace), body, query=_AS_GUARDIAN)
        except ApiError as error:
            raise RepairFailed(f"cannot create {obj}: {error}") from None
        self._made[obj] = resource

    def verify(self) -> None:
        found = {obj: self._context.find(resource, obj) for obj, resource in self._made.items()}
        if lost := [obj for obj, live in found.items() if not live or text(live, "metadata", "deletionTimestamp")]:
            raise RepairFailed(f"something has deleted {some(lost)} again")

    def _send(self, resource: Resource, obj: ObjectId, body: Json) -> None:
        api = self._context.api
        # No object has resourceVersion 1, so this apply can create and cannot overwrite.
        only_new = body | {"metadata": body["metadata"] | {"resourceVersion": "1"}}
        try:
            path = resource.path(obj.namespace, obj.name)
            api.send("PATCH", path, only_new, query=_AS_HELM, content_type=_APPLY)
        except ApiError as error:
            if self._server_side or error.status not in (400, 422, 500):
                raise
            # An apply refuses unknown fields and repeated list keys, which the plain create of Helm 3 lets through.
            api.send("POST", resource.path(obj.namespace), body, query=_AS_HELM)

    def _send_with(self, added: NamespaceMarks, obj: ObjectId, body: Json) -> None:
        """Creates a namespace in one request, so that it never exists without its Pod Security level."""
        merged = {key: mapping(body, "metadata", key) | marks for key, marks in added.metadata.items()}
        self._send(NAMESPACES, obj, body | {"metadata": body["metadata"] | merged})
        # The next upgrade by Helm 4 would remove what is not in the manifest, unless another manager owns it too.
        owned = {"apiVersion": "v1", "kind": obj.kind, "metadata": {"name": obj.name, **added.metadata}}
        self._context.api.send("PATCH", NAMESPACES.path(name=obj.name), owned, query=_AS_GUARDIAN, content_type=_APPLY)

    def _is_free(self, resource: Resource, obj: ObjectId) -> bool:
        """Waits until the object is not terminating, and returns whether it is absent.

        An apply to a terminating object succeeds, and then the object is deleted all the same.
        """

        def settled() -> tuple[Json | None] | None:
            live = self._context.find(resource, obj)
            return None if text(live, "metadata", "deletionTimestamp") else (live,)

        return self._wait(settled, f"the old {obj} to go")[0] is None

    def _resource(self, obj: ObjectId, api_version: str) -> Resource:
        context = self._context

        def served() -> Resource | None:
            if found := served_as(context.discovery, obj.type, api_version):
                return found
            context.discovery = Discovery(context.api)  # its CRD may have just been restored
            return None

        return self._wait(served, f"the cluster to serve {obj.kind}")

    def _wait(self, condition: Callable[[], T | None], what: str) -> T:
        while not (value := condition()):
            if self._waited >= TIMEOUT:
                raise RepairFailed(f"waited {TIMEOUT}s for {what}")
            time.sleep(0.25)
            self._waited += 0.25
            self._context.raise_if_stopped()
        return value


def create_undeclared(context: RepairContext, creator: Creator, namespace: ObjectId) -> Step:
    marks = _last_seen(context, namespace)
    how = f"with the labels last seen{_shown(marks)}" if marks.labels else "without labels"
    return Step(f"Create {namespace}, {how}", partial(creator.namespace, namespace, marks))


def create_declared(context: RepairContext, creator: Creator, namespace: ObjectId, body: Json) -> Step:
    """The namespace also gets what others added to it. For a key that the manifest has, the manifest counts."""
    seen, declared = _last_seen(context, namespace), marks_of(body)
    added = NamespaceMarks(
        {key: value for key, value in seen.labels.items() if key not in (_NAME_LABEL, *declared.labels)},
        {key: value for key, value in seen.annotations.items() if key not in declared.annotations},
    )
    if added == NamespaceMarks():
        return Step(f"Create {namespace}", partial(creator.create, namespace, body))
    create = partial(creator.create, namespace, body, added=added)
    return Step(f"Create {namespace}, with what was added to it{_shown(added)}", create)


def _last_seen(context: RepairContext, namespace: ObjectId) -> NamespaceMarks:
    marks = context.memory.observed.namespaces.get(namespace.name)
    return marks or NamespaceMarks(context.labels_of_namespace(namespace.name))


def _shown(marks: NamespaceMarks) -> str:
    labels = [f"{key}={value}" for key, value in marks.labels.items() if key != _NAME_LABEL]
    shown = [*labels, *(f"the annotation {key}" for key in marks.annotations)]
    return f": {some(shown, 20)}" if shown else ""


def lost_namespaces(context: RepairContext, names: set[str], terminating: list[ObjectId]) -> list[ObjectId]:
    lost = []
    for namespace in map(namespace_id, sorted(names)):
        if namespace.name == context.view.release.namespace:
            gone, there = is_gone(context.view.namespace), isinstance(context.view.namespace, LiveObject)
        elif context.request.outside_namespace:
            live = context.find(NAMESPACES, namespace)
            gone, there = live is None or bool(text(live, "metadata", "deletionTimestamp")), live is not None
        else:
            continue
        lost += [namespace] if gone else []
        terminating += [namespace] if gone and there and namespace not in terminating else []
    return lost
