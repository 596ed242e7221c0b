"""What the API server does to a value when it stores it: what it leaves out, fills in, and writes another way."""

import re
from decimal import Decimal, DecimalException

from guardian.core.drift import Step

_QUANTITY = re.compile(r"([+-]?[0-9.]{1,30}(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_DECIMAL = {suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)}
_FACTORS = _DECIMAL | {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_WITH_QUANTITIES = ("resources", "hard", "limits", "capacity", "overhead", "sizeLimit", "divisor", "target")

OPEN_MAPS = ("labels", "annotations", "data", "binaryData")  # Each of their keys is a field of its own.
SELECTORS = ("selector", "nodeSelector", "matchLabels")  # These maps are one value, and get no defaults.

# A built-in kind drops false, 0 and {}, except from a field that is a pointer in Go. No schema says which those are.
_KEPT_WHEN_EMPTY = re.compile(
    r"allowPrivilegeEscalation|privileged|readOnlyRootFilesystem|runAs(User|Group|NonRoot)|fsGroup|hostUsers"
    r"|automountServiceAccountToken|enableServiceLinks|shareProcessNamespace|optional|immutable|allowVolumeExpansion"
    r"|tolerationSeconds|ttlSecondsAfterFinished|startingDeadlineSeconds|minAvailable|maxUnavailable"
    r"|(pod|namespace|label)Selector"
)
# The defaults that built-in kinds get inside an atomic value, and that their schemas do not give.
_UNPUBLISHED_DEFAULTS: dict[str, object] = {
    "protocol": "TCP",
    "apiVersion": "v1",
    "apiGroup": "rbac.authorization.k8s.io",
    "scope": "*",
    "matchPolicy": "Equivalent",
    "divisor": "0",
    "expirationSeconds": 3600,
    "kind": "PersistentVolumeClaim",
    "volumeMode": "Filesystem",
    "status": {"phase": "Pending"},
}


def is_empty(value: object) -> bool:
    """Whether the API server may leave the value out, as it does with "", 0, false, [], {} and null."""
    return all(map(is_empty, value.values())) if isinstance(value, dict) else not value


def is_placeholder(value: object) -> bool:
    """Whether the manifest leaves the value for someone else to fill in."""
    return value is None or (isinstance(value, str | list | dict) and not value)


def built_in_keeps(kind: str, steps: tuple[Step, ...], value: object) -> bool:
    """Whether an object of a built-in kind stores any part of this value."""
    if not is_empty(value):
        return True
    if isinstance(value, dict) and any(built_in_keeps(kind, (*steps, key), each) for key, each in value.items()):
        return True
    if value == "":
        return len(steps) > 1 and steps[-2] in (*OPEN_MAPS, *SELECTORS)
    is_budgets_selector = (kind, steps) == ("PodDisruptionBudget", ("spec", "selector"))
    return value is not None and (is_budgets_selector or bool(_KEPT_WHEN_EMPTY.fullmatch(str(steps[-1]))))


def is_built_in_default(steps: tuple[Step, ...], value: object) -> bool:
    """Whether the API server may have put this field into an atomic value."""
    if steps[-2:-1] in (("matchConstraints",), ("matchResources",)) and value == {}:  # an admission policy's selectors
        return True
    if steps[:2] == ("spec", "limits"):  # A LimitRange derives these from its other amounts.
        return "default" in steps or "defaultRequest" in steps
    return isinstance(steps[-1], str) and _UNPUBLISHED_DEFAULTS.get(steps[-1]) == value


def same(steps: tuple[Step, ...], wanted: object, live: object) -> bool:
    """Whether two values are equal. 1000m and 1 are the same amount of CPU, but in a ConfigMap they are two texts."""
    if wanted == live and isinstance(wanted, bool) == isinstance(live, bool):
        return True
    is_amount = any(step in _WITH_QUANTITIES for step in steps)
    return is_amount and (amount := quantity(wanted)) is not None and amount == quantity(live)


def quantity(value: object) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    try:
        return Decimal(found[1]) * _FACTORS[found[2] or ""] if found else None
    except DecimalException:
        return None
