"""Writes the chart's Prometheus alert for each type of finding. Run by `make generate`."""

from pathlib import Path

from guardian.checks.registry import FINDING_TYPES
from guardian.core.finding import FindingType, Subject

FILE = Path(__file__).with_name("chart") / "files" / "alerts.yaml"
_BEGIN, _END = "  - name: helm-guardian.findings\n    rules:\n", "  - name: helm-guardian.health\n"
_RELEASE = "{{ $labels.release_namespace }}/{{ $labels.release }}"
_OBJECT = ": {{ $labels.object_kind }} {{ $labels.object_name }}"
_ALERT = """\
      - alert: Helm%(name)s
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="%(name)s"})
          or max without (alertname, alertstate) (ALERTS{alertname="Helm%(name)s"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "%(summary)s"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#%(anchor)s

"""


def generate() -> str:
    """Returns the file with its group of findings made anew. The rest is written by hand."""
    text = FILE.read_text()
    alerts = "".join(_alert(each) for each in FINDING_TYPES if each.subject is not Subject.GUARDIAN)
    return text[: text.index(_BEGIN)] + _BEGIN + alerts + text[text.index(_END) :]


def _alert(finding: FindingType) -> str:
    summary = f"{_RELEASE}{_OBJECT if finding.names_object else ''} {finding.summary}"
    return _ALERT % {"name": finding.name, "summary": summary, "anchor": finding.lower()}


if __name__ == "__main__":
    FILE.write_text(generate())
