"""The shared fixtures. A worker starts a control plane when a test first asks for it, and its tests share that."""

import ctypes
import gc
import os
import socket
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from sandbox import monitoring
from sandbox.account import RESTRICTED, Installation
from sandbox.admission import RETIRED, Admission
from sandbox.browser import Browser, missing
from sandbox.client import Client, Refused, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.fork_server import ForkServer
from sandbox.helm import LESS_CPU, Helm
from sandbox.kubelet import Kubelet
from sandbox.proxy import Proxy
from sandbox.receiver import RecordingReceiver
from tests.support.command import Guardian
from tests.support.daemon import DaemonFixture
from tests.support.rig import Rig
from tests.support.scenario import RELEASE, view

_PR_SET_TIMERSLACK = 29


def pytest_configure() -> None:
    """Lets the timers of every program that the tests start be 2 ms late. Go's scheduler naps for 20 µs at a time."""
    gc.set_threshold(50_000)  # Collecting the tests makes many objects and little garbage.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(2_000_000))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """A test that uses `plane`, even through another fixture, needs a cluster. One that starts its own says so.

    Files with a slow test come first and files without a cluster last, so that the workers end together.
    """
    for item in items:
        if "plane" in item.fixturenames:
            item.add_marker("cluster")
    slow, cluster = ({item.path for item in items if item.get_closest_marker(name)} for name in ("slow", "cluster"))
    items.sort(key=lambda item: (item.path not in slow, item.path not in cluster))


@pytest.fixture(scope="session")
def plane() -> Iterator[ControlPlane]:
    """It has no flow control, which would cost CPU on each request and exempts administrators anyway."""
    with ControlPlane(api_flags=["--enable-priority-and-fairness=false"]) as plane, Kubelet(plane.client):
        yield plane


@pytest.fixture
def client(plane: ControlPlane) -> Client:
    return plane.client


@pytest.fixture
def new_namespace(plane: ControlPlane) -> Iterator[Callable[[], str]]:
    """Namespaces are not deleted afterwards, which would cost more than most tests do. They are retired.

    A daemon's store is deleted, because the commands of later tests would find it.
    """
    yield lambda: plane.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    for used in plane.client.items(path("namespaces"), f"!{RETIRED}"):
        if (name := used["metadata"]["name"]).startswith(("test-", "guardian-")):
            with suppress(Refused):
                plane.client.patch(path("namespaces", name=name), {"metadata": {"labels": {RETIRED: "yes"}}})
    for store in plane.client.get(path("configmaps") + "?fieldSelector=metadata.name=guardian-store")["items"]:
        with suppress(Refused):
            plane.client.delete(path("configmaps", store["metadata"]["namespace"], "guardian-store"))


@pytest.fixture
def namespace(new_namespace: Callable[[], str]) -> str:
    return new_namespace()


@pytest.fixture(params=[3, 4], ids="helm{}".format)
def helm(request: pytest.FixtureRequest, plane: ControlPlane, namespace: str) -> Helm:
    return Helm(plane, request.param, namespace)


@pytest.fixture
def any_helm(plane: ControlPlane, namespace: str) -> Helm:
    """For a test that needs a release, but does not depend on which Helm wrote it."""
    return Helm(plane, 4, namespace)


@pytest.fixture
def proxy(plane: ControlPlane) -> Iterator[Proxy]:
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
def guardian(plane: ControlPlane, namespace: str, tmp_path: Path) -> Guardian:
    return Guardian(plane.kubeconfig(), (namespace,), tmp_path, rollouts_client=plane.client)


@pytest.fixture
def rig():
    """A replica that has seen one healthy release, and has saved that."""
    rig = Rig()
    rig.see(RELEASE, view("deployed"))
    rig.save()
    return rig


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


@pytest.fixture(scope="session", autouse=True)
def forked_daemons() -> Iterator[None]:
    with ForkServer() as first, ForkServer() as second:
        Daemon.fork_servers = first, second
        yield


@pytest.fixture
def run(
    plane: ControlPlane,
    namespace: str,
    state: str,
    new_receiver: Callable[[], RecordingReceiver],
    tmp_path: Path,
) -> Iterator[Callable[..., DaemonFixture]]:
    """Starts a daemon. It scans once an hour, so that what it finds later is found by a watch or a timer."""
    hook, started = new_receiver(), []

    def start(
        *arguments: str,
        kubeconfig: Path | None = None,
        namespaces: Sequence[str] = (namespace,),
        ready: bool = True,
        forked: bool = True,
        helm: Helm | None = None,
        variables: dict[str, str] | None = None,
        **rules: object,
    ) -> DaemonFixture:
        flags = "--interval=1h", f"--state={state}", *(f"--namespace={name}" for name in namespaces), *arguments
        daemon = DaemonFixture(tmp_path, kubeconfig or plane.kubeconfig(), *flags, hook=hook, rules=rules)
        daemon.environment |= {"GUARDIAN_HELM": str(helm.program)} if helm else {}
        daemon.environment |= LESS_CPU | (variables or {})
        if not forked:
            daemon.fork_servers = ()
        started.append(daemon.start())
        return daemon.wait_ready() if ready else daemon

    yield start
    for daemon in started:
        daemon.kill()
        print(daemon.log, daemon.stdout_file.read_text(), *daemon.notified(), sep="\n")
    for daemon in started:
        assert "Traceback" not in daemon.log
        assert "internal error" not in daemon.log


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


@pytest.fixture(scope="module")
def chromium(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    if programs := missing():
        advice = f"needs {', '.join(programs)}: apt-get install chromium chromium-driver"
        if os.environ.get("SANDBOX_REQUIRE_BROWSER"):
            pytest.fail(advice)
        pytest.skip(f"left out a test in {request.node.name}, which {advice}")
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(chromium: Browser) -> Iterator[Browser]:
    """A file's tests share one browser, because it takes seconds to start."""
    yield chromium
    chromium.reset()


@pytest.fixture
def dead_server() -> Iterator[str]:
    """The URL of a port that refuses connections. It stays bound, so that no other server gets it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def only_loopback(monkeypatch):
    """Fails a test whose code would resolve a made-up host name, which only a proxy may be given."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"{host} was about to be resolved"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
