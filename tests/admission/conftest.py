"""Real daemons behind the chart's webhook configuration, which goes when the test ends."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from sandbox.admission import Admission
from sandbox.control_plane import ControlPlane
from tests.daemon.conftest import home, laptop, new_receiver, run, state
from tests.daemon.fixture import DaemonFixture

__all__ = ["home", "laptop", "new_receiver", "run", "state"]


@pytest.fixture
def admission(plane: ControlPlane, home: str, tmp_path: Path) -> Iterator[Admission]:
    with Admission(plane, tmp_path, home) as admission:
        yield admission


@pytest.fixture
def guard(run: Callable[..., DaemonFixture], admission: Admission) -> Callable[..., DaemonFixture]:
    """As `run`, with a webhook. The API server calls the last one that is `served`."""

    def start(*, served: bool = True, **settings: object) -> DaemonFixture:
        daemon = run(*admission.arguments(), **settings)
        if served:
            admission.connect(daemon)
        return daemon

    return start
