import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from tests.cluster.command import Guardian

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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_check_works_when_installed_outside_the_checkout(
    source: str, guardian: Guardian, plane: ControlPlane, namespace: str, tmp_path: Path
) -> None:
    target = tmp_path / "venv"
    python = target / "bin" / "python"
    venv.create(target, symlinks=True)
    # Lends the dependencies. The checkout stays out of reach, as .pth files in a lent folder are not read.
    (next(target.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    requirement = build_wheel(tmp_path) if source == "wheel" else commit_copy(tmp_path)
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", requirement, cwd=tmp_path)
    assert run(python, "-c", "import guardian; print(guardian.__file__)", cwd=tmp_path).startswith(str(target))
    for major in (3, 4):
        Helm(plane, major, namespace).install(f"helm{major}")
        plane.client.delete(path("deployments", namespace, f"helm{major}"))

    outcome = guardian.spawn("check", "-o", "json", program=target / "bin" / "guardian")

    assert (outcome.code, [finding["rule"] for finding in outcome.findings]) == (1, ["default-object-missing"] * 2)
