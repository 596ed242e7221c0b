"""Operations on the content of Helm's newest record."""

import base64
from random import Random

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


WEIGHTS = {corrupt_record: 3, fill_record: 3}
