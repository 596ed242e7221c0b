"""Changing the rules of a running daemon."""

import json
import signal

from sandbox.client import path
from sandbox.waiting import wait_until


def rules(severity: str) -> dict[str, object]:
    return {"rules": [{"name": "ours", "check": "ObjectMissing", "severity": severity}]}


def test_rules_reload_on_a_change_and_on_sighup_and_bad_ones_leave_the_old(any_helm, client, new_receiver, run):
    any_helm.install("web")
    client.delete(path("services", any_helm.namespace, "web"))
    daemon = run(**rules("info"))
    assert daemon.wait_notified("firing ObjectMissing web")["severity"] == "info"

    daemon.write_rules(rules("warning"))
    assert daemon.wait_notified("firing ObjectMissing web", 2)["severity"] == "warning"

    daemon.write_rules(rules("apocalyptic"))
    wait_until(lambda: "the old ones stay in force" in daemon.log)
    assert daemon.metric("guardian_rules_reload_success") == 0
    assert daemon.metric("guardian_finding", severity="warning") == 1
    daemon.rules_file.unlink()
    wait_until(lambda: daemon.log.count("the old ones stay in force") == 2)

    newcomer = new_receiver()
    daemon.write_rules({**rules("warning"), "receivers": [{"name": "new", "webhook": {"url": newcomer.url}}]})
    wait_until(lambda: ("firing", "ObjectMissing") in [(b["status"], b["finding"]["check"]) for b in newcomer.bodies])
    assert daemon.metric("guardian_rules_reload_success") == 1

    daemon.process.signal(signal.SIGHUP)
    wait_until(lambda: daemon.metric("guardian_rules_reloads_total") == 3)
    assert daemon.notified().count("firing ObjectMissing web") == 2


def test_rules_reload_when_the_kubelet_swaps_a_mounted_config_map(run, namespace, tmp_path):
    mount = tmp_path / "mount"

    def project(version: str, **document: object) -> None:
        (mount / version).mkdir(parents=True)
        (mount / version / "rules.yaml").write_text(json.dumps({"apiVersion": "guardian/v1", **document}))
        (mount / "..data_tmp").symlink_to(version)
        (mount / "..data_tmp").replace(mount / "..data")

    project("..2027_01")
    (mount / "rules.yaml").symlink_to("..data/rules.yaml")
    daemon = run(f"--rules={mount}")
    assert daemon.states() == []

    project("..2027_02", expect=[{"namespace": namespace, "release": "web"}])

    wait_until(lambda: daemon.states() == ["firing ReleaseVanished web"])
