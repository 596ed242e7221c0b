"""What a release of the guardian once wrote must open for ever. Never rewrite a sample: add one."""

import json
import shutil
from contextlib import closing
from dataclasses import MISSING, fields
from pathlib import Path

from guardian.helm.codec import inflate
from guardian.kube.identity import ClusterId
from guardian.model.memory import Memory
from guardian.rules.load import load_rules, saved_rules
from guardian.store.document import decode, encode
from guardian.store.file import FileStore
from tests.unit.scenario import APP, RELEASE

SAMPLES = Path(__file__).parents[1] / "data/memory"
FULL = (SAMPLES / "format-1-full.json").read_bytes()


def keeps(now, then):
    """Later versions may add fields, at the end of a tuple too."""
    if isinstance(then, dict):
        return all(key in now and keeps(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(keeps, now, then))
    return now == then


def test_a_document_that_lacks_later_fields_opens():
    memory = decode((SAMPLES / "format-1.json").read_bytes(), "the sample")
    assert (memory.release, memory.removal.cause, memory.objects[0].id) == (RELEASE, "uninstalled", APP)
    assert [entry.event for entry in memory.trail] == ["installed", "uninstalling", "removed", "firing"]
    assert [(finding.check, finding.state) for finding in memory.findings] == [("ReleaseVanished", "firing")]


def test_a_document_with_every_field_filled_opens_whole():
    memory, written = decode(FULL, "the sample"), json.loads(FULL)["memory"]
    assert keeps(json.loads(encode(memory))["memory"], written)
    defaults = {field.name: field.default for field in fields(Memory)}
    assert all(getattr(memory, name) != defaults.get(name, MISSING) for name in written)
    # Tuples are stored by position, so only their names can show that two fields have changed places.
    assert (memory.told.revision, memory.backup.revision, memory.backup.size) == (11, 10, 204)
    assert (memory.backup.uid, memory.backup.version) == ("record-10", "4711")
    assert (memory.objects[0].id, memory.objects[0].api_version, memory.objects[0].uid) == (APP, "apps/v1", "app")


def test_a_state_file_opens_with_its_memory_settings_and_backup(tmp_path):
    file = Path(shutil.copy(SAMPLES / "format-1.db", tmp_path))
    with closing(FileStore(file, ClusterId("cluster-uid", "fingerprint"))) as store:
        memories, settings, backup = store.load(), store.settings, store.read_backup(RELEASE)
        assert store.since == 1800000000
    assert {release: stored.memory for release, stored in memories.items()} == {RELEASE: decode(FULL, "the sample")}
    assert settings.namespaces == ("edge", "web")
    rules = load_rules(SAMPLES / "format-1-rules.yaml")
    assert saved_rules(settings.rules, "the sample").model_dump() == rules.model_dump() | {"receivers": ()}
    assert (backup.revision, backup.uid, backup.driver) == (10, "record-10", "configmap")
    assert backup.labels == {"owner": "helm", "name": "ngf", "status": "deployed", "version": "10"}
    assert inflate(backup.packed)["config"] == {"greeting": "héllo"}
    assert file.read_bytes() == (SAMPLES / "format-1.db").read_bytes()
