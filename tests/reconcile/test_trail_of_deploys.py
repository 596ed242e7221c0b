"""What the trail says of real deploys."""

import csv
import io
import shutil

import yaml

from sandbox.helm import GATEWAY
from tests.support.arrange import config_map


def test_a_deploys_entry_says_what_changed_and_pruned_revisions_leave_a_gap(helm, guardian, tmp_path):
    newer = shutil.copytree(GATEWAY, tmp_path / "newer")
    about = yaml.safe_load((newer / "Chart.yaml").read_text()) | {"version": "2.0.0", "appVersion": "7"}
    (newer / "Chart.yaml").write_text(yaml.safe_dump(about))
    helm.install("app", values={"replicas": 0, "extraObjects": [config_map("old")]})
    guardian.check().assert_quiet()
    values = {"replicas": 0, "image": "example.invalid/gateway:2", "extraObjects": [config_map("new")]}
    helm.upgrade("app", chart=newer, values=values)
    guardian.check().assert_quiet()

    entry = guardian.history("app")[-1]
    changes = entry["changes"]
    assert (changes["chartVersion"], changes["appVersion"]["to"]) == ({"from": "1.1.0", "to": "2.0.0"}, "7")
    assert [(each["from"], each["to"]) for each in changes["images"]] == [
        ("example.invalid/gateway:1", values["image"])
    ]
    assert [[obj["name"] for obj in changes[key]] for key in ("added", "deleted")] == [["new"], ["old"]]
    assert "The chart went from gateway 1.1.0 to gateway 2.0.0." in entry["message"]
    assert "Values changed: extraObjects, image." in entry["message"]
    assert not guardian.run("history", "-o", "json").json["truncated"]

    for _ in range(4):
        helm.upgrade("app", "--history-max=2", chart=newer, values=values)
    guardian.check().assert_quiet()
    assert guardian.run("history", "-o", "json").json["truncated"]
    rows = list(csv.DictReader(io.StringIO(guardian.run("history", "-o", "csv").stdout)))
    assert [row["event"] for row in rows if row["event"] != "upgraded"] == ["installed", "gap"]
    assert (rows[-1]["revision"], guardian.history("--until=1h")) == ("6", [])
    assert "--until is earlier" in guardian.run("history", "--since=1h", "--until=2h").stderr


def test_a_failed_deploy_keeps_its_reason_and_keys_after_a_rollback(any_helm, guardian):
    any_helm.install("app", values={"replicas": 0})
    guardian.check().assert_quiet()
    values = '--set-json=extraObjects=[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"No_Good"}}]'
    any_helm.run("upgrade", "app", str(GATEWAY), "--reuse-values", values, "--set=db.password=hunter2", check=False)
    any_helm.run("rollback", "app", "1")
    release = f"{any_helm.namespace}/app"
    assert guardian.within().run("check", release).code == 0
    [failed] = guardian.history(release, "--event=failed")
    assert "failed, because" in failed["message"]
    assert failed["message"].endswith("Values changed: db.password, extraObjects.")
    assert "hunter2" not in str(guardian.history())
    assert guardian.within().run("silence", release, f"{any_helm.namespace}/a*").stdout.count("Silenced") == 1
