"""Who is named for a drifted object."""

from dataclasses import replace

import pytest

from guardian.core.drift import Change, Difference, DriftCause, DriftedField, Edits
from guardian.core.finding import Actor
from guardian.core.memory import Act, Admissions, Attempt, Edit
from tests.support.scenario import APP, RUNNING, T0, Scenario, view

REPLICAS = DriftedField(".spec.replicas", Change.CHANGED, "kubectl")
LABEL = DriftedField(".metadata.labels.a", Change.ADDED, "kubectl")
DRIFTED = view(
    "deployed",
    objects=RUNNING | {APP: RUNNING[APP]._replace(edits=Edits(20, 2, (), 3))},
    drift={APP: (Difference(REPLICAS, DriftCause.BY_HAND, values=("1", "4")),)},
)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"alice": Edit(10, 2, (REPLICAS,))}, "alice"),
        ({"alice": Edit(10, replicas=4)}, "alice"),
        ({"alice": Edit(10, 2, (REPLICAS,)), "bob": Edit(15, 0, (LABEL,))}, "alice"),
        ({"alice": Edit(10, 2, (LABEL,))}, None),
        ({"alice": Edit(20, 0, (REPLICAS,))}, None),  # The object is still as it was.
        ({"alice": Edit(10, 3, (REPLICAS,))}, None),  # Only the status was written since.
        ({"alice": Edit(10, replicas=5)}, None),
        ({"alice": Edit(10, 2, (replace(REPLICAS, manager="k9s"),))}, None),
        ({"alice": Edit(10, 2, (REPLICAS,)), "bob": Edit(10, 0, (LABEL,))}, None),  # Bob found the object unchanged.
    ],
)
def test_only_an_edit_that_took_effect_on_a_drifted_field_names_its_user(edits, expected):
    scenario = Scenario()
    scenario.see(view("deployed"))
    attempts = tuple(
        Attempt(T0 + 10 + order, Act.EDIT, Actor(user, "admission"), APP, "app", edit)
        for order, (user, edit) in enumerate(edits.items())
    )
    scenario.memory = replace(scenario.memory, admissions=Admissions(attempts))
    scenario.see(DRIFTED)
    assert (scenario.finding.actor and scenario.finding.actor.user) == expected
