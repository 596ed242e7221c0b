"""Whether a cluster is guarded: what its daemon says of itself, and what a reader makes of that."""

from enum import StrEnum

from guardian.core.frozen import frozen
from guardian.core.ids import ReleaseId


class Cause(StrEnum):
    """Why a cluster is not fully guarded, worst first. The values are released."""

    NO_DAEMON = "no-daemon"
    DAEMON_DOWN = "daemon-down"
    BLIND = "blind"
    WEBHOOK_UNREACHED = "webhook-unreached"
    RULES_REFUSED = "rules-refused"
    STORE_UNWRITABLE = "store-unwritable"
    RECEIVER_FAILING = "receiver-failing"
    BACKUPS_MISSING = "backups-missing"
    MATCHES_NOTHING = "matches-nothing"


@frozen
class Problem:
    cause: Cause
    message: str
    hint: str  # a command to paste


@frozen
class Guard:
    """How well a daemon guards. Its leader publishes this for standbys and commands, so fields are only ever added."""

    problems: tuple[Problem, ...] = ()  # at most one for each cause
    protecting: bool | None = False  # The API server reaches the webhook. None if the reader cannot tell.
    notes: tuple[str, ...] = ()  # worth knowing, and no fault
    undecided: bool = False  # It has just started, and its first scan or its probe may yet show a problem.
    home: str = ""  # the daemon's own namespace, which the webhook leaves out

    def protects(self, release: ReleaseId) -> bool | None:
        """Whether the webhook is asked before this release is removed."""
        return release.namespace != self.home and self.protecting

    def problem(self, *causes: Cause) -> Problem | None:
        return next((problem for problem in self.problems if problem.cause in causes), None)


@frozen
class Pulse:
    """A daemon's last sign of life."""

    time: float
    guard: Guard | None = None  # None if the daemon is of a version that publishes none
    stopped: bool = False  # it said goodbye
