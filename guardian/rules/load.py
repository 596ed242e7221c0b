"""Loads rules from files. An error lists every mistake in the files."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from guardian.model.errors import GuardianError
from guardian.model.fields import Json
from guardian.model.ids import API_VERSION
from guardian.rules.crosscheck import cross_check
from guardian.rules.document import documents
from guardian.rules.mistakes import Mistake, Place, RulesError
from guardian.rules.schema import Rule, Rules
from guardian.rules.sources import MAX_BYTES, TOO_LARGE, Source, read_sources, readable_sources
from guardian.rules.validate import validate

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
