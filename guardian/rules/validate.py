"""Validates one document against the schema, and rewords pydantic's errors for the user."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from guardian.model.ids import API_VERSION
from guardian.rules.document import Node
from guardian.rules.mistakes import MOST_SHOWN, Mistake, nearest, quoted, suggestion
from guardian.rules.schema import Section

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
