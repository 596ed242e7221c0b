"""Repairs by rule need the daemon's fixtures."""

from tests.daemon.conftest import home, laptop, new_receiver, run, state

__all__ = ["home", "laptop", "new_receiver", "run", "state"]
