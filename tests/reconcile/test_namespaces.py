"""Which namespaces a release's memory keeps."""

from dataclasses import replace

import pytest

from guardian.core.lifecycle import NamespaceMarks
from guardian.core.repair import BackupNote
from tests.support.scenario import Scenario, view

MARKS = NamespaceMarks({"team": "shop"})
BOTH, OWN = {"edge": MARKS, "far": MARKS}, {"edge": MARKS}


@pytest.mark.parametrize(
    ("later", "is_backed_up", "expected"),
    [
        (view("deployed", namespaces=OWN | {"far": None}), False, BOTH),
        (view(namespaces={"edge": None}), False, BOTH),
        (view("superseded", "deployed", namespaces=OWN), True, BOTH),
        (view("superseded", "deployed", namespaces=OWN), False, OWN),
    ],
)
def test_a_namespace_is_kept_while_a_restore_may_need_it(later, is_backed_up, expected):
    scenario, first = Scenario(), view("deployed", namespaces=BOTH)
    scenario.see(first)
    if is_backed_up:
        scenario.memory = replace(scenario.memory, backup=BackupNote(1, first.records[0].uid, "1", 100))
    scenario.see(later)
    assert scenario.memory.observed.namespaces == expected
