"""Which receivers get a finding or a trail entry, and which labels are copied onto it."""

import re

from guardian.core.finding import Finding
from guardian.core.memory import Memory
from guardian.core.trail import Entry
from guardian.rules.match import matches, matches_release
from guardian.rules.schema import Rule, Rules


def receivers_of(rules: Rules, rule: Rule, finding: Finding, memory: Memory) -> tuple[str, ...]:
    """Returns the receivers that the rule notifies and that want the finding. Kubernetes Events are not included."""
    return tuple(
        receiver.name
        for receiver in rules.receivers
        if (rule.notify is None or receiver.name in rule.notify)
        and receiver.findings
        and finding.severity.rank >= receiver.min_severity.rank
        and matches(receiver.match, memory, finding)
    )


def subscribers_of(rules: Rules, entry: Entry, memory: Memory) -> tuple[str, ...]:
    """Returns the receivers that have asked for this trail entry."""
    asking = (receiver for receiver in rules.receivers if entry.event in (receiver.events or ()))
    return tuple(receiver.name for receiver in asking if matches_release(receiver.match, memory))


def copied_labels(rules: Rules, memory: Memory) -> dict[str, str]:
    """Returns the labels that `copyLabels` takes from the namespace and the release. The release's label wins."""
    wanted, observed = rules.copy_labels, memory.observed
    sources = (wanted.namespace, observed.namespace_labels or {}), (wanted.release, observed.labels)
    return {alert_label(key): labels[key] for keys, labels in sources for key in keys or () if labels.get(key)}


def alert_label(key: str) -> str:
    """Returns a Kubernetes label's key as a Prometheus label's name, such as app_kubernetes_io_team."""
    return re.sub(r"\W|^(?=\d)", "_", key, flags=re.ASCII)
