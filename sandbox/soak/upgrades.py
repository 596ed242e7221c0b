"""Upgrades that succeed with the wrong chart: a different one, or an older version."""

from sandbox.soak.charts import renamed
from sandbox.soak.lane import Lane
from sandbox.soak.needs import worker


def replace_chart(lane: Lane) -> None:
    """Upgrades to a chart that shares no object with the gateway, and then rolls back."""
    release, chart = lane.release, renamed(lane, name="other", version="2.0.0", templates="extra.yaml")
    lane.wait_until_revision_is_remembered()
    lane.run("upgrade", values={"extraObjects": [worker(lane.new_name())]}, chart=chart)
    lane.expect_incident("ReleaseReplaced")
    lane.deploy(release.values, "rollback", str(release.revision))


def downgrade_chart(lane: Lane) -> None:
    chart = renamed(lane, name="gateway", version="0.9.0", templates="*")
    lane.wait_until_revision_is_remembered()
    lane.run("upgrade", values=lane.new_values(), chart=chart)
    lane.expect_incident("ReleaseDowngraded")
    lane.deploy(lane.new_values(), "upgrade")


WEIGHTS = {replace_chart: 3, downgrade_chart: 3}
