"""Finds mistakes that involve several entries, which may be in different files.

These checks read the YAML nodes and not the validated models, so they still run when something else is wrong.
"""

import re
from collections.abc import Iterator, Sequence

from guardian.core.finding import Check
from guardian.core.notice import EVENTS
from guardian.core.repair import Action
from guardian.core.report import FINDING_LABELS
from guardian.rules.document import Node
from guardian.rules.routing import alert_label
from guardian.rules.schema import FINDING_KEYS, RECEIVER_KINDS, Receiver, key_name
from guardian.rules.sources import Mistake, Place, quoted, suggestion
from guardian.rules.values import is_true

_OWN_LABELS = (*FINDING_LABELS, "alertname")
_RECEIVER_OPTIONS = {field.alias or name for name, field in Receiver.model_fields.items()} - RECEIVER_KINDS.keys()


def cross_check(documents: Sequence[Node]) -> Iterator[Mistake]:
    yield from _repeated_names(documents, "rules", "rule")
    yield from _repeated_names(documents, "receivers", "receiver")
    yield from _repeated_names(documents, "windows", "window")
    receivers = [entry for document in documents for entry in document.each("receivers")]
    names = tuple(name for receiver in receivers if (name := _word(receiver.get("name"))))
    for receiver in receivers:
        yield from _receiver(receiver)
    for rule in (entry for document in documents for entry in document.each("rules")):
        yield from _routing(rule, names)
        if (repair := rule.get("repair")) and isinstance(repair.value, dict):
            yield from _repairing(rule, repair)
    for section in ("repairs", "copyLabels"):
        given = [node for document in documents if (node := document.get(section))]
        for node in given[1:]:
            yield Mistake(node.key_place or node.place, f"{section!r} is given twice, first at {given[0].place}")
    for document in documents:
        yield from _copied_labels(document)
        for matcher in filter(None, (window.get("match") for window in document.each("windows"))):
            yield from _on_a_release(matcher, "windows")
    for section in ("backup", "protect"):
        for matcher in (entry for document in documents for entry in document.each(section)):
            yield from _on_a_release(matcher, section)


def _copied_labels(document: Node) -> Iterator[Mistake]:
    section = document.get("copyLabels")
    for node in (*section.each("namespace"), *section.each("release")) if section else ():
        if (name := alert_label(_word(node))) in (*_OWN_LABELS, "cluster", "cluster_id", "namespace"):
            yield Mistake(node.place, f"the label {name!r} is the guardian's own")


def _on_a_release(matcher: Node, section: str) -> Iterator[Mistake]:
    for key in map(key_name, FINDING_KEYS):
        if node := matcher.get(key):
            advice = "; did you mean 'release'?" if key == "name" else ""
            yield Mistake(
                node.key_place or node.place, f"{section!r} picks whole releases, so it takes no {key!r}{advice}"
            )


def _repairing(rule: Node, repair: Node) -> Iterator[Mistake]:
    place, match = repair.key_place or repair.place, rule.get("match")
    if not (rule.get("check") and match and match.value):
        yield Mistake(place, "a rule that repairs needs 'check' and 'match'")
    if is_true(_word(rule.get("ignore"))):
        yield Mistake(place, "a rule cannot both ignore and repair")
    action = next((action for action in Action if action == _word(repair.get("action")).strip().lower()), None)
    if action and action.spec.removes_release:
        yield Mistake(place, f"{action} is by hand only: no rule may delete a release")
    for node in rule.each("check") if action else ():
        check = next((check for check in Check if check.lower() == _word(node).strip().lower()), None)
        if action and check and check not in action.spec.checks:
            yield Mistake(node.place, f"{action} is not for {check}; it is for {', '.join(action.spec.checks)}")
    if (outside := repair.get("outsideNamespace")) and is_true(_word(outside)):
        namespaces = [_word(node) for node in match.each("namespace")] if match else []
        if not namespaces or any(re.search(r"[*?\[]", namespace) for namespace in namespaces):
            why = "anyone who may write Secrets in a namespace can forge everything else"
            yield Mistake(outside.place, f"'outsideNamespace' needs a literal 'namespace' in 'match', since {why}")


def _word(node: Node | None) -> str:
    return node.value if node and isinstance(node.value, str) else ""


def _one_of(entry: Node, noun: str, keys: Sequence[str]) -> Iterator[Mistake]:
    """Yields a mistake unless the entry has exactly one of the keys. A misspelt key is reported elsewhere."""
    if isinstance(entry.value, dict):
        given = [key for key in keys if key in entry.value]
        if len(given) > 1 or not (given or entry.value.keys() - _RECEIVER_OPTIONS):
            yield Mistake(entry.place, f"{noun} needs exactly one of: {', '.join(keys)}")


def _receiver(entry: Node) -> Iterator[Mistake]:
    yield from _one_of(entry, "a receiver", tuple(RECEIVER_KINDS))
    if (name := entry.get("name")) and name.value == EVENTS:
        yield Mistake(name.place, f"the name {EVENTS!r} is taken, by Kubernetes Events")
    if (events := entry.get("events")) and entry.get("alertmanager"):
        yield Mistake(events.key_place or events.place, "Alertmanager takes only alerts; send 'events' to another kind")
    for key, kind in RECEIVER_KINDS.items():
        if endpoint := entry.get(key):
            yield from _one_of(endpoint, repr(key), ("url", "urlFile"))
            for url in endpoint.each("url") if kind.http else ():
                if "://" in _word(url) and not re.match("https?://", _word(url)):
                    yield Mistake(url.place, "'url' must start with http:// or https://")


def _routing(rule: Node, receivers: tuple[str, ...]) -> Iterator[Mistake]:
    for node in rule.each("notify"):
        if (name := _word(node)) and name not in (*receivers, EVENTS):
            advice = suggestion(name, receivers) if receivers else "list it under 'receivers'"
            yield Mistake(node.place, f"unknown receiver{quoted(name)}; {advice}")
    labels = rule.get("labels")
    for key, node in labels.value.items() if labels and isinstance(labels.value, dict) else ():
        if key in _OWN_LABELS:
            yield Mistake(node.key_place or node.place, f"the label {key!r} is the guardian's own")
        elif not re.fullmatch(r"(?!__)[A-Za-z_]\w{0,127}", key, re.ASCII):
            yield Mistake(node.key_place or node.place, f"bad label name{quoted(key)}; use letters, digits and '_'")


def _repeated_names(documents: Sequence[Node], section: str, noun: str) -> Iterator[Mistake]:
    first: dict[str, Place] = {}
    for document in documents:
        for entry in document.each(section):
            name = entry.get("name")
            if name is None or not isinstance(name.value, str):
                continue
            place = max(name.place, entry.place)  # a name that came by a merge is written earlier
            if name.value in first:
                yield Mistake(place, f"duplicate {noun} name, first at {first[name.value]}")
            first.setdefault(name.value, place)
