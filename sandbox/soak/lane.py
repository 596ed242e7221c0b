"""A lane is one namespace with one Helm and one set of rules. Its methods are the steps of an operation."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from random import Random
from typing import TypeVar

from guardian.checks.upgrades import UPGRADES
from guardian.core.memory import Memory
from sandbox.client import Json
from sandbox.helm import GATEWAY, Helm
from sandbox.soak.cluster import SCAN_INTERVAL, SoakCluster
from sandbox.soak.oracle import NOTICE_WITHIN, REPAIR_WITHIN, Answer, Incident, Operation, ReceivedNotice
from sandbox.soak.release import Release
from sandbox.soak.troubles import SPARE
from sandbox.waiting import wait_until

T = TypeVar("T")
STUCK_AFTER = 10  # seconds; the `for` of ReleasePending and ReleaseUninstalling
REPAIR_AFTER = 1  # seconds; the `after` of every repair
CONTROLLER = "some-controller"  # a field manager whose changes are no drift
HELD_PRE_DELETE = {"pre-delete": "hold"}
_STUCK_CHECKS = "ReleasePending", "ReleaseUninstalling"
# The `for` of each check's rule, in seconds. Any other check that an operation provokes must fire at once.
_WAITS = dict.fromkeys(_STUCK_CHECKS, STUCK_AFTER) | {
    "DependencyMissing": 3,
    "BackendMissing": 1,
    "ObjectTerminating": 2,
}
# Any rollout is short of pods while the controllers recover from an API restart. So the wait of a workload's check is
# shortened only for the cause that an operation gives it.
_WORKLOAD_CAUSES = {
    "WorkloadFailing": "crash-loop",
    "WorkloadUnavailable": "readiness-probe",
    "RolloutStalled": "deadline-exceeded",
}
_WAITS |= dict.fromkeys(_WORKLOAD_CAUSES, 2)
# These checks can be info by default, and no receiver gets the first three.
_RAISED = (
    "ObjectDrifted",
    "ReleaseDowngraded",
    "CrdOutdated",
    "ObjectRecreated",
    "RecordNearLimit",
    "ReleaseReinstalled",
)
_ABSENCES = dict.fromkeys(("ReleaseVanished", "ReleaseOrphaned", "ReleaseUninstalling", "ObjectMissing"), "restore")
_POLICIES: tuple[dict[str, str], ...] = (
    {},
    _ABSENCES | {"ReleasePending": "unlock", "ObjectDrifted": "reapply"},
    _ABSENCES | {"ReleasePending": "rollback", "ReleaseFailed": "rollback", "ObjectDrifted": "reapply"},
)
# What an operation needs before it begins is no incident. A new leader gets to it only after a whole scan.
_READY_WITHIN = 90


class OperationAborted(Exception):
    """The release is in no known state, and the operation has recorded why."""


def rules(lanes: int) -> Json:
    repairing = [
        {
            "check": check,
            "match": {"namespace": f"soak-{number}"},
            "repair": {"action": action, "after": f"{REPAIR_AFTER}s", "outsideNamespace": action == "restore"},
        }
        for number in range(lanes)
        for check, action in _POLICIES[number % len(_POLICIES)].items()
    ]
    waiting = [
        {"check": check, "for": f"{wait}s"}
        | ({"match": {"cause": _WORKLOAD_CAUSES[check]}} if check in _WORKLOAD_CAUSES else {})
        for check, wait in _WAITS.items()
    ]
    return {
        "backup": [{"namespace": ["soak-*", SPARE]}],
        "repairs": {"mode": "enforce", "perRelease": "999/1h", "total": "999/1h", "haltAbove": 999},
        "rules": [{"check": _RAISED, "severity": "warning", "for": "0s"}, *waiting, *repairing],
    }


class Lane:
    """One namespace, in which one operation runs at a time."""

    operation: Operation
    release: Release

    def __init__(self, cluster: SoakCluster, number: int, random: Random) -> None:
        self.cluster, self.random, self.client = cluster, random, cluster.plane.client
        self.namespace = cluster.plane.create_namespace(f"soak-{number}")
        self.helm = Helm(cluster.plane, 3 + number % 2, self.namespace)
        self.policy = _POLICIES[number % len(_POLICIES)]
        self.gone: list[tuple[Release, Operation]] = []
        self.installed, self._serial = False, count(1)
        self.retiring = False  # The release has data or a history that no other operation expects.

    def new_name(self) -> str:
        return f"app-{next(self._serial)}"

    def new_values(self, **changes: object) -> Json:
        extra = self.release.values["extraConfigMap"] if self.release.deployed else True
        return {"password": f"change-{next(self._serial)}", "extraConfigMap": extra, **changes}

    def command(self, verb: str, *arguments: str, chart: Path = GATEWAY) -> list[str]:
        source = [str(chart), "--disable-openapi-validation"] if verb in ("install", "upgrade") else []
        # Scaling takes the ownership of a field from Helm 4, which must force the field back.
        force = ["--server-side=true", "--force-conflicts"] if self.helm.major == 4 and verb != "uninstall" else []
        return [verb, self.operation.release, *source, *arguments, *force]

    @contextmanager
    def helm_slot(self, *, uninstalls: bool = False) -> Iterator[None]:
        """Reserves a slot for one command. An API restart waits until the block ends."""
        with self.cluster.helm_slots, self.cluster.api_stays_up(), self._excused_if_slow(uninstalls=uninstalls):
            yield

    def run(
        self, verb: str, *arguments: str, values: Json | None = None, check: bool = True, chart: Path = GATEWAY
    ) -> None:
        # An atomic install that fails uninstalls itself.
        with self.helm_slot(uninstalls=verb == "uninstall" or self.helm.atomic in arguments):
            self.helm.run(*self.command(verb, *arguments, chart=chart), values=values, check=check)

    def uninstall(self, *flags: str) -> None:
        """Runs an uninstall to its end. If the revision has a hook that would never end, Helm skips the hook."""
        held = self.release.values.get("hooks") == HELD_PRE_DELETE
        self.run("uninstall", *flags, *(["--no-hooks"] if held else []))

    def deploy(self, values: Json, verb: str, *arguments: str, chart: Path = GATEWAY) -> None:
        self.run(verb, *arguments, values=None if verb == "rollback" else values, chart=chart)
        self.release.deployed[self.cluster.read(self.release.newest)[0]] = values

    @contextmanager
    def extra_objects(self, *objects: Json) -> Iterator[None]:
        """Within the block, the manifest has these objects too. No later operation rolls back to such a revision."""
        self.run("upgrade", values=self.new_values(extraObjects=objects))
        self.wait_for_proof()
        yield
        self.deploy(self.new_values(), "upgrade")

    def patch_as(self, manager: str, obj: str, change: Json) -> None:
        """The field manager's name decides whether a change is drift."""
        self.cluster.read(lambda: self.client.patch(f"{obj}?fieldManager={manager}", change))

    def create(self, collection: str, body: Json) -> None:
        own = f"{collection}/{body['metadata']['name']}"
        self.cluster.read(lambda: self.client.find(own) or self.client.create(collection, body))

    def try_guardian(self, verb: str, *flags: str) -> tuple[int, str]:
        """Runs a guardian command on the release. Returns its exit code and its output."""
        with self.helm_slot():
            arguments = verb, self.release.name, *flags, f"--namespace={self.namespace}"
            return self.cluster.guardian(*arguments, helm=self.helm.program)

    def guardian(self, verb: str, *flags: str) -> None:
        code, output = self.try_guardian(verb, *flags)
        if code:
            raise RuntimeError(f"guardian {verb} exited with {code}:\n{output}")

    @contextmanager
    def rules_held(self, check: str) -> Iterator[None]:
        """Within the block, a silence keeps the lane's rule for this check from racing with the operation."""
        if check in self.policy:
            self.guardian("silence")
        yield
        if check in self.policy:
            self.guardian("silence", "--lift")

    def deploy_interruptibly(self, values: Json, verb: str, *arguments: str) -> None:
        """Deploys with a command that an API restart may interrupt.

        If the command had not written a record yet, the command runs again.
        A record that is left pending or failed is an incident like any other.
        """
        release = self.release
        with self.cluster.helm_slots, self._excused_if_slow():
            with self.cluster.api_stays_up():
                restarts = self.cluster.restarts
            given = None if verb == "rollback" else values
            output = self.helm.run(*self.command(verb, *arguments), values=given, check=False)
        revision, status = self.cluster.read(release.newest)
        if revision > release.revision and status == "deployed":
            release.deployed[revision] = values
        elif restarts == self.cluster.restarts:
            raise RuntimeError(f"{self.namespace}: {verb} left {release.name} {status}:\n{output}")
        elif revision == release.revision:
            self.deploy(values, verb, *arguments)
        else:
            self.operation.kind = "broken by the API"
            self.recover_from("ReleaseFailed" if status == "failed" else "ReleasePending")

    def recover_from(self, check: str) -> None:
        """Expects an alert about a pending or failed revision, then has a rule or a person deploy a good one."""
        release, operation = self.release, self.operation
        if self.policy.get(check) == "rollback":
            # The rollback unlocks the release first, and the rollback's own Helm can meet a fault.
            operation.tolerated |= {"ReleasePending", "ReleaseFailed"}
        self.expect_incident(check)
        if operation.repair:
            self.expect_repair()
        if operation.repair == "rollback":
            if (revision := self.cluster.read(release.newest)[0]) > release.revision:
                release.deployed[revision] = release.values
            return
        if operation.repair == "unlock":
            if (status := self.cluster.read(release.newest)[1]) != "failed":
                operation.damage.append(f"it is {status} after an unlock")
            self.expect_incident("ReleaseFailed")
        self.deploy(release.values, "rollback", str(release.revision))

    def expect_incident(
        self, check: str, obj: str = "", *, cause: str = "", needs_scan: bool = False, held: bool = False
    ) -> None:
        """Records an incident, waits for its notification, and asks `guardian check` unless a rule may end it first.

        An incident that no watch can show `needs_scan`, and is due only at the next full scan.
        If its repair must be `held`, the operation calls for no repair, so any write of the daemon's is wrong.
        """
        operation = self.operation
        due = time.time() + _WAITS.get(check, 0) + (SCAN_INTERVAL if needs_scan else 0)
        incident = Incident(check, due, obj, cause)
        operation.incidents.append(incident)
        operation.repair = operation.repair or ("" if held else self.policy.get(check, ""))
        self.expect(check, lambda: operation.first_notice(self.notices(), "firing", incident), since=due)
        if not operation.repair:
            # The store may not have the time at which the finding began, and then `check` calls it waiting.
            operation.answers.append(Answer("check", check, self.try_guardian("check", "--fail-on-waiting")[0]))

    def expect_hold(self, reason: str) -> None:
        """Waits until the rule's repair is held for a reason that matches this pattern. Any other end is damage."""

        def outcome() -> str | None:
            fresh = self.operation.outcomes(self.notices())
            ends = (n.result for n in fresh if n.result != "held" or re.search(reason, n.body["repair"]["message"]))
            return next(ends, None)

        self.expect("the hold", outcome, REPAIR_WITHIN)
        if outcome() != "held":
            self.operation.damage.append(f"a repair that should be held is {outcome()}")
            raise OperationAborted

    def notices(self) -> list[ReceivedNotice]:
        return self.cluster.notices(self.namespace)

    def expect_repair(self) -> None:
        """Waits for the repair. A repair that a fault interrupted is reported as failed, but may have worked."""
        operation, wanted = self.operation, "failed" if self.operation.repair == "unlock" else "deployed"

        def finished() -> bool:
            notices = self.notices()
            outcomes = {n.result: n.arrived for n in operation.outcomes(notices) if n.action == operation.repair}
            if "done" in outcomes or "failed" not in outcomes:
                return "done" in outcomes
            journal = self.cluster.journal
            wrote = max((write.time for write in journal.writes if write.namespace == self.namespace), default=0)
            if wrote > outcomes["failed"] and journal.seconds_without_fault(wrote, time.time()) < NOTICE_WITHIN:
                return False  # The daemon is trying again, and has not reported the outcome yet.
            repaired = next(incident for incident in operation.incidents if incident.check in self.policy)
            resolved = operation.first_notice(notices, "resolved", repaired)
            return bool(resolved) and self.cluster.read(self.release.newest)[1] == wanted

        self.expect(f"the {operation.repair}", finished, REPAIR_WITHIN)

    def expect_resolved(self) -> None:
        """Waits until every finding has resolved. A finding that is still open would hide the next incident."""

        def quiet() -> bool:
            notices = (n for n in self.notices() if self.operation.concerns(n) and n.status != "repair")
            return "firing" not in {(n.check, n.object): n.status for n in notices}.values()

        self.expect("the findings to resolve", quiet)

    def wait_for_backup(self) -> None:
        """Waits until the newest revision has a backup, so the daemon can report its loss and restore it."""
        self.expect("a backup", lambda: self.cluster.read(self.release.is_backed_up), _READY_WITHIN)
        self.wait_for_proof()

    def wait_for_proof(self) -> None:
        """Waits until the daemon has seen the newest revision in effect, because a rule repairs no other."""
        if self.policy:
            uid = self._newest_uid()
            self.wait_until_remembered(
                "the proof", lambda memory: bool(memory.proof and memory.proof.uid == uid and not memory.proof.unproven)
            )

    def wait_until_remembered(self, what: str, condition: Callable[[Memory], bool]) -> None:
        """Waits until the daemon has saved a fact, because it can only miss what it has seen."""
        self.expect(f"the memory of {what}", lambda: condition(self.cluster.read(self.release.memory)), _READY_WITHIN)

    def wait_until_revision_is_remembered(self) -> None:
        """Waits until the daemon has saved the newest revision, so the daemon can compare the next one with it."""
        uid = self._newest_uid()
        self.wait_until_remembered(
            "the revision", lambda memory: (last := UPGRADES.of(memory).last) is not None and last.uid == uid
        )

    def forget(self, check: str) -> None:
        """Accepts a finding. The command reads the store, which can be behind the notifications during a fault."""
        self.wait_until_remembered("the finding", lambda memory: any(each.check == check for each in memory.findings))
        self.guardian("forget")

    def wait_for_cluster(self, what: str, reading: Callable[[], T | None]) -> T:
        """Waits for Kubernetes itself, whose controllers can rest for a long time after an API restart."""
        return wait_until(lambda: self.cluster.read(reading), 180, what)

    def inspect(self) -> None:
        self.operation.damage += self.cluster.read(self.release.differences)
        if self.operation.damage:
            raise OperationAborted

    def leave_gone(self) -> None:
        self.gone.append((self.release, self.operation))
        self.installed = False

    def expect(
        self, what: str, condition: Callable[[], object], seconds: float = NOTICE_WITHIN, since: float = 0
    ) -> None:
        if not self.cluster.holds_within(seconds, since or time.time(), condition):
            self.operation.timeouts.append(f"timed out waiting for {what}")
            raise OperationAborted

    def _newest_uid(self) -> str:
        return str(self.cluster.read(lambda: self.helm.records(self.release.name))[-1]["metadata"]["uid"])

    @contextmanager
    def _excused_if_slow(self, *, uninstalls: bool = False) -> Iterator[None]:
        began = time.time()
        yield
        if time.time() - began > STUCK_AFTER - 1:  # A slow Helm looks exactly like a dead one.
            self.operation.tolerated.update(_STUCK_CHECKS if uninstalls else ["ReleasePending"])
