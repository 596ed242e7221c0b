"""Stages an incident on a throwaway cluster, and photographs the status page for the docs."""

import argparse
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

from sandbox import browser
from sandbox.admission import Admission
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import GATEWAY, Helm
from sandbox.kubelet import Kubelet
from sandbox.waiting import wait_until

DOCS = Path(__file__).parents[1] / "docs"
_LARGEST = 250_000
_HOME = "helm-guardian"
_FLEET = {
    ("auth", "keycloak"): "24.4.1",
    ("monitoring", "grafana"): "8.8.2",
    ("shop", "checkout"): "3.12.0",
    ("shop", "storefront"): "5.2.7",
    ("payments", "ledger"): "2.4.0",
}
_RULES = {
    "repairs": {"mode": "enforce"},
    "protect": [{"namespace": "auth"}],
    "rules": [
        {"name": "shop", "check": "ReleasePending", "match": {"namespace": "shop"}, "for": "0s", "severity": "warning"},
        {
            "name": "keep-the-gateway",
            "check": "ReleaseVanished",
            "match": {"namespace": "edge", "release": "gateway"},
            "repair": {"action": "restore", "after": "2s"},
        },
    ],
}


def _chart(folder: Path, name: str, version: str) -> Path:
    chart = Path(shutil.copytree(GATEWAY, folder / "charts" / name))
    (chart / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: {version}\n")
    return chart


def _incident(plane: ControlPlane, daemon: Daemon, charts: dict[str, Path]) -> None:
    def logged(release: str, event: str, times: int = 1) -> None:
        def count() -> int:
            return sum((entry["release"], entry["event"]) == (release, event) for entry in daemon.trail())

        wait_until(lambda: count() >= times, what=f"{event!r} in the trail of {release}")

    alice = Helm(plane, 3, "edge", user="alice")
    bob = replace(alice, user="bob")
    bob.install("gateway", "--wait")
    logged("gateway", "installed")
    bob.upgrade("gateway", "--wait", values={"replicas": 2, "image": "example.invalid/gateway:2"})
    logged("gateway", "upgraded")
    stuck = "upgrade", "checkout", charts["checkout"], "--wait"
    bob.within("shop").kill_at("pending-upgrade", *stuck, values={"hooks": {"pre-upgrade": "hold"}})
    logged("checkout", "firing")
    alice.within("payments").uninstall("ledger")
    logged("ledger", "firing")

    alice.uninstall("gateway")
    logged("gateway", "repair-done")
    logged("gateway", "resolved")
    plane.client_for("bob").delete(path("services", "edge", "gateway"))
    logged("gateway", "firing", 2)


def _photograph(chromium: browser.Browser, daemon: Daemon, every_view: Path | None) -> None:
    pages = {"status": "/", "status-release": "/releases/edge/gateway"}
    for name, page in pages.items():
        chromium.open(daemon.url + page)
        size = (DOCS / f"{name}.png").write_bytes(chromium.screenshot())
        print(f"docs/{name}.png: {size // 1000} kB")
        if size >= _LARGEST:
            sys.exit(f"That is over {_LARGEST // 1000} kB.")
    if every_view is None:
        return
    every_view.mkdir(parents=True, exist_ok=True)
    for name, page in (*pages.items(), ("removed", "/releases/payments/ledger"), ("offline", "/")):
        chromium.open(daemon.url + page)
        if name == "offline":
            daemon.kill()
            wait_until(lambda: chromium.texts(".offline"), what="the page to go stale")
        for width, theme in product((1240, 390), ("light", "dark")):
            chromium.emulate(width, dark=theme == "dark")
            (every_view / f"{name}-{width}-{theme}.png").write_bytes(chromium.screenshot())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sandbox.screenshot", description=__doc__)
    parser.add_argument("--every-view", type=Path, metavar="FOLDER", help="also save both widths and both themes there")
    every_view = parser.parse_args().every_view
    if missing := browser.missing():
        sys.exit(f"This needs {', '.join(missing)}: apt-get install chromium chromium-driver")
    with ControlPlane() as plane, Kubelet(plane.client):
        for namespace in {_HOME, "edge", *(namespace for namespace, _ in _FLEET)}:
            plane.create_namespace(namespace)
        charts = {name: _chart(plane.folder, name, version) for (_, name), version in _FLEET.items()}
        for namespace, name in _FLEET:
            Helm(plane, 4, namespace).install(name, chart=charts[name])
        with Admission(plane, plane.folder, _HOME) as admission, browser.Browser(plane.folder) as chromium:
            arguments = f"--state=cluster:{_HOME}", "--cluster-name=prod-eu", *admission.arguments()
            with Daemon(plane.folder, plane.kubeconfig(), *arguments, rules=_RULES) as daemon:
                _incident(plane, admission.connect(daemon), charts)
                _photograph(chromium, daemon, every_view)
    return 0


if __name__ == "__main__":
    sys.exit(main())
