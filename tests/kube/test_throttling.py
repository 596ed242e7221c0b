"""Retry-After is obeyed, within a budget."""

import io
from types import SimpleNamespace

import pytest
import urllib3

from guardian.kube import connection
from guardian.kube.api import CONFIG_MAPS, NAMESPACES, Api
from guardian.kube.errors import ApiError
from guardian.kube.login import log_in
from sandbox.client import path
from tests.support.incidents import repair

pytestmark = pytest.mark.usefixtures("only_loopback")


@pytest.fixture
def waits(monkeypatch):
    """The client's waits, in seconds. They move its clock on, and take no time."""
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: sum(waits), time=connection.time.time)
    monkeypatch.setattr(connection, "time", clock)
    return waits


def twice_each():
    """Returns a condition that holds for the first two of every three tries of a request."""
    tries = []

    def applies(request):
        tries.append(request)
        return tries.count(request) % 3 != 0

    return applies


def test_check_and_repair_get_through_a_throttling_server(any_helm, guardian, client, proxy, waits):
    guardian, service = guardian.using(proxy.kubeconfig()), path("services", any_helm.namespace, "ngf")
    any_helm.install("ngf")

    with proxy.breaking(429, twice_each(), retry_after=3):
        guardian.check().assert_quiet()
        client.delete(service)
        repair(guardian)

    assert client.find(service)
    assert set(waits) == {3}


@pytest.mark.parametrize(
    ("method", "status", "retry_after", "timeout", "expected"),
    [
        pytest.param("GET", 429, 8, 12, [8] * 3, id="a read has 30 s"),
        pytest.param("POST", 429, 5, 12, [5] * 2, id="a write has 12 s"),
        pytest.param("GET", 429, 0, 12, [0] * 10, id="at most ten retries"),
        pytest.param("GET", 429, 3600, 12, [], id="a wait past the budget is not begun"),
        pytest.param("GET", 429, None, 12, [], id="no Retry-After"),
        pytest.param("GET", 503, 8, 12, [8] * 3, id="a read is repeated after a 5xx"),
        pytest.param("POST", 503, 1, 12, [], id="a write is not repeated after a 5xx"),
        pytest.param("GET", 429, 3, 2, [], id="the webhook's timeout"),
        pytest.param("POST", 429, 1, 3, [1] * 2, id="the Lease's timeout"),
        pytest.param("POST", 429, 3, 5, [3], id="the store's timeout"),
    ],
)
def test_the_waits_stay_within_the_budget(proxy, namespace, waits, method, status, retry_after, timeout, expected):
    api = Api(log_in(str(proxy.kubeconfig()), None))

    with proxy.breaking(status, retry_after=retry_after), pytest.raises(ApiError, match=f"[(]{status}[)]"):
        api.send(method, CONFIG_MAPS.path(namespace), timeout=timeout)

    assert waits == expected
    assert len(proxy.requests) == len(expected) + 1


@pytest.mark.parametrize(
    ("method", "body", "expected"),
    [
        ("GET", None, [0, 0.5, 1]),
        ("POST", None, []),
        ("GET", b"etcdserver: leader changed", [0, 0.5, 1]),
        ("POST", b"etcdserver: leader changed", []),
        ("GET", b"another failure", []),
    ],
)
def test_only_a_read_is_repeated_after_a_reset_or_an_etcd_election(plane, waits, monkeypatch, method, body, expected):
    def send(*arguments):
        if body is None:
            raise urllib3.exceptions.ProtocolError
        return urllib3.HTTPResponse(io.BytesIO(body), status=500, preload_content=False)

    monkeypatch.setattr(connection.Connection, "_send", send)
    with pytest.raises(ApiError):
        Api(log_in(str(plane.kubeconfig()), None)).send(method, "/version")

    assert waits == expected


def test_a_bug_in_the_reader_of_a_list_is_not_called_an_outage(plane):
    api = Api(log_in(str(plane.kubeconfig()), None))

    with pytest.raises(ValueError, match="invalid literal"):
        list(api.items(NAMESPACES, each=lambda text: int("bug")))
