"""Sends alerts to Alertmanager. An alert expires there unless it is sent again."""

import time
from collections.abc import Sequence

from guardian.model.fields import Json
from guardian.model.notice import Notice, Status
from guardian.model.repair import Outcome, Result
from guardian.model.report import finding_labels
from guardian.model.times import MINUTE, format_time
from guardian.notify.http import post
from guardian.notify.notifier import EndpointNotifier, url_of

_ALERT_LIFETIME = 60 * MINUTE  # no replica leads while the API is down, and that must not resolve an alert


class AlertmanagerNotifier(EndpointNotifier):
    batch = 200
    repeats = MINUTE

    def send(self, notices: Sequence[Notice]) -> None:
        base, mark, query = url_of(self._endpoint).partition("?")
        url = base.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts" + mark + query
        post(url, [_repair(notice, notice.repair) if notice.repair else _alert(notice) for notice in notices])


def _alert(notice: Notice) -> Json:
    finding, now = notice.finding, time.time()
    annotations = {
        "summary": f"{finding.check}: {finding.release}",
        "description": finding.message_with_actor,
        "hint": finding.hint,
    }
    annotations |= {"cause": finding.cause or "", "actor": finding.actor.user if finding.actor else ""}
    labels = notice.origin | notice.labels | finding_labels(finding) | {"alertname": f"Helm{finding.check}"}
    return {
        "labels": {name: value for name, value in labels.items() if value},
        "annotations": {name: value for name, value in annotations.items() if value},
        "startsAt": format_time(min(finding.since, notice.time, now)),
        "endsAt": format_time(now + _ALERT_LIFETIME if notice.status is Status.FIRING else now),
    }


def _repair(notice: Notice, outcome: Outcome) -> Json:
    """Alertmanager has no events, so a repair is an alert that ends by itself."""
    release, now = notice.finding.release, time.time()
    labels = {"alertname": "GuardianRepair", "release_namespace": release.namespace, "release": release.name}
    labels |= {"action": outcome.action, "result": outcome.result}
    labels |= {"severity": "warning" if outcome.result is Result.FAILED else "info"}
    return {
        "labels": notice.origin | notice.labels | labels,
        "annotations": {"summary": f"{outcome.action} {outcome.result}: {release}", "description": outcome.message},
        "startsAt": format_time(min(notice.time, now)),
        "endsAt": format_time(now + 10 * MINUTE),
    }
