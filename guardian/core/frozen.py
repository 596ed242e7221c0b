"""Frozen data that is cheap to make."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Makes a hashable dataclass whose fields mypy lets nobody assign.

    With `frozen=True`, Python would check that too, but would set each field through a call, which is several times
    slower. A scan makes dozens of these objects for each release.
    """
    needs_dict = any(isinstance(each, cached_property) for each in vars(cls).values())
    return dataclass(slots=not needs_dict, unsafe_hash=True)(cls)
