import os
import uuid
from collections.abc import Iterator

import pytest

from sandbox import monitoring
from sandbox.account import RESTRICTED, Installation
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm


@pytest.fixture
def needs_monitoring(request: pytest.FixtureRequest) -> None:
    if missing := monitoring.missing():
        advice = f"needs {', '.join(missing)}: apt-get install prometheus prometheus-alertmanager"
        if os.environ.get("SANDBOX_REQUIRE_MONITORING"):
            pytest.fail(advice)
        pytest.skip(f"left out {request.node.name}, which {advice}")


@pytest.fixture
def installation(request: pytest.FixtureRequest, plane: ControlPlane) -> Iterator[Installation]:
    """Never in the namespace helm-guardian, where other tests' `--state auto` would find its store."""
    home = plane.create_namespace(f"guardian-{uuid.uuid4().hex[:8]}", RESTRICTED)
    with Installation(Helm(plane, getattr(request, "param", 4), home)) as installation:
        yield installation
