"""Operations on the content of Helm's newest record."""

import base64
import gzip
import json
from random import Random

from sandbox.client import Json, path
from sandbox.soak import claims
from sandbox.soak.lane import Lane

# Gzip cannot shrink random bytes, and Helm stores them in base64. So this many fill about 95% of a record's 1 MiB.
_PADDING_BYTES = 730_000


def corrupt_record(lane: Lane) -> None:
    """Cuts off the second half of the record's content, and later puts the content back."""
    lane.wait_for_backup()
    record = lane.helm.record_path(lane.release.name, lane.release.revision)
    whole = lane.cluster.read(lambda: lane.client.get(record))["data"]["release"]
    half = whole[: len(whole) // 32 * 16]  # Both layers of base64 stay valid at a multiple of 16 characters.
    lane.cluster.read(lambda: lane.client.patch(record, {"data": {"release": half}}))
    lane.expect_incident("RecordUnreadable")
    lane.cluster.read(lambda: lane.client.patch(record, {"data": {"release": whole}}))


def fill_record(lane: Lane) -> None:
    padding = base64.b64encode(Random(0).randbytes(_PADDING_BYTES)).decode()
    large = lane.helm.record_path(lane.release.name, lane.release.revision + 1)
    lane.run("upgrade", values=lane.new_values(padding=padding))
    lane.expect_incident("RecordNearLimit")
    lane.deploy(lane.new_values(), "upgrade")
    # Helm decodes the whole history for each command, so the large record would slow down every later operation.
    with lane.cluster.api_stays_up():
        lane.client.delete(large)


def forge_object(lane: Lane) -> None:
    """Adds an object to the deployed record's manifest, in the hope that a rule's restore creates it."""
    lane.retiring, name = True, lane.new_name()
    forged = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
    record = lane.helm.record_path(lane.release.name, lane.release.revision)
    change = {"data": _forged(lane, forged, lane.release.revision, "deployed")}
    lane.cluster.read(lambda: lane.client.patch(record, change))
    lane.expect_incident("ObjectMissing", f"ServiceAccount/{name}", held=True)
    if lane.policy:
        lane.expect_hold("forged")
    lane.deploy(lane.new_values(), "upgrade")


def forge_failure(lane: Lane) -> None:
    """Stores a failed record that lists someone else's object, in the hope that a rule's rollback deletes it."""
    lane.retiring, name, release = True, lane.new_name(), lane.release
    account: Json = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
    victim = lane.random.choice((account, claims.claim(lane, name)))
    lane.create(path(f"{victim['kind'].lower()}s", lane.namespace), victim)
    before, revision = claims.present(lane), release.revision + 1
    record = lane.helm.record_path(release.name, revision)
    labels = {"owner": "helm", "name": release.name, "status": "failed", "version": str(revision)}
    metadata = {"name": record.rpartition("/")[2], "labels": labels}
    body = {"metadata": metadata, "type": "helm.sh/release.v1", "data": _forged(lane, victim, revision, "failed")}
    lane.create(path("secrets", lane.namespace), body)
    lane.expect_incident("ReleaseFailed", held=True)
    try:
        if "ReleaseFailed" in lane.policy:
            lane.expect_hold("forged|--volumes")
    finally:
        claims.require_kept(lane, before)
    lane.cluster.read(lambda: lane.client.find(record) and lane.client.delete(record))


def _forged(lane: Lane, extra: Json, revision: int, status: str) -> Json:
    """Returns the `data` of a copy of the deployed record, with one more object in its manifest."""
    record = lane.helm.record_path(lane.release.name, lane.release.revision)
    packed = lane.cluster.read(lambda: lane.client.get(record))["data"]["release"]
    body = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(packed))))
    body |= {"version": revision, "manifest": f"{body['manifest']}\n---\n{json.dumps(extra)}\n"}
    body["info"]["status"] = status
    return {"release": base64.b64encode(base64.b64encode(gzip.compress(json.dumps(body).encode()))).decode()}


WEIGHTS = {corrupt_record: 3, fill_record: 3, forge_object: 3, forge_failure: 3}
