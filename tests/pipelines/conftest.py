"""Pipelines run beside a daemon in some tests."""

from tests.daemon.conftest import home, laptop, new_receiver, run, state

__all__ = ["home", "laptop", "new_receiver", "run", "state"]
