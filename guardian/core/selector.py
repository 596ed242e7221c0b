"""Label selectors, in kubectl's -l syntax."""

import re
from collections.abc import Mapping
from functools import lru_cache

from guardian.core.frozen import frozen

_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_WORD}"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{LABEL_KEY})|(?P<key>{LABEL_KEY})(?:"
    rf"\s*(?P<sign>==|!=|=)\s*(?P<value>{_WORD})?"
    rf"|\s*(?P<order>[<>])\s*(?P<number>\d{{1,18}})"
    rf"|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,(?=.)|\Z)",
    re.ASCII,
)


@frozen
class Requirement:
    key: str
    operator: str  # in, notin, exists, absent, > or <
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("in", "notin"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("exists", "absent"):
            return (value is not None) == (self.operator == "exists")
        if value is None or not (value.isascii() and value.isdigit()):
            return False
        return int(value) > int(self.values[0]) if self.operator == ">" else int(value) < int(self.values[0])


@lru_cache(maxsize=1024)
def parse_selector(text: str) -> tuple[Requirement, ...]:
    found, at, source = [], 0, text.strip()
    while at < len(source):
        term = _TERM.match(source, at)
        if term is None or (requirement := _requirement(term)) is None:
            raise ValueError(
                f"{text!r} is not a label selector (at character {at + 1}); write it like 'env=prod,tier in (a,b),!old'"
            )
        found.append(requirement)
        at = term.end()
    return tuple(found)


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels) for requirement in parse_selector(selector))


def _requirement(term: re.Match[str]) -> Requirement | None:
    if term["absent"]:
        return Requirement(term["absent"], "absent")
    if term["sign"]:
        return Requirement(term["key"], "notin" if term["sign"] == "!=" else "in", (term["value"] or "",))
    if term["order"]:
        return Requirement(term["key"], term["order"], (term["number"],))
    if term["set"]:
        values = tuple(value.strip() for value in term["values"].split(","))
        legal = all(re.fullmatch(f"(?:{_WORD})?", value, re.ASCII) for value in values)
        return Requirement(term["key"], term["set"], values) if legal else None
    return Requirement(term["key"], "exists")
