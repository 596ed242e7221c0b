"""A report as JUnit XML, for a CI system. Each release is a test case, and so is each read that failed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId
from guardian.model.report import Report
from guardian.model.text import printable, some
from guardian.model.times import format_time


def as_junit(report: Report, fails: Callable[[Finding], bool]) -> str:
    """A finding that does not fail the check goes into its case's output."""
    findings: dict[ReleaseId, list[Finding]] = defaultdict(list, {summary.release: [] for summary in report.releases})
    for finding in report.findings:
        findings[finding.release].append(finding)
    unread = {release: gap for gap in report.unknown for release in gap.releases}
    root = Element("testsuites", name="helm-guardian")
    suite = SubElement(root, "testsuite", name=printable(str(report.cluster) or report.context))
    suite.set("timestamp", format_time(report.time).removesuffix("Z"))
    for release, own in sorted(findings.items()):
        case = SubElement(suite, "testcase", classname=printable(release.namespace), name=printable(release.name))
        if failing := list(filter(fails, own)):
            checks = some(dict.fromkeys(finding.check for finding in failing), 10)
            SubElement(case, "failure", type=failing[0].check.value, message=checks).text = _describe(failing)
        elif release in unread:
            SubElement(case, "skipped", message=printable(f"not fully checked; see: read {unread[release].what}"))
        if others := [finding for finding in own if not fails(finding)]:
            SubElement(case, "system-out").text = _describe(others)
    for gap in report.unknown:
        case = SubElement(suite, "testcase", classname="helm-guardian", name=printable(f"read {gap.what}"))
        SubElement(case, "error", type="unknown", message=printable(gap.reason))
    for name, path in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
        for element in (root, suite):
            element.set(name, str(len(suite.findall(path))))
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + str(tostring(root, encoding="us-ascii"), "ascii")


def _describe(findings: Iterable[Finding]) -> str:
    """XML cannot hold control characters, even as references."""
    parts = ((f"{each.check} ({each.level}): {each.message_with_actor}", each.hint) for each in findings)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)
