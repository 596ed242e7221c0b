import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from sandbox.browser import Browser, missing
from tests.daemon.conftest import home, laptop, new_receiver, run, state

__all__ = ["home", "laptop", "new_receiver", "run", "state"]


@pytest.fixture
def browser(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Browser]:
    if programs := missing():
        advice = f"needs {', '.join(programs)}: apt-get install chromium chromium-driver"
        if os.environ.get("SANDBOX_REQUIRE_BROWSER"):
            pytest.fail(advice)
        pytest.skip(f"left out {request.node.name}, which {advice}")
    with Browser(tmp_path) as browser:
        yield browser
