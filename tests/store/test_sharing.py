"""Decoded memories share their equal parts, and only those."""

from dataclasses import replace

import pytest

from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import Lifecycle, NamespaceMarks, Observed, Reinstalls
from guardian.core.memory import Admissions, Coverage, DeniedCommand, Memory
from guardian.core.repair import RepairLog
from guardian.core.trail import Chart
from guardian.store.document import decode, encode

LABELS = {"team": "shop", "tier": "web"}
OBSERVED = Observed(namespace_labels=LABELS, namespaces={"prod": NamespaceMarks(LABELS)}, deployed_chart=Chart("web"))
WEB = Memory(ReleaseId("prod", "web"), OBSERVED, coverage=Coverage())


def stored_and_read(memory: Memory) -> Memory:
    return decode(encode(memory), "the test").memory


def test_neighbours_hold_one_copy_of_their_equal_parts() -> None:
    web, api = stored_and_read(WEB), stored_and_read(replace(WEB, release=ReleaseId("prod", "api")))
    assert web.observed.namespaces is api.observed.namespaces
    assert web.observed.namespace_labels is api.observed.namespace_labels
    assert web.coverage is api.coverage
    assert web.repairs is api.repairs


@pytest.mark.parametrize(
    "other",
    [
        replace(WEB, observed=replace(OBSERVED, labels=LABELS)),
        replace(WEB, observed=replace(OBSERVED, namespace_labels=None)),
        replace(WEB, observed=replace(OBSERVED, namespace_labels={})),
        replace(WEB, observed=replace(OBSERVED, namespace_labels=dict(reversed(LABELS.items())))),
        replace(WEB, observed=replace(OBSERVED, namespaces={"prod": NamespaceMarks(annotations=LABELS)})),
        replace(WEB, observed=replace(OBSERVED, deployed_chart=Chart("web", "2"))),
        replace(WEB, lifecycle=Lifecycle(reinstalls=Reinstalls(count=1))),
        replace(WEB, coverage=Coverage(protected=True)),
        replace(WEB, admissions=Admissions(denied=DeniedCommand("someone", 1.0))),
        replace(WEB, repairs=RepairLog(noted_at=1)),
    ],
)
def test_a_part_that_differs_is_kept(other: Memory) -> None:
    stored_and_read(WEB)
    assert encode(stored_and_read(other)) == encode(other)
