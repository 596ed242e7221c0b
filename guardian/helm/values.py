"""Names the keys in which two sets of values differ. No value leaves this module."""

import json
import re
from collections.abc import Iterator

from guardian.core.fields import Json

_DEEPEST = 8
_HIDDEN = "(hidden)"
# Stricter than for a manifest's paths, because no schema says which keys of the values are names.
_NAME = re.compile(r"[A-Za-z_][\w./-]{0,62}", re.ASCII)
# Many digits, one very long word, or changes of case too quick for words.
_RANDOM = re.compile(r"(\d\D*){4}|(\d+\D+){2}\d|[^\W_]{32}|([A-Z][a-z]{1,2}(?![a-z]).*){3}")
_HOLDS_SECRETS = re.compile(r"secret|token|passw|credential|keys?$", re.IGNORECASE)


def changed_keys(before: Json, after: Json) -> list[str]:
    """Returns the paths of what was set, changed or unset. A list counts as one value.

    A path ends at a key that could itself be a secret, or whose own keys could be.
    """
    return sorted({".".join(path) for path in _differences(before, after, ())})


def _differences(before: Json, after: Json, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for key in before.keys() | after.keys():
        sides = [side[key] for side in (before, after) if key in side]
        # As text, because Python takes true for 1.
        if len(sides) == 2 and json.dumps(sides[0], sort_keys=True) == json.dumps(sides[1], sort_keys=True):
            continue
        is_name = _NAME.fullmatch(key) and not _RANDOM.search(key)
        path = (*above, key if is_name else _HIDDEN)
        has_keys = all(isinstance(side, dict) for side in sides) and any(sides)
        if is_name and has_keys and len(path) < _DEEPEST and not _HOLDS_SECRETS.search(key):
            yield from _differences(before.get(key, {}), after.get(key, {}), path)
        else:
            yield path
