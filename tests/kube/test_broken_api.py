import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardian.kube.api import Api
from sandbox.client import Client, path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.proxy import Fault, Proxy
from tests.support.arrange import append_to_manifest, dead_api
from tests.support.command import Guardian


def impatient_for(plural):
    """Returns `Api.items` with a short timeout for one kind."""
    items = Api.items

    def impatient(api, resource, *arguments, **options):
        return items(api, resource, *arguments, **options | ({"timeout": 0.5} if resource.plural == plural else {}))

    return impatient


@pytest.mark.parametrize("fault", [403, 429, 500, 503, "cut", "stall"])
def test_a_list_that_fails_opens_nothing_and_closes_nothing(
    any_helm: Helm, guardian: Guardian, client: Client, proxy: Proxy, fault: Fault, monkeypatch: pytest.MonkeyPatch
) -> None:
    guardian = guardian.using(proxy.kubeconfig())
    any_helm.install("ngf")
    guardian.check().assert_quiet()

    def check_without(plural: str) -> list[str]:
        with monkeypatch.context() as patch, proxy.breaking(fault, lambda request: request.path.endswith(plural)):
            if fault == "stall":
                patch.setattr(Api, "items", impatient_for(plural))
            outcome = guardian.check()
        assert outcome.code != 0
        assert not outcome.json["complete"]
        assert plural in json.dumps(outcome.json["unknown"])
        return outcome.checks

    assert check_without("secrets") == check_without("deployments") == []
    guardian.check().assert_quiet()

    client.delete(path("deployments", any_helm.namespace, "ngf"))
    opened, trail = guardian.check().only("ObjectMissing"), guardian.history()
    assert set(check_without("secrets") + check_without("deployments")) <= {"ObjectMissing"}
    assert guardian.history() == trail
    assert guardian.check().only("ObjectMissing")["since"] == opened["since"]


def test_a_dead_aggregated_api_matters_only_to_a_release_that_uses_it(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    any_helm.install("ngf")
    client.delete(path("services", any_helm.namespace, "ngf"))

    with dead_api(client, "metrics.k8s.io"):
        assert guardian.check().only("ObjectMissing")["object"]["kind"] == "Service"

        metrics = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": "ngf"}}
        append_to_manifest(any_helm, "ngf", 1, json.dumps(metrics))
        partial = guardian.check()

    assert (partial.checks, partial.json["complete"]) == (["ObjectMissing"], False)
    assert "metrics.k8s.io" in json.dumps(partial.json["unknown"])


def test_each_way_of_not_getting_in_gives_one_clear_line(guardian: Guardian, plane: ControlPlane, proxy: Proxy) -> None:
    with ThreadPoolExecutor(1) as pool, proxy.breaking("stall"), socket.socket() as deaf:
        hanging = pool.submit(guardian.using(proxy.kubeconfig()).spawn, "check")
        deaf.bind(("127.0.0.1", 0))
        closed = f"https://127.0.0.1:{deaf.getsockname()[1]}"

        for kubeconfig, words in (
            (None, "no kubeconfig"),
            (plane.kubeconfig(server=closed), f"cannot reach {closed}"),
            (plane.kubeconfig(token="expired"), "401"),
            (plane.kubeconfig("nobody"), "403"),
        ):
            assert words in guardian.using(kubeconfig).spawn("check").error()
        assert "sandbox" in guardian.spawn("check", "--context", "prod").error()
        assert "did not answer" in hanging.result().error()
