"""Validates the mappings of a rules file, and rewords what pydantic finds wrong with them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import ErrorDetails

from guardian.core.ids import API_VERSION
from guardian.rules.sources import MOST_SHOWN, Mistake, Node, Written, nearest, quoted, suggestion
from guardian.rules.values import NO_VALUE

T = TypeVar("T")
S = TypeVar("S", bound="Section")


class Section(BaseModel):
    """A mapping in a rules file."""

    # Building validators is put off because most checks run with no rules to validate.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    @classmethod
    def conflicts(cls, node: Node) -> Iterable[Mistake]:
        """Returns the mistakes that no single value shows. It reads nodes, so it also runs if a value is wrong."""
        return ()

    @model_validator(mode="before")
    @classmethod
    def _note_conflicts(cls, value: object, info: ValidationInfo) -> object:
        """Raising would keep pydantic from checking the fields, and every mistake is to be told at once."""
        if isinstance(value, Written) and info.context is not None:
            info.context.extend(cls.conflicts(value.node))
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _written_keys_have_values(cls, value: object, info: ValidationInfo) -> object:
        """A half-written `match:` would otherwise widen its rule to everything. Only a section may be left empty."""
        if value is None and cls.model_fields[info.field_name or ""].default != ():
            raise ValueError(NO_VALUE)
        return value

    @model_serializer(mode="wrap")
    def _without_unwritten_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value is not None}


def marked_fields(section: type[Section], row: type[T]) -> dict[str, T]:
    """Returns the fields that are annotated with a `row`, each with its own."""
    fields = section.model_fields.items()
    return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, row)}


def validate(root: type[S], document: Node, mistakes: list[Mistake]) -> S | None:
    """Adds the document's mistakes to the list. Returns None if they leave no model to build."""
    try:
        return root.model_validate(document.plain(), context=mistakes)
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
        yield Mistake(node.start, f"unknown key{'' if beside_a_url else quoted(key)}{advice}")
    elif error["type"] == "missing":
        keys = tuple(written_keys(_section_at(root, path[:-1])))
        written = node.value if advise and isinstance(node.value, dict) else {}
        if not any(nearest(other, keys) == key for other in written if other not in keys):  # else it is misspelt
            example = f"; start with 'apiVersion: {API_VERSION}'" if key == "apiVersion" else ""
            yield Mistake(node.place, f"{key!r} is missing{example}")
    elif error["type"] == "model_type":
        subject = f"each entry of {key!r}" if path and isinstance(path[-1], int) else repr(key) if key else "the file"
        known = ", ".join(written_keys(_section_at(root, path)))
        yield Mistake(node.place, f"{subject} must be a mapping, with keys from: {known}")
    else:
        message = error["msg"].removeprefix("Value error, ")
        yield Mistake(node.place, f"{key!r} {message}" if message.startswith(("must ", "needs ")) else message)


def _key_advice(key: str, section: type[Section]) -> str:
    """Returns advice on an unknown key. A valid key in the wrong place is nearly always an indentation mistake."""
    for name, inner in written_keys(section).items():
        if inner and key in written_keys(inner):
            return f"it belongs under {name!r}"
    if ":" in key and key.partition(":")[0] in written_keys(section):
        return "put a space after the colon"
    return suggestion(key, tuple(written_keys(section)))


def _section_at(section: type[Section], path: Sequence[str | int]) -> type[Section]:
    for step in path:
        if isinstance(step, str):
            section = written_keys(section).get(step) or section
    return section


@cache
def written_keys(section: type[Section]) -> dict[str, type[Section] | None]:
    """Each key as it is written, and the section that it holds."""
    return {field.alias or name: _section_in(field.annotation) for name, field in section.model_fields.items()}


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
