"""A case: two charts, a state of the cluster, and one Helm command."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import yaml

from sandbox.client import Json
from sandbox.forecast import objects
from sandbox.forecast.site import RELEASE, Site
from sandbox.waiting import wait_until

Step = Callable[[Site], object]
INSTALL, UPGRADE, ROLLBACK, UNINSTALL = OPERATIONS = "install", "upgrade", "rollback", "uninstall"


@dataclass
class Chart:
    objects: list[Json] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)

    def write(self, folder: Path, version: str) -> Path:
        files = {"Chart.yaml": text({"apiVersion": "v2", "name": RELEASE, "version": version}), **self.files}
        files |= {f"templates/{number}.yaml": text(obj) for number, obj in enumerate(self.objects)}
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder


def text(obj: Json) -> bytes:
    return yaml.safe_dump(obj, width=1000).encode()


@dataclass
class Case:
    """An operation that goes from the chart `current` to the chart `target`.

    An install has no current chart, and an uninstall no target. For a rollback, the target was revision 1.
    """

    number: int
    random: Random
    operation: str
    major: int
    installed_by: int  # The Helm that made the revisions so far.
    password: str  # The value that must never be printed.
    command: list[str]  # Helm's arguments up to the chart.
    changes: list[str] = field(default_factory=list)
    current: Chart = field(default_factory=Chart)
    target: Chart = field(default_factory=Chart)
    flags: set[str] = field(default_factory=set)
    earlier_values: Json = field(default_factory=dict)
    values: Json = field(default_factory=dict)
    values_from: str = "file"
    group: str = "system:masters"  # Of the user who plans and deploys.
    needs_namespace: bool = True
    before: list[Step] = field(default_factory=list)  # Before the first revision.
    between: list[Step] = field(default_factory=list)  # Between the two revisions that a rollback needs.
    after: list[Step] = field(default_factory=list)  # After the last revision.

    @property
    def namespace(self) -> str:
        return f"case-{self.number}"

    @property
    def api_group(self) -> str:
        return f"{self.namespace}.forecast.invalid"

    @property
    def renders(self) -> bool:
        return self.operation in (INSTALL, UPGRADE)

    def change(self, current: Json | None, target: Json | None) -> None:
        """Puts an object in each chart. With `None` for one of them, the operation adds or drops the object."""
        if current and self.operation != INSTALL:
            self.current.objects.append(current)
        if target and self.operation != UNINSTALL:
            self.target.objects.append(target)

    def hook_event(self) -> str:
        """Returns one of the two events of this operation."""
        return f"{self.random.choice(['pre', 'post'])}-{'delete' if self.operation == UNINSTALL else self.operation}"

    def bind(self, claim_name: str, within: str = "", *, make_volume: bool = True) -> None:
        """Gives a claim a volume, and waits for the two to be bound."""
        within = within or self.namespace
        claim = objects.with_metadata(objects.claim(claim_name), namespace=within)

        def is_bound(site: Site) -> bool:
            return bool((site.client.find(site.path(claim)) or {}).get("status", {}).get("phase") == "Bound")

        if make_volume:
            self.before.append(lambda site: site.create(objects.volume(within, claim_name)))
        self.after.append(lambda site: wait_until(lambda: is_bound(site), what=f"{claim_name} to be bound"))


@dataclass(frozen=True)
class Change:
    """One way in which a case can do harm. `make(case, False)` adds its nearest harmless twin instead.

    That is only an intention. A flag, the Helm or another change may turn either into the other, and no score uses it.
    """

    make: Callable[[Case, bool], None]
    operations: tuple[str, ...]
    weight: int = 1
