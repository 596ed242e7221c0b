"""Variants of the gateway chart. Each lane has its own copies."""

import json
import shutil
from pathlib import Path

from sandbox.helm import GATEWAY
from sandbox.soak.lane import Lane


def gateway_with(lane: Lane, file: str, content: str) -> Path:
    """Returns the folder of the gateway chart with one more file."""
    folder = shutil.copytree(GATEWAY, _folder(lane, Path(file).stem), dirs_exist_ok=True)
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text(content)
    return folder


def renamed(lane: Lane, *, name: str, version: str, templates: str) -> Path:
    """Returns the folder of a chart that has the gateway's values, and those of its templates that match a glob."""
    folder = _folder(lane, name)
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": name, "version": version}))
    shutil.copy(GATEWAY / "values.yaml", folder)
    for template in (GATEWAY / "templates").glob(templates):
        shutil.copy(template, folder / "templates")
    return folder


def _folder(lane: Lane, name: str) -> Path:
    return lane.cluster.plane.folder / "charts" / lane.namespace / name
