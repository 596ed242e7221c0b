"""The health of a workload, and the diagnoses of its problems."""

from collections import Counter
from typing import NamedTuple

from guardian.core.frozen import frozen


class Diagnosis(NamedTuple):
    """One reason why a workload is unhealthy."""

    cause: str
    text: str  # what is wrong, without a full stop
    advice: str = ""  # the next step, as a sentence
    fatal: bool = False  # it will not recover unaided
    since: float | None = None
    pod: str = ""
    container: str = ""  # set if its log will tell more
    running: float | None = None  # when a crash looper that is up for now was started
    recovery_time: float = 0  # how long it must stay up to count as recovered
    outdated: bool = False  # The pod has an earlier template, so the rollout will replace it.
    lacks: tuple[str, str] | None = None  # the kind and name of an object that the pods need, and do not find


@frozen
class Health:
    """What a workload's status, pods and Events say about it."""

    wanted: int = 0
    ready: int = 0
    changed: float | None = None  # The workload has not changed since this time.
    short_since: float | None = None
    stage: str = ""  # differs whenever a rollout has moved on
    generation: int = 0  # of the spec
    rolling: str = ""  # how far a rollout under way has got
    unfinished: str = ""  # what is left to do before the workload is current, besides getting its pods ready
    progress: float | None = None  # when that rollout last moved
    deadline: bool = False  # its controller says by itself when a rollout has stalled
    note: str = ""  # a state that is intended, such as paused
    unproven: bool = False  # No condition that the guardian understands says that this custom resource works.
    idle: bool = False  # This custom resource is suspended or complete, so it needs no workload.
    counts_pods: bool = False  # This custom resource is ready, and its status says that it has ready pods.
    unprobed: bool = False  # One of its containers has no readiness probe, and so is ready as soon as it starts.
    outdated: bool = False  # All its conditions describe an older generation.
    finished: bool = False  # a Job, Pod or custom resource that has ended, well or badly
    trouble: Diagnosis | None = None  # by its own status
    stall: Diagnosis | None = None
    # For finding its pods.
    selector: str = ""
    template_label: tuple[str, str] | None = None  # a label that only the pods of today's template have
    suspect: bool = False  # Its pods or Events must be read, although no replica is missing.
    flapped: float | None = None
    newest_pod: float | None = None  # when that pod was created, if the pods were read
    diagnoses: tuple[Diagnosis, ...] | None = ()  # by its pods and Events; None if they could not be read

    @property
    def short(self) -> bool:
        return self.ready < self.wanted

    @property
    def is_current(self) -> bool:
        """Whether the controller has done all that the latest spec asks for."""
        return not (self.short or self.rolling or self.unfinished or self.outdated or self.trouble or self.stall)

    @property
    def down(self) -> bool:
        return self.wanted > 0 and self.ready <= 0

    @property
    def failed(self) -> bool:
        return self.finished and self.trouble is not None


def main_diagnosis(health: Health, now: float) -> Diagnosis | None:
    """Returns the worst diagnosis. Among equally bad ones, it picks the cause that most pods share."""
    live = [d for d in health.diagnoses or () if d.running is None or now - d.running < d.recovery_time]
    if not live:
        return None
    pods = Counter((d.fatal, d.cause) for d in live)
    worst = max(pods, key=lambda key: (key[0], pods[key], key[1]))
    alike = [d for d in live if (d.fatal, d.cause) == worst]
    example = min(alike, key=lambda d: d.pod)
    return example._replace(
        text=example.text + (f", in {len(alike)} pods" if len(alike) > 1 else ""),
        since=min((d.since for d in alike if d.since), default=None),
        running=example.running if all(d.running for d in alike) else None,
    )
