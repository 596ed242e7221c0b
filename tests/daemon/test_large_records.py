"""The daemon's store stays bounded whatever Helm's records hold."""

import re
from pathlib import Path

from guardian.helm.codec import wrap
from sandbox.client import path
from tests.support.hostile_records import MAP, WIDE, compress, config_maps, junk_at, release

MIB = 1 << 20


def test_records_that_inflate_to_junk_leave_the_daemon_under_300_mib(client, namespace, run):
    def store(name: str, data: bytes) -> None:
        labels = {"owner": "helm", "name": name, "status": "deployed", "version": "1"}
        metadata = {"name": f"sh.helm.release.v1.{name}.v1", "labels": labels}
        record = {"metadata": metadata, "data": {"release": wrap(compress(data), "secret")}}
        client.create(path("secrets", namespace), record)

    store("values", junk_at("config", 21 * MIB))
    daemon = run(forked=False)  # A fork's peak would lack the pages that only the imports touch.
    daemon.wait_watching()
    readable = {
        "files": junk_at("chart.files", 60 * MIB),
        "notes": release(info={"status": "deployed", "notes": WIDE + "x" * 60 * MIB}),
        "wide": release(manifest=config_maps(15, f"  uid: {WIDE}{'x' * 4_000_000}\ndata: {{}}\n")),
    }
    unreadable = {
        "hooks": junk_at("hooks", 60 * MIB),
        "documents": release(manifest="---\n" * 10 * MIB),
        "nodes": release(manifest=MAP.format(WIDE) + "  a: [" + "{}," * MIB + "]", config="x" * 60 * MIB),
    }
    for name, data in (readable | unreadable).items():
        store(name, data)
    daemon.wait_logged("nodes", "installed")
    daemon.settle()

    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 300 * 1024
    findings = daemon.report()["findings"]
    assert {f["release"] for f in findings if f["check"] == "RecordUnreadable"} == set(unreadable)
    assert {f["release"] for f in findings if f["check"] == "ObjectMissing"} == {"values", *readable}
