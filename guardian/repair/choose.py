"""Chooses a repair for a release, for the daemon and for `guardian repair` alike. Pure."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from guardian.checks.crds import OLDER
from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES
from guardian.checks.objects import API_REMOVED, needs_mapping
from guardian.checks.presence import RELEASE_ORPHANED
from guardian.checks.records import RELEASE_PENDING, RELEASE_UNINSTALLING
from guardian.checks.registry import repaired_by
from guardian.checks.upgrades import RELEASE_REPLACED, UPGRADES, DeployedChart
from guardian.core.finding import BROKEN_REFERENCE, STALE, Finding, FindingType
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.record import LEAVING, PENDING, Record
from guardian.core.repair import ABANDONED, Action, Intent, RepairRequest, Result
from guardian.core.times import MINUTE
from guardian.core.view import ReleaseView, is_gone
from guardian.rules.decide import repair_due, repair_rule
from guardian.rules.schema import Rule, Rules

_REST_AFTER_A_FAILURE = MINUTE  # without it, one fault would spend the whole limit at once


class ByHand(NamedTuple):
    """What a person asked for."""

    action: Action | None  # None for whichever fits
    permits: dict[str, bool]  # flags such as `force`, by their names in RepairRequest


class Candidate(NamedTuple):
    request: RepairRequest
    finding: Finding  # what the repair is for


@dataclass(frozen=True, slots=True)
class Choice:
    candidates: tuple[Candidate, ...] = ()  # the repairs that fit now, the preferred first
    interrupted: Intent | None = None  # a repair without an outcome, which must be dealt with first
    next_at: float = math.inf  # when time alone changes the choice

    @property
    def is_due(self) -> bool:
        return bool(self.candidates or self.interrupted)


def choose_repair(memory: Memory, view: ReleaseView, asker: Rules | ByHand, now: float) -> Choice:
    """Returns the repairs that fit the release. Whether one may go ahead is for the gate to say."""
    if isinstance(asker, ByHand):
        actions = [asker.action] if asker.action else _fitting(memory, view)
        if asker.action is None and _has_only_drifted(memory, view):
            actions = [Action.REAPPLY]
        requests = (RepairRequest(action, rule=None, only=None, **asker.permits) for action in actions)
        return Choice(tuple(Candidate(request, finding_for(memory, request.action, now)) for request in requests))
    intent = memory.repairs.intent
    if intent and (intent.request.rule or now - intent.began >= ABANDONED):
        return Choice(interrupted=intent)
    times = [intent.began + ABANDONED] if intent else []  # a person is at work on the release
    due: dict[RepairRequest, list[Finding]] = defaultdict(list)
    for finding in sorted(memory.all_findings, key=lambda finding: finding.object is not None):
        if rule := repair_rule(asker, finding, memory):
            time = max(repair_due(asker, finding, memory), _end_of_rest(memory))
            if time > now:
                times.append(time)
            elif finding.state != "waiting":
                due[_request_of(rule)].append(finding)
    candidates = tuple(Candidate(_limited_to(request, findings), findings[0]) for request, findings in due.items())
    return Choice(candidates, next_at=min(times, default=math.inf))


def is_needed(action: Action, memory: Memory, view: ReleaseView) -> bool:
    """Whether the release is in a state that the action can mend. A plan may still find nothing to do."""
    if memory.repairs.intent and memory.repairs.intent.request.action is action:
        return True
    if action is Action.UNLOCK:
        return view.status in PENDING
    if action is Action.ROLLBACK:  # Helm can upgrade a first install that has failed.
        is_settled = view.status == "deployed" and has_old_replacement(memory)
        is_due = view.status == "failed" or _fitting(memory, view) == [action]
        return view.last_deployed is not None and is_due and not is_settled
    if action is Action.MAP_APIS:
        return any(view.unserved.values())
    if action is Action.REAPPLY:
        return not _repairable(memory).isdisjoint(repaired_by(action))
    if view.status == "uninstalling" or action is Action.FINISH_UNINSTALL:
        return view.status == "uninstalling"
    if view.status in ("", "uninstalled"):  # A removal that was meant, or that nobody saw, is not undone.
        is_lost = memory.lifecycle.state is State.VANISHED or memory.finding(RELEASE_ORPHANED)
        return bool(is_lost and (view.records or memory.backup))
    return view.last_deployed is not None


def calls_for_repair(finding: Finding, action: Action | None, *, checks_age: bool) -> bool:
    """Whether `repair --all` takes up the finding. It undoes edits by hand only if that action is named.

    An operation that is still waiting may be a healthy deploy, so it counts only if the command checks its age.
    """
    if not any(finding.check in repaired_by(each) for each in ([action] if action else set(Action) - {Action.REAPPLY})):
        return False
    if finding.check in (RELEASE_PENDING, RELEASE_UNINSTALLING):
        return checks_age or finding.state != "waiting"
    return finding.cause not in (STALE, OLDER, "job-removed", BROKEN_REFERENCE) and not finding.old


def finding_for(memory: Memory, action: Action, now: float) -> Finding:
    """Returns the finding that a repair is for, or a stand-in: the rules may ignore the finding, or it may be over."""
    checks = repaired_by(action)
    stand_in = Finding(checks[0], memory.release, "", "", now, now, memory.observed.revision)
    return next((finding for finding in memory.all_findings if finding.check in checks), stand_in)


def is_still_wanted(memory: Memory, intent: Intent, rules: Rules) -> bool:
    """Whether the rule that began a repair asks for that same repair of one of the release's findings now."""
    asking = (rule for finding in memory.all_findings if (rule := repair_rule(rules, finding, memory)))
    return rules.repairs.mode == "enforce" and replace(intent.request, only=None) in map(_request_of, asking)


def without_spent_outcome(memory: Memory, rules: Rules) -> Memory:
    """Forgets the last outcome once no rule wants a repair, so that the next incident's hold is announced too."""
    if memory.repairs.last_outcome is None or any(
        repair_rule(rules, finding, memory) for finding in memory.all_findings
    ):
        return memory
    return replace(memory, repairs=replace(memory.repairs, last_outcome=None))


def _fitting(memory: Memory, view: ReleaseView) -> list[Action]:
    if view.status == "deployed" and (replaced := memory.finding(RELEASE_REPLACED)):
        later_faults = (*repaired_by(Action.RESTORE), *repaired_by(Action.REAPPLY))
        if not replaced.old or _repairable(memory).isdisjoint(later_faults):
            return [Action.ROLLBACK]
    if view.status == "uninstalling":
        return [Action.RESTORE, Action.FINISH_UNINSTALL]
    if view.status in PENDING:
        return [Action.ROLLBACK if view.last_deployed else Action.UNLOCK]
    if view.status in ("deployed", "failed") and needs_mapping(view):
        # Helm cannot roll back without the API. What is missing comes first, because a restore needs no Helm.
        lacking = set(repaired_by(Action.RESTORE)) - {API_REMOVED}
        if view.status == "failed" or not any(finding.check in lacking for finding in memory.all_findings):
            return [Action.MAP_APIS]
    return [Action.ROLLBACK if view.status in ("failed", "unknown") else Action.RESTORE]


def _repairable(memory: Memory) -> set[FindingType]:
    """Returns the types of the findings. A CRD that is merely older has dropped no field to reapply."""
    return {finding.check for finding in memory.all_findings if finding.cause != OLDER}


def _has_only_drifted(memory: Memory, view: ReleaseView) -> bool:
    """Whether an object has drifted, and a restore would have nothing to bring back."""
    checks = _repairable(memory)
    if view.status != "deployed" or memory.repairs.restoring or checks.isdisjoint(repaired_by(Action.REAPPLY)):
        return False
    lacks_dependency = any(is_gone(view.lookup(each.id)) for each in SEEN_DEPENDENCIES.of(memory))
    return checks.isdisjoint(repaired_by(Action.RESTORE)) and not lacks_dependency


def _end_of_rest(memory: Memory) -> float:
    last, started = memory.repairs.last_outcome, memory.repairs.started
    return started[-1] + _REST_AFTER_A_FAILURE if last and last.result is Result.FAILED and started else 0


def _limited_to(request: RepairRequest, findings: list[Finding]) -> RepairRequest:
    """A rule that matches only some of the objects repairs only those."""
    if findings[0].object is None:
        return request
    return replace(request, only=tuple(finding.object for finding in findings if finding.object))


def _request_of(rule: Rule) -> RepairRequest:
    assert rule.repair
    repair = rule.repair
    return RepairRequest(repair.action, rule.name, outside_namespace=repair.outside_namespace, volumes=repair.volumes)


def has_old_replacement(memory: Memory) -> bool:
    return any(finding.check is RELEASE_REPLACED and finding.old for finding in memory.findings)


def replaced_revision(memory: Memory, view: ReleaseView, request: RepairRequest) -> DeployedChart | None:
    """Returns the revision before the replacement, if a rollback goes back to that one.

    An unfinished rollback keeps its own target. A rule for a failed or stuck upgrade undoes only that upgrade, and
    not a replacement before it. So does a person, once the replacement is old.
    """
    replacement = UPGRADES.of(memory).replacement
    if replacement is None or view.body is None or view.status in LEAVING or view.going_back_to:
        return None
    goes_on = memory.repairs.intent and memory.repairs.intent.revision == replacement.earlier.revision
    is_meant = (view.body.rollback or request.rule is None) and not has_old_replacement(memory)
    return replacement.earlier if view.status == "deployed" or goes_on or is_meant else None


def earlier_target(memory: Memory, view: ReleaseView, request: RepairRequest) -> DeployedChart | Record | None:
    """Returns the revision that a rollback goes to, or None for the last one that was deployed."""
    return replaced_revision(memory, view, request) or (view.rollback.target if view.rollback else None)
