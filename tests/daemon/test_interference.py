"""What goes wrong for one release, or for the store, must not cost an alert."""

from collections import Counter

from sandbox.client import path
from sandbox.waiting import wait_until


def test_a_read_that_hangs_for_one_release_does_not_hold_up_another(run, any_helm, new_namespace, client, proxy):
    other = any_helm.within(new_namespace())
    any_helm.install("slow", "--wait")
    other.install("web", "--wait")
    daemon = run(kubeconfig=proxy.kubeconfig(), namespaces=(any_helm.namespace, other.namespace))
    daemon.settle()
    series = Counter((sample.name, *sorted(sample.labels.items())) for sample in daemon.metrics())
    assert set(series.values()) == {1}

    def hangs(request):
        return request.path == path("services", any_helm.namespace) and not request.watch

    with proxy.breaking("stall", hangs):
        proxy.requests.clear()
        client.delete(path("configmaps", any_helm.namespace, "slow"))
        wait_until(lambda: any(map(hangs, proxy.requests)))
        other.uninstall("web")
        daemon.wait_notified("firing ReleaseVanished web")
        assert daemon.notified() == ["firing ReleaseVanished web"]
        assert sum(map(hangs, proxy.requests)) == 1


def test_memory_that_someone_deletes_is_written_again(run, any_helm, client, home, laptop):
    any_helm.install("web", "--wait")
    daemon = run()
    daemon.settle()
    any_helm.uninstall("web")
    daemon.wait_notified("firing ReleaseVanished web")
    daemon.wait_delivered()

    client.delete(path("configmaps", home) + "?labelSelector=helm-guardian/role")
    wait_until(lambda: len(client.items(path("configmaps", home), "helm-guardian/role")) == 2)
    assert laptop.check().checks == ["ReleaseVanished"]
    assert daemon.notified() == ["firing ReleaseVanished web"]
