"""When a daemon counts as down."""

import time

import pytest

from guardian.core.guard import Guard, Pulse
from guardian.core.hints import Hints
from guardian.store.base import Settings, Store
from guardian.store.pulse import read_guard

WELL = Guard(protecting=True)


@pytest.mark.parametrize(
    ("age", "guard", "stopped", "causes", "protecting"),
    [
        pytest.param(18, WELL, False, [], True, id="a standby may be about to take over"),
        pytest.param(60, WELL, False, ["daemon-down"], False, id="crashed"),
        pytest.param(0, WELL, True, ["daemon-down"], False, id="stopped"),
        pytest.param(0, None, False, [], None, id="of another version"),
    ],
)
def test_a_daemon_is_judged_by_its_last_pulse(age, guard, stopped, causes, protecting):
    store = Store()
    store.save_settings(Settings(pulse=Pulse(time.time() - age, guard, stopped)))
    found = read_guard(store, Hints())
    assert ([problem.cause for problem in found.problems], found.protecting) == (causes, protecting)
