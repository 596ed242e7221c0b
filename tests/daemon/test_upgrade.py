"""An upgrade from the released version that wrote format 1. That version runs from the project's git history."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until

RELEASED = "22ac6fb"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `python -m guardian` is the released version."""
    folder, root = tmp_path_factory.mktemp("released"), Path(__file__).parents[2]
    archive = subprocess.run(
        ["git", "archive", RELEASED, "guardian", "rules"], cwd=root, check=True, capture_output=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


def formats(client, home):
    """The store's format, and the set of its documents' formats."""
    documents = client.items(path("configmaps", home), "helm-guardian/role=memory")
    about = client.get(path("configmaps", home, "guardian-store"))["data"]
    return int(about["format"]), {json.loads(each["data"]["memory.json"])["format"] for each in documents}


def test_a_rolling_upgrade_repeats_no_alert_and_loses_none(released, any_helm, client, home, namespace, laptop, run):
    for release in ("told", "queued", "between", "silenced"):
        any_helm.install(release)
    old_leader, old_standby = run(variables=released), run(variables=released)
    client.delete(path("services", namespace, "told"))
    old_leader.wait_notified("firing ObjectMissing told")
    old_leader.wait_delivered()

    new = run()
    assert laptop.run("silence", "silenced").code == 0
    old_leader.wait_logged("silenced", "silenced")
    assert formats(client, home) == (1, {1})

    with old_leader.hook.breaking(503):
        client.delete(path("services", namespace, "queued"))
        wait_until(lambda: old_leader.hook.refused)
        assert (old_standby.terminate(), old_leader.terminate()) == (0, 0)
    any_helm.uninstall("between")
    client.delete(path("services", namespace, "silenced"))
    wait_until(lambda: new.leads)
    new.wait_notified("firing ReleaseVanished between")
    any_helm.upgrade("told")
    new.wait_notified("resolved ObjectMissing told")
    new.settle()

    assert sorted(new.notified()) == [
        "firing ObjectMissing queued",
        "firing ObjectMissing told",
        "firing ReleaseVanished between",
        "resolved ObjectMissing told",
    ]
    assert "installed" not in new.events("told")
    assert formats(client, home) == (2, {2})

    assert old_leader.start().process.wait() == 2
    assert "has format 2, and this guardian reads up to 1" in old_leader.log


def test_an_alert_ends_with_the_labels_that_the_released_version_gave_it(
    released, any_helm, client, namespace, new_receiver, run
):
    pager = new_receiver()
    receivers = [{"name": "pager", "alertmanager": {"url": pager.url}}]

    def labels(release):
        return [alert["labels"] for body in pager.bodies for alert in body if alert["labels"]["release"] == release]

    any_helm.install("before")
    any_helm.install("after")
    old = run(variables=released, receivers=receivers)
    client.delete(path("services", namespace, "before"))
    [first, *_] = wait_until(lambda: labels("before"))
    old.wait_delivered()
    assert old.terminate() == 0

    new = run("--cluster-name=prod", receivers=receivers)
    client.delete(path("services", namespace, "after"))
    any_helm.upgrade("before")
    new.wait_notified("resolved ObjectMissing before")
    new.wait_notified("firing ObjectMissing after")
    new.wait_delivered()

    assert len(labels("before")) > 1
    assert all(each == first for each in labels("before"))
    assert labels("after")[0].keys() - first.keys() == {"cluster", "cluster_id", "namespace"}
    assert new.hook.bodies[-1]["cluster"] == "prod"


def test_a_state_file_of_the_released_check_still_tells_of_a_vanished_release(released, any_helm, guardian, tmp_path):
    guardian = guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "state.db"))
    command = [sys.executable, "-m", "guardian", *guardian.arguments("check")]

    def released_check():
        return subprocess.run(command, env=guardian.environment() | released, capture_output=True, text=True)

    any_helm.install("ngf")
    assert released_check().returncode == 0
    any_helm.uninstall("ngf")

    guardian.check().only("ReleaseVanished")
    assert "has format 2" in released_check().stderr
