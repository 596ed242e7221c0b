"""A rolling upgrade, from the store that the last release's leader left. See tests/data/memory/README.md."""

import json
import threading
import time
from contextlib import contextmanager

from guardian.store.base import FORMAT
from sandbox.client import path
from sandbox.helm import Helm
from sandbox.waiting import wait_until
from tests.support.command import Guardian
from tests.support.samples import SAMPLES, plant

SAMPLE = json.loads((SAMPLES / "format-2-daemon.json").read_text())


@contextmanager
def old_leader(client, home):
    """Renews the Lease, and then hands it over."""
    lease, stopped = path("leases", home, "guardian"), threading.Event()
    client.create(path("leases", home), {"metadata": {"name": "guardian"}, "spec": {"holderIdentity": "old"}})

    def renew():
        while not stopped.wait(1):
            client.patch(lease, {"spec": {"renewTime": time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime())}})

    renewing = threading.Thread(target=renew)
    renewing.start()
    try:
        yield
    finally:
        stopped.set()
        renewing.join()
        client.patch(lease, {"spec": {"holderIdentity": ""}})


def test_a_rolling_upgrade_repeats_no_alert_and_loses_none(plane, client, home, state, run, tmp_path):
    namespace = plane.create_namespace(SAMPLE["namespace"])
    helm, laptop = Helm(plane, 4, namespace), Guardian(plane.kubeconfig(), (namespace,), tmp_path)
    laptop = laptop.with_variables(GUARDIAN_STATE=state)
    for release in ("told", "queued", "between", "silenced"):
        helm.install(release)
    for release in ("told", "queued"):
        client.delete(path("services", namespace, release))
    plant(client, home, SAMPLE)

    def stored():
        return [client.items(path(plural, home), "helm-guardian/role") for plural in ("configmaps", "secrets")]

    with old_leader(client, home):
        before = stored()
        new = run(namespaces=[namespace], backup=[{"namespace": namespace}])
        helm.uninstall("between")
        client.delete(path("services", namespace, "silenced"))
        assert laptop.check().code == 1
        for command in (["silence", "told"], ["forget", "gone"], ["repair", "gone", "--yes"]):
            refused = laptop.run(*command)
            assert (refused.code, "upgrade the daemon first" in refused.stderr) == (2, True), refused
        assert stored() == before
        assert not client.find(path("services", namespace, "gone"))

    wait_until(lambda: new.leads)
    new.wait_notified("firing ReleaseVanished between")
    helm.upgrade("told")
    new.wait_notified("resolved ObjectMissing told")
    assert laptop.run("repair", "gone", "--yes").code == 0
    new.wait_notified("resolved ReleaseVanished gone")
    new.settle()

    assert sorted(notice for notice in new.notified() if not notice.startswith("repair")) == [
        "firing ObjectMissing queued",
        "firing ReleaseVanished between",
        "resolved ObjectMissing told",
        "resolved ReleaseVanished gone",
    ]
    assert "installed" not in new.events("told")
    assert client.get(path("configmaps", home, "guardian-store"))["data"]["format"] == str(FORMAT)
