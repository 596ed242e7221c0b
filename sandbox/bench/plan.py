"""Compares the wall time of `guardian plan` with that of the upgrade itself."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from sandbox.bench.check import RUNS
from sandbox.control_plane import ControlPlane
from sandbox.helm import private_environment

# Five objects for each application. An upgrade changes the image and the settings: two objects in five.
_TEMPLATE = """
{{- range until (int .Values.applications) }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: app-{{ . }} } }
---
{apiVersion: v1, kind: Secret, metadata: {name: app-{{ . }} }, data: {token: c2VjcmV0} }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app-{{ . }} }, data: {round: "{{ $.Values.round }}"} }
---
apiVersion: v1
kind: Service
metadata: {name: app-{{ . }} }
spec: {clusterIP: None, selector: {app: app-{{ . }} }, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app-{{ . }} }
spec:
  selector: {matchLabels: {app: app-{{ . }} } }
  template:
    metadata: {labels: {app: app-{{ . }} } }
    spec:
      serviceAccountName: app-{{ . }}
      containers:
        - name: app
          image: "app:{{ $.Values.round }}"
          envFrom: [{configMapRef: {name: app-{{ . }} } }, {secretRef: {name: app-{{ . }} } }]
{{- end }}
"""


class Times(NamedTuple):
    plan: float
    upgrade: float

    def __str__(self) -> str:
        return f"plan {self.plan:.2f} s, upgrade {self.upgrade:.2f} s"


def compare(plane: ControlPlane, major: int, objects: int) -> Times:
    """Returns the medians. Each plan is followed by its upgrade, and Helm runs with its own defaults."""
    name = plane.create_namespace(f"plan-{major}-{objects}")
    chart, helm = plane.folder / name, str(plane.tools.helm[major])
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: many, version: 1.0.0}")
    (chart / "templates/objects.yaml").write_text(_TEMPLATE)
    environment = private_environment(plane) | {"GUARDIAN_HELM": helm}
    guardian = [str(Path(sys.executable).with_name("guardian")), "plan", "-o", "json"]

    def run(program: list[str], verb: str, number: int) -> tuple[float, bytes]:
        values = f"--set=applications={objects // 5},round={number}"
        began = time.monotonic()
        command = [*program, verb, "many", str(chart), "-n", name, values]
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        return time.monotonic() - began, output

    run([helm], "install", 0)
    times = []
    for number in range(1, RUNS + 1):
        seconds, output = run(guardian, "upgrade", number)
        if (changes := len(json.loads(output)["changes"])) != objects * 2 // 5:
            raise RuntimeError(f"the plan saw {changes} changes")
        times.append((seconds, run([helm], "upgrade", number)[0]))
    return Times(*map(statistics.median, zip(*times, strict=True)))
