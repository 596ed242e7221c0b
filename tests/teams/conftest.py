"""These tests run daemons, and some serve the admission webhook."""

from tests.admission.conftest import admission, guard
from tests.daemon.conftest import home, laptop, new_receiver, run, state

__all__ = ["admission", "guard", "home", "laptop", "new_receiver", "run", "state"]
