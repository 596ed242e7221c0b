"""Dependencies are followed by the daemon too."""

from tests.daemon.conftest import home, laptop, new_receiver, run, state

__all__ = ["home", "laptop", "new_receiver", "run", "state"]
