"""The built image against the sandbox. Only `make image-test` runs this file."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3

from sandbox import tools
from sandbox.account import Installation
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.image import IMAGE, buildah
from sandbox.process import Process, free_ports
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until

USER = "65532"


@pytest.fixture
def run(tmp_path: Path) -> Iterator[list[str]]:
    """The start of a command for a new container, which must write nowhere but in /tmp."""
    container = buildah("from", "--pull-never", IMAGE)
    (scratch := tmp_path / "tmp").mkdir()
    scratch.chmod(0o1777)
    try:
        yield ["buildah", "run", "--isolation=chroot", f"--volume={scratch}:/tmp", container]
        # buildah has no read-only root. Whatever this user wrote would be its own.
        assert subprocess.check_output(["find", buildah("mount", container), "-xdev", "-uid", USER], text=True) == ""
    finally:
        buildah("rm", container)


def inside(run: list[str], *command: str, options: tuple[str, ...] = ()) -> list[str]:
    return [*run[:-1], *options, run[-1], "--", *command]


def test_it_runs_as_a_numeric_user_and_holds_helm_and_apprise(run: list[str]) -> None:
    config = json.loads(buildah("inspect", "--type=image", IMAGE))["OCIv1"]["config"]
    assert (config["User"], config["Entrypoint"]) == (f"{USER}:{USER}", ["guardian"])
    script = "id -u && helm version --short && python -c 'import apprise'"
    user, helm = subprocess.check_output(inside(run, "sh", "-c", script), text=True).splitlines()
    assert user == USER and helm.startswith(f"v{tools.HELM[4]}")


def test_its_group_is_not_0_when_the_runtime_is_given_only_the_user(run: list[str]) -> None:
    assert subprocess.check_output(inside(run, "id", "-g", options=(f"--user={USER}",)), text=True).strip() == USER


def test_it_runs_as_any_user_in_group_0_as_on_openshift(run: list[str]) -> None:
    subprocess.run(
        inside(run, "sh", "-c", "guardian --version && helm env", options=("--user=1000770000:0",)), check=True
    )


def test_check_finds_a_missing_object(run: list[str], plane: ControlPlane, any_helm: Helm) -> None:
    any_helm.install("edge")
    [service, *_] = plane.client.items(path("services", any_helm.namespace))
    plane.client.delete(path("services", any_helm.namespace, service["metadata"]["name"]))
    (kubeconfig := plane.kubeconfig()).chmod(0o644)

    command = "guardian", "check", "-o", "json", "-n", any_helm.namespace, "--kubeconfig=/mnt/kubeconfig"
    options = (f"--volume={kubeconfig}:/mnt/kubeconfig:ro",)
    done = subprocess.run(inside(run, *command, options=options), stdout=subprocess.PIPE, text=True, timeout=120)

    assert done.returncode == 1
    assert [finding["check"] for finding in json.loads(done.stdout)["findings"]] == ["ObjectMissing"]


def test_run_reports_an_uninstall_with_only_what_a_pod_is_given(
    run: list[str], plane: ControlPlane, installation: Installation, any_helm: Helm, tmp_path: Path
) -> None:
    any_helm.install("edge")
    with RecordingReceiver() as receiver:
        installation.install({"rules": {"receivers": [{"name": "hook", "webhook": {"url": receiver.url}}]}})
        installation.mount(tmp_path)
        (account := tmp_path / "account").mkdir()
        (account / "token").write_text(installation.token())
        (account / "namespace").write_text(installation.namespace)
        (account / "ca.crt").write_text(plane.authority_file.read_text())
        options = (
            # /var/run is a link to /run, which buildah would follow out of the image.
            f"--volume={account}:/run/secrets/kubernetes.io/serviceaccount:ro",
            f"--volume={tmp_path}/etc/guardian:/etc/guardian:ro",
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
            f"--env=KUBERNETES_SERVICE_PORT={plane.port}",
        )
        address = f"127.0.0.1:{free_ports(1)[0]}"
        # buildah turns any signal into SIGKILL, so the guardian's own process must be found. A chroot shares our PIDs.
        guardian = "sh", "-c", 'echo $$ >/tmp/pid && exec guardian "$@"', "sh"
        command = inside(run, *guardian, *installation.arguments(), f"--listen={address}", options=options)

        with Process(command, tmp_path / "log") as process:

            def ready() -> bool:
                process.require_running()
                with suppress(urllib3.exceptions.HTTPError):
                    return urllib3.request("GET", f"http://{address}/readyz", retries=False).status == 200
                return False

            def notified() -> list[tuple[str, str]]:
                return [(body["finding"]["namespace"], body["finding"]["check"]) for body in receiver.bodies]

            try:
                wait_until(ready, what="the guardian to be ready")
                any_helm.uninstall("edge")
                wait_until(lambda: (any_helm.namespace, "ReleaseVanished") in notified(), what="the notice")
                os.kill(int((tmp_path / "tmp" / "pid").read_text()), signal.SIGTERM)
                assert process.wait() == 0, process.output
            finally:
                process.signal(signal.SIGTERM)
                process.wait()

    assert plane.client.find(path("configmaps", installation.namespace, "guardian-store"))
