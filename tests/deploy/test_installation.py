import json
import os
import shutil
import ssl
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from sandbox import tools
from sandbox.certificates import issue_without_key_identifiers
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.proxy import Proxy
from sandbox.receiver import RecordingReceiver
from tests.support.command import Guardian

CHECKOUT = Path(__file__).parents[2]


def run(*command: str | Path, cwd: Path) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_DIR", "GIT_INDEX", "PYTHON"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(folder: Path) -> str:
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT, cwd=folder)
    return str(next(folder.glob("*.whl")))


def commit_copy(folder: Path) -> str:
    """A repository of the working tree, so that the test sees uncommitted changes too."""
    repository = folder / "repository"
    shutil.copytree(CHECKOUT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Copy")):
        run("git", *identity, *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


def test_check_works_when_installed_from_git_outside_the_checkout(
    guardian: Guardian, plane: ControlPlane, namespace: str, tmp_path: Path
) -> None:
    target = tmp_path / "venv"
    python = target / "bin" / "python"
    venv.create(target, symlinks=True)
    # Lends the dependencies. The checkout stays out of reach, as .pth files in a lent folder are not read.
    (next(target.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--ignore-installed",
        "--no-compile",
        commit_copy(tmp_path),
        cwd=tmp_path,
    )
    assert run(python, "-c", "import guardian; print(guardian.__file__)", cwd=tmp_path).startswith(str(target))
    for major in (3, 4):
        Helm(plane, major, namespace).install(f"helm{major}")
        plane.client.delete(path("deployments", namespace, f"helm{major}"))

    outcome = guardian.spawn("check", "-o", "json", program=target / "bin" / "guardian")

    assert (outcome.code, [finding["rule"] for finding in outcome.findings]) == (1, ["default-object-missing"] * 2)


@pytest.mark.slow
def test_the_wheel_works_on_the_newest_python_also_with_a_ca_without_key_identifiers(
    any_helm: Helm, guardian: Guardian, plane: ControlPlane, tmp_path: Path
) -> None:
    target = tmp_path / "venv"
    python = target / "bin" / "python"
    run(tools.newest_python(), "-m", "venv", target, cwd=tmp_path)
    install = python, "-m", "pip", "install", "--no-compile"
    run(*install, "--constraint", CHECKOUT / "constraints.txt", build_wheel(tmp_path), cwd=tmp_path)
    run(python, "-W", "error", "-c", "import guardian.commands.run, guardian.daemon.main", cwd=tmp_path)
    any_helm.install("ngf")
    plane.client.delete(path("services", any_helm.namespace, "ngf"))
    authority, key_pair = issue_without_key_identifiers(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(key_pair)
    receiver = RecordingReceiver()
    receiver.socket = tls.wrap_socket(receiver.socket, server_side=True, do_handshake_on_connect=False)

    def run_trusting_the_ca(program: str) -> subprocess.CompletedProcess[str]:
        env = guardian.with_variables(SSL_CERT_FILE=str(authority)).environment()
        command = [python, "-c", program, f"https://localhost:{receiver.server_port}"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

    with Proxy(plane, tls) as old_cluster, receiver:
        kubeconfig = old_cluster.kubeconfig()
        config = json.loads(kubeconfig.read_text())
        server = f"https://localhost:{old_cluster.server_port}"
        config["clusters"][0]["cluster"] = {"server": server, "certificate-authority": str(authority)}
        kubeconfig.write_text(json.dumps(config))
        outcome = guardian.using(kubeconfig).spawn("check", "-o", "json", program=target / "bin" / "guardian")
        by_default = run_trusting_the_ca("import sys, urllib.request; urllib.request.urlopen(sys.argv[1], b'{}')")
        code = "import sys; from guardian.alerts.receivers.base import post; post(sys.argv[1], 'sent')"
        posted = run_trusting_the_ca(code)

    assert "Missing Authority Key Identifier" in by_default.stderr
    assert (outcome.code, outcome.stderr) == (1, "")
    outcome.only("ObjectMissing")
    assert (posted.stderr, receiver.bodies) == ("", ["sent"])
