"""How far a replica's picture of the cluster can be trusted."""

from typing import NamedTuple


class Freshness(NamedTuple):
    problem: str = ""  # why the picture may be out of date, as a clause; empty if it is current
    as_of: float | None = None  # when the picture was last current; None if it has not been since the start
    standby: bool = False
    leader: str = ""  # the replica that holds the Lease, if that is known

    @property
    def is_current(self) -> bool:
        return not self.problem
