"""guardian explain. With --audit-log, it compares the logs with the cluster and memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from io import BufferedReader, RawIOBase
from typing import NamedTuple, cast

import click

from guardian.commands import options, render
from guardian.commands.clusters import unread_report
from guardian.commands.explain.audit_events import MAX_LINE, AuditFilter, AuditRequest, LogFile, RequestResult, Target
from guardian.commands.explain.audit_report import AuditReport, KnownRelease, build_report, with_actor
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Inspection, Session
from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.ids import Kind, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import LEAVING
from guardian.core.report import Report, actor_json
from guardian.core.text import counted, printable, some
from guardian.core.times import format_time
from guardian.core.view import Gap, ReleaseView, is_gone
from guardian.page.explanation import FAULTLESS, Explanation, explain, explanation_json

_REMOVAL_PHRASES = {
    "uninstalled": "uninstalled {}",
    "namespace-deleted": "deleted the namespace of {}",
    "records-deleted": "deleted the records of {}",
}


@click.command("explain", epilog=examples("explain shop -n prod", "explain shop -n prod --audit-log audit.log"))
@options.release
@options.output
@options.option(
    "--audit-log",
    "logs",
    multiple=True,
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="A Kubernetes audit log, to show who did what: JSON lines, plain or gzip. Repeatable; - is stdin.",
)
@options.shared
def command(session: Session, release: str, output: str, logs: tuple[str, ...]) -> None:
    """Show what is known of one release, and what to do next.

    It lists the release's findings, revisions, objects and trail, also after the release has gone.
    """
    if logs:
        _with_logs(session, release, output, logs)
        return
    with render.progress() as progress:
        inspection = session.inspect(release, progress=progress)
        inspection.scan()
        found = session.find_release(release, inspection.known(), inspection.views.unknown)
        explanation = _explanation_of(inspection, inspection.report(), found)
    session.note_access()
    if output == "table":
        render.say(*render.heading(explanation.report, session.api.server), *_lines(explanation))
    else:
        render.dump(explanation_json(explanation), output)
    click.get_current_context().exit(ERROR if explanation.report.unknown else 0)


def _with_logs(session: Session, release: str, output: str, logs: tuple[str, ...]) -> None:
    with render.progress() as progress:
        result = _read_audit_logs(session, release, logs, progress)
    if output != "table":
        render.dump(_audit_json(result), output)
    elif explanation := result.explanation:
        heading = render.heading(explanation.report, session.api.server)
        render.say(*_summary_lines(result.audit), *heading, *_lines(explanation), "", *_audit_lines(result))
    else:
        render.say(*_summary_lines(result.audit), *_audit_lines(result))
    # From the log alone, nothing is said of how the release is now, so the cluster need not have been read.
    is_incomplete = _gaps_in(result.audit) or (result.explanation and result.report.unknown)
    click.get_current_context().exit(ERROR if is_incomplete else 0)


def _lines(explanation: Explanation) -> list[str]:
    memory, report = explanation.memory, explanation.report
    facts = [
        explanation.status,
        memory.observed.revision and f"revision {memory.observed.revision}",
        f"{memory.observed.chart} {memory.observed.chart_version}",
    ]
    lines = [
        f"Release: {render.bold(str(memory.release))} {printable(', '.join(str(f) for f in facts if f and f != ' '))}",
        printable(f"Managed by: {memory.observed.manager or 'Helm alone, as far as can be told'}"),
        "",
    ]
    for finding in report.findings:
        lines += render.finding_lines(finding, report.time)
    if explanation.revisions:
        rows = [
            (r.revision, r.status, format_time(r.created), f"{r.chart} {r.chart_version}")
            for r in explanation.revisions
        ]
        lines += [*render.table(("REVISION", "STATUS", "CREATED", "CHART"), rows), ""]
    if explanation.objects:
        lines += [*render.table(("OBJECT", "STATE", "DETAIL"), explanation.objects), ""]
    if explanation.dependencies:
        needs = [(d.object, d.state, "; ".join(filter(None, [d.reason, d.detail]))) for d in explanation.dependencies]
        lines += [*render.table(("DEPENDENCY", "STATE", "DETAIL"), needs), ""]
    if memory.trail:
        lines += [*render.trail_lines([(memory.release, entry) for entry in memory.trail_with_gaps]), ""]
    lines += render.gap_lines(report)
    if not explanation.steps:
        return lines if report.findings or report.unknown else [*lines, _without_findings(explanation)]
    return [*lines, render.bold("Next, whichever applies:"), *(f"  {printable(step)}" for step in explanation.steps)]


def _without_findings(explanation: Explanation) -> str:
    """Returns the last line. A rule may ignore a fault that the tables show, and then all is not well."""
    faults = [f"{each.object} is {each.state}" for each in explanation.objects if each.state not in FAULTLESS]
    faults += [f"{each.object} is missing" for each in explanation.dependencies if each.state == "missing"]
    if explanation.status != "deployed":
        faults.insert(0, f"the release is {explanation.status}")
    if explanation.memory.lifecycle.removal or not faults:
        return "Nothing needs doing."
    return printable(f"No finding is open, but {some(faults)}.")


def _known_release_of(memory: Memory, view: ReleaseView, plurals: Mapping[Kind, str]) -> KnownRelease:
    ids = (*(obj.id for obj in memory.observed.objects), *view.last_deployed_declared, *view.declared, *view.objects)
    objects = {
        Target(obj.group, plurals.get(obj.type) or _plural(obj.kind), obj.namespace, obj.name): obj
        for obj in ids
        if obj not in view.hooks
    }
    namespace = view.release.namespace
    gone = {target for target, obj in objects.items() if is_gone(view.lookup(obj))}
    return KnownRelease(
        seen=bool(view.records or memory.observed.revision),
        objects=objects,
        gone=frozenset(gone | ({Target.of_namespace(namespace)} if is_gone(view.namespace) else set())),
        records={Target("", f"{r.driver}s", namespace, r.name): r.created for r in view.records},
        no_records=view.known and not view.records,
        leaving=view.status in LEAVING,
        installed_at=memory.lifecycle.installed_at or 0,
    )


def _plural(kind: str) -> str:
    """Guesses the resource name of a kind that discovery cannot give."""
    word = kind.lower()
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return word if word == "endpoints" else f"{word}es" if word.endswith(("s", "x", "ch", "sh")) else f"{word}s"


class AuditResult(NamedTuple):
    audit: AuditReport
    explanation: Explanation | None  # None if neither the cluster nor memory knows the release
    report: Report


def _read_audit_logs(session: Session, name: str, logs: Sequence[str], progress: Callable[[str], None]) -> AuditResult:
    try:
        report, explanations = _read_cluster(session, name, progress)
    except GuardianError as error:
        report, explanations = unread_report("", error), {}
    audit_filter = AuditFilter(name, [target for _, known in explanations.values() for target in known.objects])
    for log in dict.fromkeys(logs):
        label = "stdin" if log == "-" else printable(log)
        progress(label)
        try:
            with click.open_file(log, "rb") as file:
                audit_filter.read(label, BufferedReader(cast(RawIOBase, file)))  # so that stdin can be peeked at too
        except OSError as error:
            raise GuardianError(f"cannot read the audit log {printable(log)}: {error.strerror}") from None
    candidates = set(filter(session.scope.covers, (*explanations, *audit_filter.releases)))
    if not candidates and len(session.namespaces) == 1:
        # The log may begin after the release's last write, and still show the deletion of its namespace.
        named = ReleaseId(session.namespaces[0], name)
        candidates = {named} if build_report(named, audit_filter, KnownRelease()).requests else set()
    if not candidates:
        span = _span(min(file.first for file in audit_filter.files), max(file.last for file in audit_filter.files))
        cluster = "the cluster could not be read" if report.unknown else "the cluster has no such release either"
        raise GuardianError(f"no release named {name} in {session.anywhere} is in the audit log ({span}); {cluster}")
    release = session.find_release(name, candidates)
    explanation, known = explanations.get(release, (None, KnownRelease(no_records=not report.unknown)))
    audit = build_report(release, audit_filter, known)
    if explanation:
        findings = tuple(with_actor(finding, audit, known) for finding in explanation.report.findings)
        explanation = replace(explanation, report=replace(explanation.report, findings=findings))
    return AuditResult(audit, explanation, report)


def _explanation_of(inspection: Inspection, report: Report, release: ReleaseId) -> Explanation:
    memory, view = inspection.cache.get(release), inspection.view(release)
    return explain(report, memory, view, inspection.hints, inspection.collector.recent_bodies(view))


def _read_cluster(
    session: Session, name: str, progress: Callable[[str], None]
) -> tuple[Report, dict[ReleaseId, tuple[Explanation, KnownRelease]]]:
    inspection = session.inspect(name, progress=progress)
    inspection.scan()
    report, explanations = inspection.report(), {}
    plurals = {kind: resource.plural for kind, resource in inspection.collector.resources.items()}
    for release in filter(inspection.scope.covers, inspection.known()):
        explanation = _explanation_of(inspection, report, release)
        explanations[release] = explanation, _known_release_of(explanation.memory, inspection.view(release), plurals)
    return report, explanations


def _gaps_in(audit: AuditReport) -> list[Gap]:
    """Returns the parts of the logs that were lost. Lines that are no audit events hide nothing."""
    gaps = [Gap(f"the end of {file.name}", "its gzip is cut off or damaged") for file in audit.files if file.cut_off]
    gaps += [Gap(f"some lines of {file.name}", "they are too long") for file in audit.files if file.long_lines]
    if audit.dropped:
        gaps.append(Gap(counted(audit.dropped, "request"), "there was no room to keep them"))
    return gaps


def _span(first: float, last: float) -> str:
    return f"{format_time(first)} to {format_time(last)}"


def _sentence(audit: AuditReport) -> str | None:
    if audit.removed is None:
        return None
    how, request, back = audit.removed
    caller = request.caller
    origin = f" from {', '.join(caller.addresses)}" * bool(caller.addresses)
    agent = f" with {caller.agent}" * bool(caller.agent)
    phrase = _REMOVAL_PHRASES[how].format(audit.release)
    return f"{caller.who} {phrase} at {format_time(request.time)}{origin}{agent}.{' It has come back since.' * back}"


def _summary_lines(audit: AuditReport) -> list[str]:
    if sentence := _sentence(audit):
        return [render.bold(sentence), ""]
    return [f"The audit log does not prove that anyone removed {audit.release}.", ""]


def _audit_lines(result: AuditResult) -> list[str]:
    audit = result.audit
    headings = "TIME", "USER", "VERB", "OBJECT", "RESULT", "FROM", "AGENT"
    output = ["No request in the audit log concerns this release."]
    if audit.requests:
        output = [*render.table(headings, [_row(request) for request in audit.requests]), ""]
    if any(request.inferred for request in audit.requests):
        output.append("inferred: deleted by the same user, address and Helm in the course of the uninstall.")
    if any(request.result is RequestResult.UNCONFIRMED for request in audit.requests):
        output.append("unconfirmed: accepted, but at the log's level a dry run looks the same.")
    output += map(_file_line, audit.files)
    if audit.dropped:
        output.append(
            f"Left out {counted(audit.dropped, 'request')} for lack of room; pass a log that covers a shorter period."
        )
    if result.explanation:
        return output
    if result.report.unknown:
        return [*output, *render.gap_lines(result.report), "This is from the audit log alone."]
    return [*output, "This is from the audit log alone; the release was found neither in the cluster nor in the store."]


def _row(request: AuditRequest) -> tuple[str, ...]:
    caller, selectors = request.caller, ",".join(filter(None, request.selectors))
    return (
        format_time(request.time),
        caller.who,
        request.verb,
        f"{request.target}{f' ({selectors})' * bool(selectors)}{' (inferred)' * request.inferred}",
        f"{request.result} ({request.code})" if request.code else request.result,
        ",".join(caller.addresses) or "-",
        caller.agent or "-",
    )


def _file_line(file: LogFile) -> str:
    output = [f"Read {counted(file.events, 'event')} from {file.name}, {_span(file.first, file.last)}."]
    if file.bad_lines:
        output.append(f"Skipped {counted(file.bad_lines, 'bad line')}.")
    if file.long_lines:
        output.append(f"Skipped {counted(file.long_lines, 'line')} over {MAX_LINE >> 20} MiB.")
    if file.cut_off:
        output.append("Its gzip is cut off or damaged; the rest is lost.")
    return " ".join(output)


def _audit_json(result: AuditResult) -> Json:
    audit, removed = result.audit, result.audit.removed
    unseen = Explanation(result.report, Memory(audit.release), "unknown", (), (), ())
    removal = removed and {
        "how": removed.how,
        "back": removed.back,
        "actor": actor_json(removed.request.actor),
        **_request_json(removed.request),
    }
    explanation = result.explanation or unseen
    report = replace(explanation.report, unknown=(*explanation.report.unknown, *_gaps_in(audit)))
    return explanation_json(replace(explanation, report=report)) | {
        "audit": {
            "summary": _sentence(audit),
            "removal": removal,
            "events": [_request_json(request) for request in audit.requests],
            "files": [_file_json(file) for file in audit.files],
            "dropped": audit.dropped,
        }
    }


def _request_json(request: AuditRequest) -> Json:
    return {
        "time": format_time(request.time),
        "auditID": request.audit_id,
        "verb": request.verb,
        "object": request.target._asdict(),
        "selector": ",".join(filter(None, request.selectors)) or None,
        "inferred": request.inferred,
        "user": request.caller.user,
        "arn": request.caller.arn,
        "impersonated": request.caller.impersonated or None,
        "sourceIPs": list(request.caller.addresses),
        "userAgent": request.caller.agent,
        "result": request.result.value,
        "code": request.code,
    }


def _file_json(file: LogFile) -> Json:
    return {
        "name": file.name,
        "events": file.events,
        "badLines": file.bad_lines,
        "longLines": file.long_lines,
        "cutOff": file.cut_off,
        "first": format_time(file.first),
        "last": format_time(file.last),
    }
