"""A short soak, and the part of its oracle that needs a cluster."""

import pytest

from sandbox.client import path
from sandbox.soak.claims import lost
from sandbox.soak.oracle import judge
from sandbox.soak.release import Release
from sandbox.soak.run import soak
from sandbox.soak.summary import summary


@pytest.mark.cluster
@pytest.mark.slow
def test_a_short_soak_finds_no_mistake():
    journal, notices = soak(operations=42, seed=1, lane_count=6)
    verdict = judge(journal, notices)

    assert not any(verdict.counts), "\n".join(summary(journal, notices, verdict))
    assert len(journal.operations) == 42
    assert journal.faults
    assert journal.writes
    assert any(answer.code == 1 for operation in journal.operations for answer in operation.answers)

    incidents = sum(len(operation.incidents) for operation in journal.operations)
    assert len(judge(journal, []).missed) == incidents > 0
    journal.operations.clear()
    assert all(judge(journal, notices).counts[1:3])


def test_a_release_at_the_wrong_revision_or_with_a_part_missing_is_not_whole(any_helm, client):
    release = Release(any_helm, "web")
    first, second = {"password": "one", "extraConfigMap": True}, {"password": "two", "extraConfigMap": False}
    any_helm.install("web", values=first)
    any_helm.upgrade("web", values=second)
    release.deployed = {1: first, 2: second}
    assert release.differences() == []

    any_helm.run("rollback", "web", "1")
    client.delete(release.path("Service"))
    assert release.differences() == [
        "its Service is missing",
        "its newest record is (3, 'deployed'), and revision 2 should be deployed",
        "its Secret is that of one, not of two",
        "its optional ConfigMap is not as its values say",
    ]
    assert release.leftovers()
    any_helm.uninstall("web")
    assert release.leftovers() == []


def test_a_claim_is_lost_as_soon_as_nothing_can_keep_it(client, namespace):
    claims, owners = path("persistentvolumeclaims", namespace), path("configmaps", namespace)
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}

    def create(name, **metadata):
        return client.create(claims, {"metadata": {"name": name, **metadata}, "spec": spec})["metadata"]["uid"]

    def owner(name):
        uid = client.create(owners, {"metadata": {"name": name}})["metadata"]["uid"]
        return [{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}]

    before = {name: create(name) for name in ("kept", "deleted", "replaced")}
    before |= {name: create(name, ownerReferences=owner(name)) for name in ("owned", "orphaned")}
    assert lost(client, namespace, before) == []

    client.delete(f"{claims}/deleted")
    client.delete(f"{owners}/orphaned")
    assert lost(client, namespace, before | {"replaced": "an earlier UID"}) == ["deleted", "replaced", "orphaned"]
