"""Errors that are the user's to read."""


class GuardianError(Exception):
    """Its text names the cause and the place, holds no values, and is shown without a traceback."""
