"""Makes the memory of a very large release fit into a ConfigMap."""

from collections.abc import Iterator
from dataclasses import replace

from guardian.checks.registry import REMEMBERED
from guardian.core.ids import WORKLOADS
from guardian.core.memory import Memory
from guardian.core.trail import trimmed


def ever_smaller(memory: Memory) -> Iterator[Memory]:
    """Yields the memory, and then smaller versions of it. Each has every list cut to half the length before."""
    yield memory
    lists = memory.observed.objects, memory.findings, memory.delivery.announced, memory.delivery.outbox, memory.trail
    length = max(*map(len, (*lists, memory.observed.namespaces)), *(each.longest_list(memory) for each in REMEMBERED))
    while length > 1:
        length //= 2
        memory = _cut_to(memory, length)
        yield memory
    observed = replace(memory.observed, labels={}, namespace_labels=None, namespaces={})
    yield replace(memory, observed=observed)


def _cut_to(memory: Memory, length: int) -> Memory:
    """Keeps the workloads, the worst findings and the newest entries."""
    observed, delivery = memory.observed, memory.delivery
    objects = sorted(observed.objects, key=lambda obj: obj.id.type not in WORKLOADS)[:length]
    worst = sorted(memory.findings, key=lambda finding: (finding.object is not None, finding.urgency))[:length]
    kept = {finding.key for finding in worst}
    for state in REMEMBERED:
        memory = state.cut_to(memory, length)
    intent = memory.repairs.intent
    if intent and intent.request.only:
        intent = replace(intent, request=replace(intent.request, only=intent.request.only[:length]))
    trail, dropped = trimmed(memory.trail, memory.dropped_entries, length)
    own_first = sorted(observed.namespaces.items(), key=lambda item: item[0] != memory.release.namespace)
    observed = replace(observed, namespaces=dict(own_first[:length]))
    if len(objects) < len(observed.objects):  # The next deploy would seem to add the objects that are cut.
        observed = replace(observed, deployed_chart=None)
    return replace(
        memory,
        observed=replace(observed, objects=tuple(objects), pre_delete=observed.pre_delete[:length]),
        findings=tuple(finding for finding in memory.findings if finding.key in kept),
        trail=trail,
        dropped_entries=dropped,
        admissions=replace(memory.admissions, attempts=memory.admissions.attempts[-length:]),
        repairs=replace(memory.repairs, intent=intent),
        delivery=delivery.cut_to(length, kept),
    )
