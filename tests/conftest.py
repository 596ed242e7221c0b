"""Fixtures for tests on a real control plane. A worker starts one when a test first asks for it."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from sandbox.client import Client, Refused, path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.kubelet import Kubelet
from sandbox.proxy import Proxy
from tests.cluster.command import Guardian


@pytest.fixture(scope="session")
def plane() -> Iterator[ControlPlane]:
    with ControlPlane() as plane, Kubelet(plane.client):
        yield plane


@pytest.fixture
def client(plane: ControlPlane) -> Client:
    return plane.client


@pytest.fixture
def new_namespace(plane: ControlPlane) -> Iterator[Callable[[], str]]:
    """Namespaces are not deleted afterwards, which would cost more than most tests do.

    A daemon's store is, because the commands of later tests would find it.
    """
    yield lambda: plane.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    for store in plane.client.get(path("configmaps") + "?fieldSelector=metadata.name=guardian-store")["items"]:
        with suppress(Refused):
            plane.client.delete(path("configmaps", store["metadata"]["namespace"], "guardian-store"))


@pytest.fixture
def namespace(new_namespace: Callable[[], str]) -> str:
    return new_namespace()


@pytest.fixture(params=[3, 4], ids="helm{}".format)
def helm(request: pytest.FixtureRequest, plane: ControlPlane, namespace: str) -> Helm:
    return Helm(plane, request.param, namespace)


@pytest.fixture
def any_helm(plane: ControlPlane, namespace: str) -> Helm:
    """For a test that needs a release, but does not depend on which Helm wrote it."""
    return Helm(plane, 4, namespace)


@pytest.fixture
def proxy(plane: ControlPlane) -> Iterator[Proxy]:
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
def guardian(plane: ControlPlane, namespace: str, tmp_path: Path) -> Guardian:
    return Guardian(plane.kubeconfig(), (namespace,), tmp_path, rollouts_client=plane.client)
