"""Reads the simplest YAML, which is how nearly every object begins, several times faster than the parser does."""

import re

from guardian.helm.document import NULLS, NodeBudget
from guardian.model.fields import Json

_MAX_LENGTH = 8192
_MAX_INDENT = 32
_LINE = re.compile(
    r"""
    (?:\ *+(?:\#[ -~]*+)?\n)*       # Blank lines and comments mean nothing.
    (?:
        (\ *+)(\w[\w./-]{0,320}+):  # These groups are the indent and the key.
        (?:\ ++(
            \w[!-9;-~]*+(?:(?::(?=[!-~])|\ ++(?=[!"$-9;-~]))[!-9;-~]*+)*  # A plain value has no ": " or " #".
            | "[ !\#-\[\]-~]*+" | '[ -&(-~]*+'  # A quoted value has no escapes.
            | \{\}
        ))?
        (?:\ ++(?:\#[ -~]*+)?)?\n
        | (.+)                      # This group takes the rest of the text if a line has any other form.
        | \Z
    )
    """,
    re.ASCII | re.DOTALL | re.VERBOSE,
)


def read_simple(source: str, budget: NodeBudget) -> Json | None:
    """Returns what `read_as_text` would, for nested block mappings of one-line ASCII scalars, or else None."""
    if len(source) > _MAX_LENGTH:
        return None
    lines = _LINE.findall(source)
    budget.spend(len(lines))
    root: Json = {}
    current, level = root, 0
    parents: list[tuple[Json, int]] = []
    open_key = ""  # The previous line had this key and no value, so a deeper line starts the key's mapping.
    for spaces, key, value, unusual in lines:
        if not (key or unusual):
            break  # The text has ended.
        if unusual or key in NULLS:
            return None
        indent = len(spaces)
        if open_key and level < indent <= _MAX_INDENT:
            parents.append((current, level))
            child: Json = {}
            current[open_key] = child
            current, level = child, indent
        while indent < level:
            current, level = parents.pop()
        if indent != level:
            return None
        open_key = "" if value else key
        if value in NULLS:
            current[key] = None
        elif value[0] in "\"'":
            current[key] = value[1:-1]
        else:
            current[key] = {} if value == "{}" else value
    return root or None
