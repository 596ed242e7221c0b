"""What `guardian check` costs when a tenth of the fleet's objects have drifted."""

import json
import random
import statistics

from sandbox.bench import check, fleet
from sandbox.client import Json
from sandbox.control_plane import ControlPlane

_LABEL = "app.kubernetes.io/name"  # Every object declares it.


def edit_a_tenth(plane: ControlPlane, releases: int) -> int:
    """Changes a label as `kubectl edit` would, on objects of every kind. Returns how many were edited."""
    places = [place for index in range(releases) for place in fleet.places(index)]
    chosen = random.Random(0).sample(places, len(places) // 10)
    change: Json = {"metadata": {"labels": {_LABEL: "edited"}}}
    for place in chosen:
        plane.client.patch(f"{place}?fieldManager=kubectl-edit", change)
    return len(chosen)


def check_cpu(plane: ControlPlane, edited: int) -> float:
    """Returns the median CPU time. Each run must report every edit."""
    costs = []
    for _ in range(check.RUNS):
        cost, output = check.measure(plane, check.GUARDIAN, exit_codes=(0, 1))
        report = json.loads(output)
        checks = [finding["check"] for finding in report["findings"]]
        if checks != ["ObjectDrifted"] * edited or not report["complete"]:
            raise RuntimeError(f"check made {len(checks)} findings of {set(checks)} for {edited} edits")
        costs.append(cost.cpu)
    return statistics.median(costs)
