"""Loads rules from files. An error lists every mistake in the files."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION
from guardian.rules.crosscheck import cross_check
from guardian.rules.document import Node, documents
from guardian.rules.schema import Receiver, Rule, Rules, Section
from guardian.rules.sources import (
    MAX_BYTES,
    MOST_SHOWN,
    TOO_LARGE,
    Mistake,
    Place,
    RulesError,
    Source,
    nearest,
    quoted,
    read_sources,
    readable_sources,
    suggestion,
)

S = TypeVar("S", bound=Section)


def validate(root: type[S], document: Node, mistakes: list[Mistake]) -> S | None:
    try:
        return root.model_validate(document.plain())
    except ValidationError as failure:
        for error in failure.errors(include_url=False, include_input=False):
            mistakes.extend(_explain(error, root, document, advise=len(mistakes) < 2 * MOST_SHOWN))
        return None


def _explain(error: ErrorDetails, root: type[Section], document: Node, *, advise: bool) -> Iterator[Mistake]:
    path = error["loc"]
    node = document.closest(path)
    key = next((step for step in reversed(path) if isinstance(step, str)), "")
    if error["type"] == "extra_forbidden":
        advice = f"; {_key_advice(key, _section_at(root, path[:-1]))}" if advise else ""
        # In braces, YAML takes whatever follows a comma in an unquoted URL for a key with no value.
        beside_a_url = node.value is None and document.closest(path[:-1]).get("url")
        yield Mistake(node.key_place or node.place, f"unknown key{'' if beside_a_url else quoted(key)}{advice}")
    elif error["type"] == "missing":
        keys = tuple(_keys(_section_at(root, path[:-1])))
        written = node.value if advise and isinstance(node.value, dict) else {}
        if not any(nearest(other, keys) == key for other in written if other not in keys):  # else it is misspelt
            example = f"; start with 'apiVersion: {API_VERSION}'" if key == "apiVersion" else ""
            yield Mistake(node.place, f"{key!r} is missing{example}")
    elif error["type"] == "model_type":
        subject = f"each entry of {key!r}" if path and isinstance(path[-1], int) else repr(key) if key else "the file"
        known = ", ".join(_keys(_section_at(root, path)))
        yield Mistake(node.place, f"{subject} must be a mapping, with keys from: {known}")
    else:
        message = error["msg"].removeprefix("Value error, ")
        yield Mistake(node.place, f"{key!r} {message}" if message.startswith(("must ", "needs ")) else message)


def _key_advice(key: str, section: type[Section]) -> str:
    """Returns advice on an unknown key. A valid key in the wrong place is nearly always an indentation mistake."""
    for name, inner in _keys(section).items():
        if inner and key in _keys(inner):
            return f"it belongs under {name!r}"
    if ":" in key and key.partition(":")[0] in _keys(section):
        return "put a space after the colon"
    return suggestion(key, tuple(_keys(section)))


def _section_at(section: type[Section], path: Sequence[str | int]) -> type[Section]:
    for step in path:
        if isinstance(step, str):
            section = _keys(section).get(step) or section
    return section


@cache
def _keys(section: type[Section]) -> dict[str, type[Section] | None]:
    """Each key as it is written, and the section that it holds."""
    return {field.alias or name: _section_in(field.annotation) for name, field in section.model_fields.items()}


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


__all__ = [
    "RulesError",
    "Source",
    "default_rules",
    "load_rules",
    "load_with_places",
    "parse_rules",
    "read_sources",
    "saved_rules",
]


class RulesWithPlaces(NamedTuple):
    rules: Rules
    places: tuple[Place, ...]  # of each rule


def load_rules(path: Path | None) -> Rules:
    """Returns the rules in a file or folder. With no path the rules are empty, so the defaults decide."""
    return _joined([]) if path is None else load_with_places(path).rules


def saved_rules(saved: Json, where: str) -> Rules:
    try:
        return Rules.model_validate(saved)
    except ValidationError:
        raise GuardianError(
            f"this guardian cannot read the rules that the daemon saved in {where}; use a newer one, or --rules"
        ) from None


def load_with_places(path: Path) -> RulesWithPlaces:
    mistakes: list[Mistake] = []
    return _parse(readable_sources(path, mistakes), mistakes)


def parse_rules(sources: Sequence[Source]) -> Rules:
    room = MAX_BYTES
    for source in sources:
        if (room := room - len(source.text)) < 0:
            raise RulesError([Mistake(Place(source.name, 1, 1), TOO_LARGE.format("rules"))])
    return _parse(sources, []).rules


@cache
def default_rules() -> tuple[Rule, ...]:
    shipped = Path(__file__).with_name("default.yaml")
    return load_rules(shipped if shipped.exists() else Path(__file__).parents[2] / "rules" / "default.yaml").rules


def _parse(sources: Sequence[Source], mistakes: list[Mistake]) -> RulesWithPlaces:
    written = [document for source in sources for document in documents(source, mistakes)]
    parts = [part for document in written if (part := validate(Rules, document, mistakes))]
    mistakes.extend(cross_check(written))
    if mistakes:
        raise RulesError(mistakes)
    return RulesWithPlaces(_joined(parts), tuple(rule.place for document in written for rule in document.each("rules")))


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


# The key, and the lines below it that are indented, are list items, are comments or are empty.
_SECTION = re.compile(r"^receivers:.*(?:\n(?!---)(?:[-#\s].*)?$)*", re.MULTILINE)


def valid_receivers(path: Path) -> tuple[Receiver, ...]:
    found: dict[str, Receiver] = {}
    for entry in (entry for source in readable_sources(path, []) for entry in _entries(source)):
        mistakes = list(cross_check([Node({"receivers": entry}, entry.place)]))
        if (receiver := validate(Receiver, entry, mistakes)) and not mistakes:
            found.setdefault(receiver.name, receiver)
    return tuple(found.values())


def _entries(source: Source) -> Iterator[Node]:
    """A file that is not valid YAML is read a second time, with all but its `receivers` cut away."""
    mistakes: list[Mistake] = []
    parsed = list(documents(source, mistakes))
    for section in _SECTION.findall(source.text) if mistakes else ():
        parsed += documents(Source(source.name, section), [])
    return (entry for document in parsed for entry in document.each("receivers"))
