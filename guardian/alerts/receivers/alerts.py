"""A notice as an alert of Alertmanager's API."""

from dataclasses import dataclass

from guardian.core.fields import Json
from guardian.core.notice import AlertNotice, RepairNotice, Status
from guardian.core.repair import Result
from guardian.core.report import finding_labels
from guardian.core.times import MINUTE, format_time

LIFETIME = 60 * MINUTE  # no replica leads while the API is down, and that must not resolve an alert
_REPAIR_LIFETIME = 10 * MINUTE  # Alertmanager has no events, so a repair is an alert that ends by itself.
_BACKDATING = 10  # seconds; Alertmanager ignores an end that lies in its future, and we know its clock only roughly


@dataclass(eq=False, slots=True)
class Alert:
    """The latest state of one alert."""

    notice: AlertNotice | RepairNotice
    runbook_base: str
    queued: float  # by the monotonic clock
    accepted: bool = False  # by at least one peer

    @property
    def key(self) -> frozenset[tuple[str, str]]:
        """Alertmanager identifies an alert by its labels alone."""
        return frozenset(alert_labels(self.notice).items())

    @property
    def firing(self) -> bool:
        return self.notice.status is Status.FIRING

    def as_json(self, peer_now: float, monotonic: float) -> Json:
        """`peer_now` is the time by the clock of the Alertmanager that gets the alert."""
        notice = self.notice
        past = min(notice.time, peer_now - _BACKDATING)
        if isinstance(notice, RepairNotice):
            starts, ends = past, max(past, peer_now + _REPAIR_LIFETIME - (monotonic - self.queued))
        else:
            starts = min(notice.finding.since, past)
            # Before a peer's first answer, `peer_now` is by our own clock, which may be far behind the cluster's.
            ends = max(peer_now, notice.time) + LIFETIME if self.firing else past
        return {
            "labels": alert_labels(notice),
            "annotations": _annotations(notice, self.runbook_base.rstrip("/")),
            "startsAt": format_time(starts),
            "endsAt": format_time(ends),
        }


def alert_labels(notice: AlertNotice | RepairNotice) -> dict[str, str]:
    finding = notice.finding
    if isinstance(notice, RepairNotice):
        outcome = notice.repair
        own = {"alertname": "GuardianRepair", "action": outcome.action, "result": outcome.result}
        own |= {"release_namespace": finding.release.namespace, "release": finding.release.name}
        own |= {"severity": "warning" if outcome.result in (Result.FAILED, Result.PARTIAL) else "info"}
    else:
        own = finding_labels(finding) | {"alertname": f"Helm{finding.check}"}
    return {name: value for name, value in (notice.origin | notice.user_labels | own).items() if value}


def _annotations(notice: AlertNotice | RepairNotice, runbook_base: str) -> dict[str, str]:
    finding = notice.finding
    if isinstance(notice, RepairNotice):
        outcome = notice.repair
        page = "repairs.md"
        annotations = {
            "summary": f"{outcome.action} {outcome.result}: {finding.release}",
            "description": outcome.message,
        }
    else:
        page = f"checks.md#{finding.check.lower()}"
        cluster = notice.origin.get("cluster") or notice.origin.get("cluster_id")
        where = f" In cluster {cluster}:" if cluster and finding.hint else ""
        annotations = {
            "summary": f"{finding.check}: {finding.release}",
            "description": f"{finding.message_with_actor}{where}\n{finding.hint}".strip(),
            "hint": finding.hint,
            "cause": finding.cause or "",
            "actor": finding.actor.name if finding.actor else "",
        }
    annotations["runbook_url"] = f"{runbook_base}/{page}" if runbook_base else ""
    return {name: value for name, value in annotations.items() if value}
