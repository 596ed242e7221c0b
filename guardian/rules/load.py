"""Loads rules from files. An error lists every mistake in the files."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION
from guardian.core.notice import EVENTS
from guardian.rules.receivers import Receiver
from guardian.rules.schema import Rule, Rules
from guardian.rules.sections import validate, written_keys
from guardian.rules.sources import (
    MAX_BYTES,
    TOO_LARGE,
    Mistake,
    Node,
    Place,
    RulesError,
    Source,
    documents,
    quoted,
    readable_sources,
    suggestion,
)

# The key, and the lines below it that are indented, are list items, are comments or are empty.
_RECEIVERS = re.compile(r"^receivers:.*(?:\n(?!---)(?:[-#\s].*)?$)*", re.MULTILINE)
_KEYS_OF_THE_CHART = ("image", "clusterName", "replicas", "namespaces", "rulesText", "webhook", "backups", "rbac")
_CHART_VALUES = (
    "this looks like the chart's values, and not like rules; put what is under its 'rules' into a file that starts"
    f" with 'apiVersion: {API_VERSION}', which the chart takes with --set-file rulesText=FILE"
)


def load_rules(path: Path | None) -> Rules:
    """Returns the rules in a file or folder. With no path the rules are empty, so the defaults decide."""
    return _joined([]) if path is None else load_with_places(path)[0]


def saved_rules(saved: Json, where: str) -> Rules:
    try:
        return Rules.model_validate(saved)
    except ValidationError:
        raise GuardianError(
            f"this guardian cannot read the rules that the daemon saved in {where}; use a newer one, or --rules"
        ) from None


def load_with_places(path: Path) -> tuple[Rules, list[Place]]:
    """Returns the rules, and where each rule is written."""
    mistakes: list[Mistake] = []
    return _parse(readable_sources(path, mistakes), mistakes)


def parse_rules(sources: Sequence[Source]) -> Rules:
    room = MAX_BYTES
    for source in sources:
        if (room := room - len(source.text)) < 0:
            raise RulesError([Mistake(Place(source.name, 1, 1), TOO_LARGE.format("rules"))])
    return _parse(sources, [])[0]


@cache
def default_rules() -> tuple[Rule, ...]:
    return load_rules(Path(__file__).with_name("default.yaml")).rules  # a link to rules/default.yaml, copied in a wheel


def _parse(sources: Sequence[Source], mistakes: list[Mistake]) -> tuple[Rules, list[Place]]:
    written = [document for source in sources for document in documents(source, mistakes)]
    mistakes.extend(Mistake(document.place, _CHART_VALUES) for document in written if _is_chart_values(document))
    written = [document for document in written if not _is_chart_values(document)]
    parts = [part for document in written if (part := validate(Rules, document, mistakes))]
    mistakes.extend(_conflicts_between(written))
    if mistakes:
        raise RulesError(mistakes)
    return _joined(parts), [rule.place for document in written for rule in document.each("rules")]


def _is_chart_values(document: Node) -> bool:
    """The chart's values have no apiVersion, and hold a whole rules file under `rules`."""
    rules = document.get("rules")
    has_nested_rules = rules is not None and any(map(rules.get, written_keys(Rules)))
    return not document.get("apiVersion") and (has_nested_rules or any(map(document.get, _KEYS_OF_THE_CHART)))


def _conflicts_between(written: Sequence[Node]) -> Iterator[Mistake]:
    """Yields the mistakes that involve several entries. No model can see them, as they may be in different files."""

    def entries(section: str) -> list[Node]:
        return [entry for document in written for entry in document.each(section)]

    for noun in ("rule", "receiver", "window"):
        yield from _repeated_names(entries(f"{noun}s"), noun)
    for section in ("repairs", "copyLabels"):
        given = [node for document in written if (node := document.get(section))]
        for node in given[1:]:
            yield Mistake(node.start, f"{section!r} is given twice, first at {given[0].place}")
    receivers = tuple(name.text for entry in entries("receivers") if (name := entry.get("name")) and name.text)
    for node in (node for rule in entries("rules") for node in rule.each("notify")):
        if node.text and node.text not in (*receivers, EVENTS):
            advice = suggestion(node.text, receivers) if receivers else "list it under 'receivers'"
            yield Mistake(node.place, f"unknown receiver{quoted(node.text)}; {advice}")


def _repeated_names(entries: Sequence[Node], noun: str) -> Iterator[Mistake]:
    first: dict[str, Place] = {}
    for entry in entries:
        if (name := entry.get("name")) and isinstance(name.value, str):
            place = max(name.place, entry.place)  # a name that came by a merge is written earlier
            if name.value in first:
                yield Mistake(place, f"duplicate {noun} name, first at {first[name.value]}")
            first.setdefault(name.value, place)


def _joined(parts: Sequence[Rules]) -> Rules:
    """Merges documents into one set of rules. Their lists are concatenated in order."""
    fields: dict[str, Any] = {"api_version": API_VERSION}
    for name in Rules.model_fields:
        given = [getattr(part, name) for part in parts if name in part.model_fields_set]
        if given:
            fields[name] = tuple(item for items in given for item in items) if type(given[0]) is tuple else given[-1]
    fields["rules"] = _named(fields.get("rules", ()))
    return Rules.model_construct(**fields)


def _named(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    taken, named = {rule.name for rule in rules}, []
    for number, rule in enumerate(rules, 1):
        name = f"rule-{number}"
        while name in taken:
            name += "+"
        named.append(rule if rule.name else rule.model_copy(update={"name": name}))
    return tuple(named)


def valid_receivers(path: Path) -> tuple[Receiver, ...]:
    """Returns the receivers that have no mistake of their own, from rules that may be refused as a whole."""
    found: dict[str, Receiver] = {}
    for entry in (entry for source in readable_sources(path, []) for entry in _entries(source)):
        mistakes: list[Mistake] = []
        if (receiver := validate(Receiver, entry, mistakes)) and not mistakes:
            found.setdefault(receiver.name, receiver)
    return tuple(found.values())


def _entries(source: Source) -> Iterator[Node]:
    """A file that is not valid YAML is read a second time, with all but its `receivers` cut away."""
    mistakes: list[Mistake] = []
    parsed = list(documents(source, mistakes))
    for section in _RECEIVERS.findall(source.text) if mistakes else ():
        parsed += documents(Source(source.name, section), [])
    return (entry for document in parsed for entry in document.each("receivers"))
