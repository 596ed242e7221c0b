"""Errors that are shown to the user."""

import traceback


class GuardianError(Exception):
    """An error whose text names the cause and the place, holds no values, and is shown without a traceback."""


def describe_bug(error: BaseException) -> str:
    """Returns the error's type and location. It omits the error's text, which could quote a record."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"internal error: {type(error).__name__} at {frame.filename}:{frame.lineno}; please report it"
