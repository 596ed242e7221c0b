"""A short soak, and the part of its oracle that needs a cluster."""

import pytest

from sandbox.soak.oracle import judge
from sandbox.soak.release import Release
from sandbox.soak.run import soak
from sandbox.soak.summary import summary


@pytest.mark.cluster
@pytest.mark.slow
def test_a_short_soak_finds_no_mistake():
    journal, notices = soak(operations=42, seed=1, lane_count=6)
    verdict = judge(journal, notices)
    print(*summary(journal, notices, verdict), sep="\n")

    assert verdict.counts == (0, 0, 0)
    assert len(journal.operations) == 42
    assert journal.faults
    assert journal.writes

    incidents = sum(len(operation.incidents) for operation in journal.operations)
    assert len(judge(journal, []).missed) == incidents > 0
    journal.operations.clear()
    assert all(judge(journal, notices).counts[1:])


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
