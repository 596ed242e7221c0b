"""What people and pipelines do to a release. Each operation leaves it whole, or gone for good."""

import time
import traceback
from collections.abc import Callable

from sandbox.client import path
from sandbox.soak import apis, claims, data, edits, needs, objects, records, upgrades, workloads
from sandbox.soak.lane import CONTROLLER, HELD_PRE_DELETE, Lane, OperationAborted
from sandbox.soak.oracle import REPAIR_WITHIN, Operation
from sandbox.soak.release import KINDS, Release
from sandbox.waiting import wait_until


def install(lane: Lane) -> None:
    lane.deploy(lane.new_values(), "install")
    lane.installed = True


def upgrade(lane: Lane) -> None:
    lane.deploy_interruptibly(lane.new_values(extraConfigMap=True), "upgrade")


def drop_resource(lane: Lane) -> None:
    if not lane.release.values["extraConfigMap"]:
        lane.deploy(lane.new_values(extraConfigMap=True), "upgrade")
    lane.deploy(lane.new_values(extraConfigMap=False), "upgrade")


def rollback(lane: Lane) -> None:
    release = lane.release
    kept = sorted(release.deployed.keys() & lane.cluster.read(release.statuses).keys())
    revision = kept[int(lane.random.random() * len(kept))]
    lane.deploy(release.deployed[revision], "rollback", str(revision))


def prune(lane: Lane) -> None:
    lane.deploy_interruptibly(lane.new_values(), "upgrade", "--history-max=2")


def hooks(lane: Lane) -> None:
    lane.deploy(lane.new_values(hooks={"pre-upgrade": "run"}), "upgrade")


def failed_atomic_install(lane: Lane) -> None:
    lane.operation.release = lane.new_name()
    lane.run("install", lane.helm.atomic, values={"replicas": -1}, check=False)
    lane.gone.append((Release(lane.helm, lane.operation.release), lane.operation))


def scale(lane: Lane) -> None:
    change = {"spec": {"replicas": lane.random.randrange(4)}}
    lane.patch_as(CONTROLLER, lane.release.path("Deployment"), change)


def allowed_uninstall(lane: Lane) -> None:
    lane.guardian("silence", "--allow-removal")
    lane.uninstall()
    lane.leave_gone()


def retire(lane: Lane) -> None:
    allowed_uninstall(lane)
    claims.remove(lane)
    lane.retiring = False


def uninstall(lane: Lane) -> None:
    lane.wait_for_backup()
    lane.uninstall(*lane.random.choice(([], [], ["--keep-history"] if lane.policy else [])))
    _vanished(lane)


def reinstall(lane: Lane) -> None:
    """Uninstalls the release and installs it again, as a pipeline does that starts afresh after a failure."""
    lane.wait_for_backup()
    lane.wait_until_revision_is_remembered()
    if lane.policy:
        lane.guardian("silence")  # Otherwise a rule's restore would race with the install.
    lane.uninstall()
    if lane.policy or lane.random.random() < 0.5:
        lane.operation.tolerated.add("ReleaseVanished")  # The release is really gone until the install ends.
    else:
        lane.expect_incident("ReleaseVanished")
    lane.release.deployed = {}
    lane.deploy(lane.new_values(), "install")
    if lane.policy:
        lane.wait_until_revision_is_remembered()
        lane.guardian("silence", "--lift")
    lane.expect_incident("ReleaseReinstalled")
    lane.forget("ReleaseReinstalled")


def delete_namespace(lane: Lane) -> None:
    lane.wait_for_backup()
    namespace = path("namespaces", name=lane.namespace)
    with lane.cluster.api_stays_up():
        lane.client.delete(namespace)
    _vanished(lane)
    if not lane.policy:
        lane.expect(
            "the namespace to go", lambda: not lane.cluster.read(lambda: lane.client.find(namespace)), REPAIR_WITHIN
        )
        lane.cluster.read(lambda: lane.client.create(path("namespaces"), {"metadata": {"name": lane.namespace}}))
    account = path("serviceaccounts", lane.namespace, "default")
    wait_until(lambda: lane.cluster.read(lambda: lane.client.find(account)), 120, "the account that hooks run as")


def _vanished(lane: Lane) -> None:
    lane.expect_incident("ReleaseVanished")
    if lane.operation.repair:
        lane.expect_repair()
    else:
        lane.leave_gone()


def delete_object(lane: Lane) -> None:
    kind = lane.random.choice(KINDS)
    with lane.cluster.api_stays_up():
        lane.client.delete(lane.release.path(kind))
    objects.recover_missing(lane, kind)


def delete_records(lane: Lane) -> None:
    release = lane.release
    lane.wait_for_backup()
    with lane.cluster.api_stays_up():
        for revision in release.statuses():
            lane.client.delete(lane.helm.record_path(release.name, revision))
    lane.expect_incident("ReleaseOrphaned")
    if lane.operation.repair:
        lane.expect_repair()
    else:
        values, release.deployed = release.values, {}
        lane.deploy(values, "install")


def killed_upgrade(lane: Lane) -> None:
    values, deployment = lane.new_values(holdPods=True), lane.release.path("Deployment")
    with lane.helm_slot(), lane.helm.start(*lane.command("upgrade", "--wait"), values=values) as process:

        def applied() -> bool:
            process.require_running()
            return "sandbox/hold" in lane.client.get(deployment)["spec"]["template"]["metadata"]["labels"]

        wait_until(applied, what="the upgrade to apply its objects")
    lane.recover_from("ReleasePending")


def killed_uninstall(lane: Lane) -> None:
    """Kills Helm while its pre-delete hook runs. A rule then restores the release, or a person decides."""
    release, cluster = lane.release, lane.cluster
    hook = release.path("Pod", "-pre-delete")
    lane.deploy(lane.new_values(hooks=HELD_PRE_DELETE), "upgrade")
    lane.wait_for_backup()
    with lane.helm_slot(uninstalls=True), lane.helm.start(*lane.command("uninstall")) as process:

        def hook_runs() -> bool:
            process.require_running()
            return lane.client.find(hook) is not None

        wait_until(hook_runs, what="the uninstall to start its hook")
    lane.expect_incident("ReleaseUninstalling")
    if (status := cluster.read(release.newest)[1]) != "uninstalling":
        lane.operation.damage.append(f"it became {status} while its hook was still running")
    cluster.read(lambda: lane.client.find(hook) and lane.client.delete(hook))
    finish = lane.random.random() < 0.5
    if lane.operation.repair:
        lane.expect_repair()
    elif finish:
        lane.uninstall()
        _vanished(lane)
    else:
        lane.deploy(release.values, "rollback", str(release.revision))


def failed_upgrade(lane: Lane) -> None:
    lane.run("upgrade", values=lane.new_values(replicas=-1), check=False)
    lane.recover_from("ReleaseFailed")


_HARMLESS = {upgrade: 14, drop_resource: 7, rollback: 10, prune: 9, hooks: 7, failed_atomic_install: 5, scale: 9}
_HARMFUL = {
    uninstall: 6,
    reinstall: 3,
    delete_object: 9,
    delete_records: 5,
    killed_upgrade: 5,
    killed_uninstall: 4,
    failed_upgrade: 6,
}
_WEIGHTS: dict[Callable[[Lane], None], int] = {**_HARMLESS, allowed_uninstall: 4, **_HARMFUL, delete_namespace: 3}
# An operation of weight 3 has about 10 turns in 1,000 operations.
for _topic in apis, data, edits, needs, objects, records, upgrades, workloads:
    _WEIGHTS |= _topic.WEIGHTS


def perform_one(lane: Lane) -> bool:
    """Performs one random operation. Returns False if the lane cannot go on."""
    act: Callable[[Lane], None]
    if lane.retiring:
        act = retire
    elif lane.installed:
        [act] = lane.random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
    else:
        act, lane.release = install, Release(lane.helm, lane.new_name())
    kind = act.__name__.replace("_", " ")
    operation = lane.operation = Operation(kind, time.time(), namespace=lane.namespace, release=lane.release.name)
    lane.cluster.journal.operations.append(operation)
    try:
        act(lane)
        if lane.installed:
            lane.inspect()
            lane.expect_resolved()
            lane.wait_for_proof()
    except OperationAborted:
        return False
    except Exception:  # The other lanes go on, and the run fails.
        operation.timeouts.append(f"the soak could not go on:\n{traceback.format_exc()}")
        return False
    if lane.installed or not operation.incidents:
        operation.ended = time.time()
    return True


def inspect_at_the_end(lane: Lane) -> None:
    for release, operation in lane.gone:
        operation.damage += lane.cluster.read(release.leftovers)
    if lane.installed and lane.operation.ended < time.time():
        lane.operation.damage += lane.cluster.read(lane.release.differences)
