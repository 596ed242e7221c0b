"""Tells whether a live value still means what the manifest says, after the API server has normalised it."""

import re
from decimal import Decimal, DecimalException

_QUANTITY = re.compile(r"([+-]?[0-9.]{1,30}(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_DECIMAL = {suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)}
_FACTORS = _DECIMAL | {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


def is_empty(value: object) -> bool:
    """Whether the API server may leave the value out, as it does with "", 0, false, [], {} and null."""
    return all(map(is_empty, value.values())) if isinstance(value, dict) else not value


def is_placeholder(value: object) -> bool:
    """Whether the manifest leaves the value for someone else to fill in."""
    return value is None or (isinstance(value, str | list | dict) and not value)


def same(wanted: object, live: object, *, quantities: bool = False) -> bool:
    """Whether the live value has all that is wanted. It may have more keys, since the API server adds defaults."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(
            is_placeholder(value) or same(value, live.get(key), quantities=quantities or holds_quantities(key))
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(
            same(a, b, quantities=quantities) for a, b in zip(wanted, live, strict=True)
        )
    if live is None:
        return is_empty(wanted)
    if wanted == live and isinstance(wanted, bool) == isinstance(live, bool):
        return True
    return quantities and (amount := _quantity(wanted)) is not None and amount == _quantity(live)


def holds_quantities(key: str) -> bool:
    """Whether amounts such as 1000m and 1 are equal under this key. In a ConfigMap they are different texts."""
    return key in ("resources", "hard", "limits", "capacity", "overhead", "sizeLimit", "divisor", "target")


def _quantity(value: object) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    try:
        return Decimal(found[1]) * _FACTORS[found[2] or ""] if found else None
    except DecimalException:
        return None
