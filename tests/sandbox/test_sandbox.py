import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from urllib3.exceptions import ProtocolError

from sandbox.client import Client, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.process import Process
from sandbox.proxy import Proxy
from sandbox.waiting import wait_until
from tests.support.arrange import config_map

CHECKOUT = Path(__file__).parents[2]


def start_demo(folder: Path) -> Process:
    for name in ("home", "tmp"):
        (folder / name).mkdir()
    env = {
        **os.environ,
        "PYTHONPATH": str(CHECKOUT),
        "TMPDIR": str(folder / "tmp"),
        "XDG_STATE_HOME": str(folder / "home"),
        "KUBECONFIG": str(folder / "home" / "kubeconfig"),
    }
    return Process([sys.executable, "-u", "-m", "sandbox.demo"], folder / "demo.log", env)


def children(pid: int) -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        if (status := process_status(int(entry.name))) and int(status[1]) == pid:
            found.append(int(entry.name))
    return found


def process_status(pid: int) -> list[str] | None:
    """Returns the process's state, parent and other fields, or None once the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields


@pytest.mark.cluster
@pytest.mark.slow
def test_the_demo_shows_each_incident_and_leaves_nothing_behind(tmp_path: Path) -> None:
    with start_demo(tmp_path) as demo:
        assert demo.wait(180) == 0, demo.output

    places = [
        demo.output.index(c) for c in ("ReleasePending", "ObjectMissing", "ReleaseUninstalling", "ReleaseVanished")
    ]
    assert places == sorted(places)
    output_text = " ".join(demo.output.split())
    steps = "Who: alice", "helm-guardian protects edge/gateway", "still deployed", "alice: An uninstall was refused"
    assert [output_text.index(step) for step in steps] == sorted(map(output_text.index, steps))
    assert "password is the same" in demo.output[demo.output.index("is restored") :]
    assert "DESTROYS PersistentVolumeClaim prod/files" in output_text
    assert [*(tmp_path / "home").iterdir(), *(tmp_path / "tmp").iterdir()] == []


@pytest.mark.cluster
def test_ctrl_c_ends_the_demos_programs_and_removes_its_files(tmp_path: Path) -> None:
    with start_demo(tmp_path) as demo:
        programs = wait_until(lambda: found if len(found := children(demo.pid)) >= 2 else None)
        demo.signal(signal.SIGINT)
        assert demo.wait() == 130, demo.output

    assert not any(map(process_status, programs))
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.cluster
def test_the_sandboxs_programs_die_with_a_parent_that_is_killed(tmp_path: Path) -> None:
    with start_demo(tmp_path) as demo:
        programs = wait_until(lambda: found if len(found := children(demo.pid)) >= 2 else None)

    wait_until(lambda: not any(map(process_status, programs)))


def test_the_proxy_streams_a_watch(plane: ControlPlane, proxy: Proxy, namespace: str) -> None:
    client, settings = Client(proxy.url, plane.authority_file, plane.tokens["admin"]), path("configmaps", namespace)
    version = client.get(settings)["metadata"]["resourceVersion"]
    client.create(settings, config_map("watched"))

    assert any(event["object"]["metadata"]["name"] == "watched" for event in client.watch(settings, version, 3600))


@pytest.mark.cluster
def test_the_api_server_comes_back_with_its_data_and_keeps_an_audit_log() -> None:
    policy = {"rules": [{"level": "Metadata", "users": ["alice"]}]}
    with ControlPlane(audit_policy=policy) as plane:
        plane.client_for("alice").create(path("configmaps", "default"), config_map("lasting"))
        wait_until(lambda: "alice" in plane.audit_log.read_text())
        plane.stop_api()
        assert not plane.client.answers("/readyz")
        plane.start_api()
        assert plane.client.find(path("configmaps", "default", "lasting"))


def test_a_lost_write_takes_effect_and_hangs_until_the_fault_is_lifted(
    plane: ControlPlane, proxy: Proxy, namespace: str
) -> None:
    client = Client(proxy.url, plane.authority_file, plane.tokens["admin"])
    with ThreadPoolExecutor(1) as pool, proxy.breaking("lost"):
        write = pool.submit(client.create, path("configmaps", namespace), config_map("landed"))
        wait_until(lambda: plane.client.find(path("configmaps", namespace, "landed")))
        with pytest.raises(TimeoutError):
            write.result(timeout=0.5)

    assert isinstance(write.exception(), ProtocolError)


def test_a_dropped_write_takes_effect_and_fails_while_the_fault_lasts(
    plane: ControlPlane, proxy: Proxy, namespace: str
) -> None:
    client = Client(proxy.url, plane.authority_file, plane.tokens["admin"])
    with proxy.breaking("dropped"), pytest.raises(ProtocolError):
        client.create(path("configmaps", namespace), config_map("landed"))

    assert plane.client.find(path("configmaps", namespace, "landed"))


@pytest.mark.cluster
def test_a_restore_puts_the_cluster_back_to_its_snapshot_and_the_controllers_work_again() -> None:
    with ControlPlane() as plane:
        plane.client.create(path("configmaps", "default"), config_map("older"))
        snapshot = plane.snapshot()
        plane.client.delete(path("configmaps", "default", "older"))
        plane.client.create(path("configmaps", "default"), config_map("newer"))

        plane.restore(snapshot)

        assert plane.client.find(path("configmaps", "default", "older"))
        assert not plane.client.find(path("configmaps", "default", "newer"))
        assert plane.client.find(path("serviceaccounts", plane.create_namespace("later"), "default"))


@pytest.mark.cluster
def test_a_control_plane_can_run_without_a_controller_manager() -> None:
    before = set(children(os.getpid()))
    with ControlPlane(controllers=False) as plane:
        plane.create_namespace("bare")
        started = set(children(os.getpid())) - before

        assert {Path(f"/proc/{pid}/comm").read_text().strip() for pid in started} == {"etcd", "kube-apiserver"}


def test_a_skewed_daemon_has_another_wall_clock_and_dates_its_scans_by_the_cluster(
    plane: ControlPlane, namespace: str, tmp_path: Path
) -> None:
    skew, began, began_monotonic = 86400, time.time(), time.monotonic()
    daemon = Daemon(tmp_path, plane.kubeconfig(), f"--state=cluster:{namespace}", f"--namespace={namespace}")
    with daemon.skew_clock(skew):
        scanned = wait_until(lambda: daemon.wait_ready().metric("guardian_last_scan_timestamp_seconds"))
    script = "import datetime, time; print(datetime.datetime.now(datetime.UTC).timestamp(), time.monotonic())"
    now, monotonic = map(float, subprocess.check_output([sys.executable, "-c", script], env=daemon.environment).split())

    assert began - 2 <= scanned <= time.time() + 2  # the API server's Date header has only whole seconds
    assert began <= now - skew <= time.time()
    assert began_monotonic <= monotonic <= time.monotonic()
