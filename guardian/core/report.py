"""The JSON that programs read. Names here are never renamed or dropped."""

from typing import NamedTuple

from guardian.core.fields import Json
from guardian.core.finding import Actor, Finding
from guardian.core.frozen import frozen
from guardian.core.ids import API_VERSION, Cluster, ObjectId, ReleaseId
from guardian.core.times import format_time
from guardian.core.trail import Changes, Chart, Entry
from guardian.core.view import Gap

FINDING_LABELS = (
    *("check", "severity", "release_namespace", "release"),
    *("object_group", "object_kind", "object_namespace", "object_name"),
)


@frozen
class Summary:
    release: ReleaseId
    revision: int
    status: str
    chart: str
    chart_version: str
    objects: int
    app_version: str = ""
    protected: bool | None = False  # The rules select it, and the webhook is reached. None if that is unknown.
    backup_revision: int | None = None
    silenced_until: float | None = None  # by a silence or a window


@frozen
class Report:
    context: str
    time: float
    store: str
    remembers_since: float | None = None
    releases: tuple[Summary, ...] = ()
    findings: tuple[Finding, ...] = ()  # worst first
    unknown: tuple[Gap, ...] = ()
    skipped: tuple[Gap, ...] = ()
    cluster: Cluster = Cluster()


def report_json(report: Report) -> Json:
    since = report.remembers_since
    return {
        "apiVersion": API_VERSION,
        "context": report.context,
        "cluster": str(report.cluster) or None,
        "time": format_time(report.time),
        "complete": not report.unknown,
        "unknown": [gap_json(gap) for gap in report.unknown],
        "skipped": [gap_json(gap) for gap in report.skipped],
        "memory": {"store": report.store, "since": format_time(since) if since else None},
        "releases": [summary_json(summary) for summary in report.releases],
        "findings": [finding_json(finding) for finding in report.findings],
    }


def gap_json(gap: Gap) -> Json:
    read = gap.read if gap.is_forbidden else None
    return {
        "what": gap.what,
        "reason": gap.reason,
        "missingRight": {"verb": read.verb, "resource": read.resource, "namespace": read.namespace} if read else None,
        "releases": [{"namespace": release.namespace, "release": release.name} for release in gap.releases],
        "checks": [check.name for check in gap.checks],
    }


def summary_json(summary: Summary) -> Json:
    return {
        "namespace": summary.release.namespace,
        "release": summary.release.name,
        "revision": summary.revision,
        "status": summary.status,
        "chart": summary.chart,
        "chartVersion": summary.chart_version,
        "objects": summary.objects,
        "appVersion": summary.app_version or None,
        "protected": summary.protected,
        "backupRevision": summary.backup_revision,
        "silencedUntil": format_time(summary.silenced_until) if summary.silenced_until else None,
    }


def finding_json(finding: Finding) -> Json:
    return {
        "check": finding.check.name,
        "severity": finding.severity.value,
        "state": finding.state,
        "rule": finding.rule,
        "namespace": finding.release.namespace,
        "release": finding.release.name,
        "revision": finding.revision,
        "object": object_json(finding.object),
        "since": format_time(finding.since),
        "cause": finding.cause,
        "down": finding.down,
        "actor": actor_json(finding.actor),
        "message": finding.message,
        "hint": finding.hint,
        "confirmed": finding.confirmed,
        **(
            {"fields": [{"path": f.path, "change": f.change.value, "manager": f.manager} for f in finding.fields]}
            if finding.fields
            else {}
        ),
    }


def finding_labels(finding: Finding) -> dict[str, str]:
    """Returns the labels that identify an alert. All are stable, because a changed label makes a new alert."""
    obj = finding.object or ObjectId("", "", "", "")
    values = finding.check.name, finding.severity.value, *finding.release, *obj
    return dict(zip(FINDING_LABELS, values, strict=True))


def entry_json(release: ReleaseId, entry: Entry) -> Json:
    return {
        "time": format_time(entry.time),
        "namespace": release.namespace,
        "release": release.name,
        "event": entry.event,
        "message": entry.message,
        "actor": actor_json(entry.actor),
        "revision": entry.revision,
        "check": entry.check,
        "object": object_json(entry.object),
        "action": entry.action,
        "count": entry.count,
        "firstTime": format_time(entry.began),
        "changes": _changes_json(entry.changes) if entry.changes else None,
    }


def _changes_json(changes: Changes) -> Json:
    old, new = changes.from_chart or Chart(), changes.chart
    return {
        "fromRevision": changes.from_revision,
        "chart": {"from": old.name or None, "to": new.name or None},
        "chartVersion": {"from": old.version or None, "to": new.version or None},
        "appVersion": {"from": old.app_version or None, "to": new.app_version or None},
        "images": [
            {"object": object_json(each.object), "container": each.container, "from": each.before, "to": each.after}
            for each in changes.images
        ],
        "imageCount": changes.image_count,
        "imagesKnown": changes.images_known,
        "added": [object_json(obj) for obj in changes.added],
        "addedCount": changes.added_count,
        "deleted": [object_json(obj) for obj in changes.deleted],
        "deletedCount": changes.deleted_count,
        "kept": [object_json(obj) for obj in changes.kept],
        "keptCount": changes.kept_count,
    }


def object_json(obj: ObjectId | None) -> Json | None:
    return obj._asdict() if obj else None


def actor_json(actor: Actor | None) -> Json | None:
    if actor is None:
        return None
    return {
        "user": actor.user,
        "source": actor.source,
        "groups": list(actor.groups),
        "pod": actor.pod,
        "arn": actor.arn,
    }


class Freshness(NamedTuple):
    problem: str = ""  # why the picture may be out of date, as a clause; empty if it is current
    as_of: float | None = None  # when the picture was last current; None if it has not been since the start
    standby: bool = False
    leader: str = ""  # the replica that holds the Lease, if that is known

    @property
    def is_current(self) -> bool:
        return not self.problem
