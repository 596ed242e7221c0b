"""How a workload is doing."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Health:
    wanted: int = 0
    ready: int = 0
    finished: bool = False  # a Job or Pod that has ended, well or badly
    failed: str = ""  # why, if it ended badly

    @property
    def down(self) -> bool:
        return self.wanted > 0 and self.ready == 0
