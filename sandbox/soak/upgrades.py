"""Upgrades that succeed with the wrong chart: a different one, or an older version."""

import json
import shutil
from pathlib import Path

from sandbox.helm import GATEWAY
from sandbox.soak.lane import Lane
from sandbox.soak.needs import worker


def replace_chart(lane: Lane) -> None:
    """Upgrades to a chart that shares no object with the gateway, and then rolls back."""
    release, chart = lane.release, _chart(lane, name="other", version="2.0.0", templates="extra.yaml")
    lane.wait_until_revision_is_remembered()
    lane.run("upgrade", values={"extraObjects": [worker(lane.new_name())]}, chart=chart)
    lane.expect_incident("ReleaseReplaced")
    lane.deploy(release.values, "rollback", str(release.revision))


def downgrade_chart(lane: Lane) -> None:
    chart = _chart(lane, name="gateway", version="0.9.0", templates="*")
    lane.wait_until_revision_is_remembered()
    lane.run("upgrade", values=lane.new_values(), chart=chart)
    lane.expect_incident("ReleaseDowngraded")
    lane.deploy(lane.new_values(), "upgrade")


def _chart(lane: Lane, *, name: str, version: str, templates: str) -> Path:
    """Returns the folder of a chart that has the gateway's values, and those of its templates that match a glob."""
    folder = lane.cluster.plane.folder / "charts" / lane.namespace / name
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": name, "version": version}))
    shutil.copy(GATEWAY / "values.yaml", folder)
    for template in (GATEWAY / "templates").glob(templates):
        shutil.copy(template, folder / "templates")
    return folder


WEIGHTS = {replace_chart: 3, downgrade_chart: 3}
