"""Installs the pinned programs of the sandbox into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

KUBERNETES = "1.34.3"
ETCD = "3.4.16"
HELM = {3: "3.19.0", 4: "4.2.0"}
NEWEST_PYTHON = "3.15.1"


@dataclass(frozen=True)
class Tools:
    etcd: Path
    api_server: Path
    controller_manager: Path
    kubectl: Path
    helm: dict[int, Path]


def install() -> Tools:
    """Return the programs' paths, downloading whichever are not in the cache yet."""
    version = os.environ.get("SANDBOX_KUBERNETES") or KUBERNETES
    kubernetes = _ensure(version, "kubernetes-server", "kubernetes-client")
    return Tools(
        etcd=_ensure(ETCD, "etcd") / "etcd",
        api_server=kubernetes / "kube-apiserver",
        controller_manager=kubernetes / "kube-controller-manager",
        kubectl=kubernetes / "kubectl",
        helm={major: _ensure(pin, "kubernetes-helm") / "helm" for major, pin in HELM.items()},
    )


def newest_python() -> Path:
    """Returns the newest Python that the wheel is tested on, downloading it if it is not in the cache yet."""
    return _ensure(NEWEST_PYTHON, "python") / "python3"


def _ensure(version: str, *packages: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "helm-guardian-sandbox"
    prefix = cache / f"{packages[0]}-{version}"
    finished = prefix / ".finished"
    if not finished.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                print(f"Installing {' and '.join(packages)} {version} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download([f"{name}=={version}" for name in packages], prefix, cache / "packages"))
                finished.touch()
    return prefix / "bin"


async def _download(specs: list[str], prefix: Path, packages: Path) -> None:
    import rattler  # Slow to load, and a warm cache does not need it.

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=packages, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    install()
    newest_python()
