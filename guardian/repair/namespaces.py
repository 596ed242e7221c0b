"""The namespaces that a restore creates. Each gets its labels and enforced annotations as they were last seen."""

from functools import partial

from guardian.kube.api import NAMESPACES
from guardian.model.fields import Json, text
from guardian.model.ids import ObjectId, namespace_id
from guardian.model.namespaces import NamespaceMarks, marks_of
from guardian.model.snapshot import LiveObject, is_gone
from guardian.model.text import some
from guardian.repair.create import Creator
from guardian.repair.plan import RepairContext, Step

_NAME_LABEL = "kubernetes.io/metadata.name"  # Every namespace has it.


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
    observed = context.memory.observed
    if marks := observed.namespaces.get(namespace.name):
        return marks
    # An older guardian kept only the labels of each release's own namespace.
    own = observed.namespace_labels if namespace.name == context.view.release.namespace else None
    return NamespaceMarks(own or context.labels_of_namespace(namespace.name))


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
