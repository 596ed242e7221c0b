"""Errors that are the user's to read."""

import traceback


class GuardianError(Exception):
    """Its text names the cause and the place, holds no values, and is shown without a traceback."""


def describe_bug(error: BaseException) -> str:
    """Says where, and leaves out the error's text, which could quote a record."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"internal error: {type(error).__name__} at {frame.filename}:{frame.lineno}; please report it"
