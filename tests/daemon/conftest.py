"""Each daemon guards fresh namespaces and has a store of its own, as a worker's tests share one control plane."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import pytest

from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.receiver import RecordingReceiver
from tests.cluster.command import Guardian
from tests.daemon.fixture import DaemonFixture


@pytest.fixture
def home(new_namespace: Callable[[], str]) -> str:
    """The daemon's own namespace."""
    return new_namespace()


@pytest.fixture
def state(home: str) -> str:
    return f"cluster:{home}"


@pytest.fixture
def laptop(guardian: Guardian, state: str) -> Guardian:
    return guardian.with_variables(GUARDIAN_STATE=state)


@pytest.fixture
def new_receiver() -> Iterator[Callable[[], RecordingReceiver]]:
    with ExitStack() as stack:
        yield lambda: stack.enter_context(RecordingReceiver())


@pytest.fixture
def run(
    plane: ControlPlane, namespace: str, state: str, new_receiver: Callable[[], RecordingReceiver], tmp_path: Path
) -> Iterator[Callable[..., DaemonFixture]]:
    """Starts a daemon. It scans once an hour, so that what it finds later is found by a watch or a timer."""
    hook, started = new_receiver(), []

    def start(
        *arguments: str,
        kubeconfig: Path | None = None,
        namespaces: Sequence[str] = (namespace,),
        ready: bool = True,
        helm: Helm | None = None,
        variables: dict[str, str] | None = None,
        **rules: object,
    ) -> DaemonFixture:
        flags = "--interval=1h", f"--state={state}", *(f"--namespace={name}" for name in namespaces), *arguments
        daemon = DaemonFixture(tmp_path, kubeconfig or plane.kubeconfig(), *flags, hook=hook, rules=rules)
        daemon.environment |= {"GUARDIAN_HELM": str(helm.program)} if helm else {}
        daemon.environment |= variables or {}
        started.append(daemon.start())
        return daemon.wait_ready() if ready else daemon

    yield start
    for daemon in started:
        daemon.kill()
        print(daemon.log, daemon.stdout_file.read_text(), *daemon.notified(), sep="\n")
    for daemon in started:
        assert "Traceback" not in daemon.log
        assert "internal error" not in daemon.log
