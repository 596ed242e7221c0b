"""Which refused requests share a trail entry."""

import pytest

from guardian.admission.handler import _with_refusal
from guardian.admission.request import AdmissionRequest
from guardian.core.finding import actor_of
from guardian.core.ids import ObjectId
from guardian.core.memory import Act, Memory
from tests.support.scenario import RELEASE, T0

UNINSTALL = "An uninstall"


def deleting(name):
    return f"Deleting ConfigMap edge/{name}"


@pytest.mark.parametrize(
    ("requests", "entries"),
    [
        ([(0, "alice", "record"), (40, "alice", "a"), (41, "alice", "b"), (200, "alice", "c")], [UNINSTALL]),
        ([(0, "alice", "record"), (1, "alice", "a"), (2, "alice", "a")], [UNINSTALL, deleting("a")]),
        ([(0, "alice", "record"), (1, "bob", "a")], [UNINSTALL, deleting("a")]),
        ([(0, "alice", "record"), (3600, "alice", "a")], [UNINSTALL, deleting("a")]),
        ([(0, "alice", "a"), (40, "alice", "b")], [deleting("a"), deleting("b")]),
    ],
)
def test_a_slow_uninstall_is_one_entry_and_another_command_has_its_own(requests, entries):
    memory = Memory(RELEASE)
    for seconds, user, name in requests:
        act, obj = Act.UNINSTALL if name == "record" else Act.DELETE_OBJECT, ObjectId("", "ConfigMap", "edge", name)
        request = AdmissionRequest(act, obj, name, actor_of({"username": user}, "admission"), False, False)
        memory = _with_refusal(request, T0 + seconds, "the release is protected", memory)
    assert [entry.message.partition(" was refused")[0] for entry in memory.trail] == entries
