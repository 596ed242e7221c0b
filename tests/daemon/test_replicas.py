"""Two replicas on one store."""

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until


@pytest.mark.slow
def test_only_the_leader_speaks_and_neither_a_hang_nor_a_kill_loses_an_alert(
    any_helm, client, namespace, home, proxy, run
):
    any_helm.install("web")
    any_helm.install("shop")
    first = run(kubeconfig=proxy.kubeconfig())
    second = run()
    client.delete(path("services", namespace, "web"))
    first.wait_notified("firing ObjectMissing web")
    first.wait_delivered()
    assert (first.leads, first.metric("guardian_finding")) == (True, 1)
    assert (second.leads, second.metric("guardian_finding"), second.trail()) == (False, None, [])
    wait_until(lambda: second.states() == ["firing ObjectMissing web"])
    assert not second.report()["complete"]

    with proxy.breaking("stall"):
        any_helm.uninstall("shop")
        wait_until(lambda: second.leads)
        assert (first.leads, first.metric("guardian_finding"), first.get("/healthz").status) == (False, None, 200)
        second.wait_notified("firing ReleaseVanished shop")
    second.wait_delivered()
    assert second.metric("guardian_finding") == 2

    with second.hook.breaking("hang"):
        client.delete(path("configmaps", namespace, "web"))
        wait_until(lambda: second.hook.refused)
        second.kill()
    assert first.wait_notified("firing ObjectMissing web", 2)["object"]["kind"] == "ConfigMap"
    first.settle()
    assert first.notified() == ["firing ObjectMissing web", "firing ReleaseVanished shop", "firing ObjectMissing web"]
    assert first.metric("guardian_finding") == 3
    assert client.get(path("leases", home, "guardian"))["spec"]["holderIdentity"].endswith(first.address)
