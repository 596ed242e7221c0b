from sandbox.client import path
from tests.support.arrange import define_kind

GROUP = "monitoring.coreos.com"


def test_a_custom_resources_condition_is_noticed_by_the_watch(any_helm, client, namespace, run, laptop):
    def report(name, kind, status):
        conditions = [{"type": kind, "status": status, "observedGeneration": 1, "message": "hunter2"}]
        where = path("alertmanagers", namespace, name, api_version=f"{GROUP}/v1")
        client.write_status(where, {"observedGeneration": 1, "conditions": conditions})

    kind = define_kind(client, GROUP, "Alertmanager")
    replicas = {"main": 1, "idle": 0, "odd": 1}
    objects = [kind | {"metadata": {"name": name}, "spec": {"replicas": count}} for name, count in replicas.items()]
    any_helm.install("app", values={"replicas": 0, "extraObjects": objects})
    report("main", "Available", "True")
    report("idle", "Available", "False")
    report("odd", "Sparkling", "False")
    explained = laptop.run("explain", "app", "-o", "json", "--state=none").json["objects"]
    states = {obj["name"]: obj["state"] for obj in explained if obj["kind"] == "Alertmanager"}
    assert states == {"main": "healthy", "idle": "present", "odd": "present"}
    daemon = run(rules=[{"name": "at-once", "for": "0s"}])
    daemon.wait_watching()

    report("main", "Available", "False")
    finding = daemon.wait_notified("firing WorkloadUnavailable app")
    assert (finding["object"]["name"], finding["cause"]) == ("main", "not-ready")
    assert "hunter2" not in str(finding)

    report("main", "Available", "True")
    daemon.wait_notified("resolved WorkloadUnavailable app")
    assert len(daemon.notified()) == 2
