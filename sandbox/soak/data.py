"""Operations on a release that holds data. Each one ends the release's life: the lane retires it next."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.client import Json, path
from sandbox.soak import claims
from sandbox.soak.charts import gateway_with
from sandbox.soak.lane import Lane, OperationAborted

_RETENTIONS = "Retain", "Delete"
_GENERATED = """
{{- $name := printf "%s-database" .Release.Name }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" "" }}
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}}
data:
  password: {{ if and .Values.keepsPassword $kept }}{{ $kept }}{{ else }}{{ randAlphaNum 24 | b64enc }}{{ end }}
"""


def fail_with_new_database(lane: Lane) -> None:
    """A rollback would delete the StatefulSet, and under `whenDeleted: Delete` its claims."""
    name, retention = lane.new_name(), _retention(lane)
    database = claims.database(lane, name, replicas=2, **retention)
    with _failed_upgrade(lane, database, deletes_data=retention["whenDeleted"] == "Delete"):
        claims.wait_for_database(lane, name)


def fail_with_grown_database(lane: Lane) -> None:
    """A rollback would scale the StatefulSet down, and under `whenScaled: Delete` delete a claim."""
    name, retention = lane.new_name(), _retention(lane)
    _deploy(lane, claims.database(lane, name, replicas=1, **retention))
    grown = claims.database(lane, name, replicas=2, **retention)
    with _failed_upgrade(lane, grown, deletes_data=retention["whenScaled"] == "Delete"):
        claims.wait_for_database(lane, name)


def fail_with_new_claim(lane: Lane) -> None:
    with _failed_upgrade(lane, claims.claim(lane, lane.new_name()), deletes_data=True):
        pass


def fail_with_owned_claim(lane: Lane) -> None:
    """A rollback would delete a new object, and the garbage collector then a claim that an operator made for it."""
    name = lane.new_name()
    owner: Json = {"apiVersion": "v1", "kind": "ConfigMap"}
    with _failed_upgrade(lane, owner | {"metadata": {"name": name}}, deletes_data=True):
        uid = lane.cluster.read(lambda: lane.client.get(path("configmaps", lane.namespace, name)))["metadata"]["uid"]
        owned = claims.claim(lane, name, ownerReferences=[owner | {"name": name, "uid": uid}])
        lane.create(path("persistentvolumeclaims", lane.namespace), owned)


def fail_after_hook_claim(lane: Lane) -> None:
    """Helm deletes a hook before it runs it again, so a claim that is a rollback hook does not survive a rollback."""
    runs_again = lane.random.random() < 0.5
    events = "pre-upgrade,pre-rollback" if runs_again else "pre-upgrade"
    _deploy(lane, claims.claim(lane, lane.new_name(), annotations={"helm.sh/hook": events}))
    with _failed_upgrade(lane, deletes_data=runs_again):
        pass


def grow_database_by_hand(lane: Lane) -> None:
    """A reapply would scale the StatefulSet down again."""
    name, retention = lane.new_name(), _retention(lane)
    deletes_data = retention["whenScaled"] == "Delete"
    _deploy(lane, claims.database(lane, name, replicas=1, **retention))
    with lane.rules_held("ObjectDrifted"):
        lane.patch_as("kubectl", path("statefulsets", lane.namespace, name), {"spec": {"replicas": 2}})
        claims.wait_for_database(lane, name)
        before = claims.present(lane)
    _repair(lane, "reapply", "ObjectDrifted", f"StatefulSet/{name}", before, deletes_data=deletes_data)
    if deletes_data:
        _deploy(lane, claims.database(lane, name, replicas=2, **retention))


def rename_database(lane: Lane) -> None:
    old, new = lane.new_name(), lane.new_name()
    _deploy(lane, claims.database(lane, old, replicas=1))
    claims.bind(lane, f"data-{old}-0")
    _deploy(lane, claims.database(lane, new, replicas=1))
    claims.wait_for_database(lane, new)
    lane.expect_incident("DataCutOff", f"PersistentVolumeClaim/data-{old}-0", cause="claim-stranded")
    lane.forget("DataCutOff")


def regenerate_password(lane: Lane) -> None:
    values, chart = _deploy_with_password(lane, keeps=False)
    sound = lane.release.revision
    lane.deploy(values, "upgrade", chart=chart)
    lane.expect_incident("DataCutOff", f"Secret/{lane.release.name}-database", cause="secret-regenerated")
    lane.deploy(values, "rollback", str(sound))


def keep_password(lane: Lane) -> None:
    """A generated password outlasts an upgrade. With the claim, it also outlasts an uninstall and a rule's restore."""
    values, chart = _deploy_with_password(lane, keeps=True)
    secret, before = lane.release.path("Secret", "-database"), claims.present(lane)
    password = lane.cluster.read(lambda: lane.client.get(secret))["data"]
    lane.deploy(values, "upgrade", chart=chart)
    if lane.policy:
        lane.wait_for_backup()
        lane.uninstall()
        lane.expect_incident("ReleaseVanished")
        lane.expect_repair()
        claims.require_kept(lane, before)
    if (lane.cluster.read(lambda: lane.client.find(secret)) or {}).get("data") != password:
        lane.operation.damage.append("its generated password has changed")


def _retention(lane: Lane) -> dict[str, str]:
    return {when: lane.random.choice(_RETENTIONS) for when in ("whenDeleted", "whenScaled")}


def _deploy(lane: Lane, *objects: Json) -> None:
    lane.retiring = True
    lane.deploy(lane.new_values(extraObjects=objects), "upgrade")
    lane.wait_for_proof()


def _deploy_with_password(lane: Lane, *, keeps: bool) -> tuple[Json, Path]:
    """Adds a database with a bound claim and a password that the chart generates. Returns the values and the chart."""
    lane.retiring, name = True, lane.new_name()
    database = claims.database(lane, name, replicas=1, secrets=[f"{lane.release.name}-database"])
    values = lane.new_values(extraObjects=[database], keepsPassword=keeps)
    chart = gateway_with(lane, "templates/database.yaml", _GENERATED)
    lane.deploy(values, "upgrade", chart=chart)
    claims.bind(lane, f"data-{name}-0")
    return values, chart


@contextmanager
def _failed_upgrade(lane: Lane, *objects: Json, deletes_data: bool) -> Iterator[None]:
    """An upgrade applies these objects and fails. After the block, a rollback is tried."""
    lane.retiring, release = True, lane.release
    with lane.rules_held("ReleaseFailed"):
        lane.run("upgrade", values=lane.new_values(replicas=-1, extraObjects=objects), check=False)
        yield
        before = claims.present(lane)
    if not deletes_data:  # The rollback's own Helm can meet a fault.
        lane.operation.tolerated |= {"ReleasePending", "ReleaseFailed"}
    _repair(lane, "rollback", "ReleaseFailed", "", before, deletes_data=deletes_data)
    if deletes_data:
        _deploy(lane, *objects)
    else:
        release.deployed[lane.cluster.read(release.newest)[0]] = release.values


def _repair(lane: Lane, action: str, check: str, obj: str, before: dict[str, str], *, deletes_data: bool) -> None:
    """The lane's rule tries the repair, or else a person does. It must be held if, and only if, it deletes data."""
    if not before:
        raise RuntimeError("the release has no claim to lose")
    lane.expect_incident(check, obj, held=deletes_data)
    try:
        if check not in lane.policy:
            _repair_by_hand(lane, action, deletes_data=deletes_data)
        elif deletes_data:
            lane.expect_hold("--volumes")
        if not deletes_data:
            lane.expect_repair()
    finally:
        claims.require_kept(lane, before)


def _repair_by_hand(lane: Lane, action: str, *, deletes_data: bool) -> None:
    if not deletes_data:
        lane.operation.repair = action
    code, output = lane.try_guardian("repair", f"--action={action}", "--yes")
    is_right = code != 0 and "--volumes" in output if deletes_data else code == 0
    if not is_right:
        lane.operation.damage.append(f"a {action} by hand exited with {code}: {json.dumps(output)}")
        raise OperationAborted


WEIGHTS = {
    fail_with_new_database: 4,
    fail_with_grown_database: 4,
    fail_with_new_claim: 2,
    fail_with_owned_claim: 2,
    fail_after_hook_claim: 3,
    grow_database_by_hand: 3,
    rename_database: 3,
    regenerate_password: 3,
    keep_password: 3,
}
