"""What a release of the guardian once wrote must open for ever. Never rewrite a sample: add one."""

import json
import shutil
import sqlite3
from base64 import b64decode
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.backups.transfer import read_export
from guardian.core.lifecycle import Lifecycle, Removal, State
from guardian.core.memory import Memory
from guardian.helm.codec import inflate
from guardian.kube.identity import ClusterId
from guardian.rules.load import load_rules, saved_rules
from guardian.store.base import FORMAT, StoreError
from guardian.store.document import decode, decode_backup, decode_settings, encode
from guardian.store.file import FileStore
from guardian.store.migrations import migrate
from tests.support.samples import SAMPLES
from tests.support.scenario import APP, RELEASE

FULL = {number: (SAMPLES / f"format-{number}-full.json").read_bytes() for number in (1, 2)}
CLUSTER = ClusterId("cluster-uid", "fingerprint")


def keeps(now, then):
    """Later versions may add fields."""
    if isinstance(then, dict):
        return all(key in now and keeps(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(keeps, now, then))
    return now == then


def opened(document):
    return decode(document if isinstance(document, bytes) else json.dumps(document).encode(), "the sample")


def values_in(part):
    if isinstance(part, dict | list):
        return [value for each in (part.values() if isinstance(part, dict) else part) for value in values_in(each)]
    return [part] if part else []


def opens_whole(sample):
    """The migration drops no value, and the classes have a field for each value that it hands them."""
    then, now = json.loads(sample), json.loads(encode(opened(sample).memory))["memory"]
    delivery = then["memory"].get("delivery", then["memory"])
    for notice in (*delivery.get("announced", ()), *delivery["outbox"]):
        if notice["status"] == "firing":  # Made-up samples fill these, which no guardian did for an alert.
            notice.pop("repair", None)
            notice.pop("entry", None)
    lost = Counter(values_in(then["memory"])) - Counter(values_in(now))
    return not lost and keeps(now, migrate(then["memory"], then["format"]))


def copy_of(name, folder):
    return Path(shutil.copy(SAMPLES / name, folder))


def test_a_document_that_lacks_later_fields_opens():
    memory = opened((SAMPLES / "format-1.json").read_bytes()).memory
    assert (memory.release, memory.observed.objects[0].id) == (RELEASE, APP)
    assert (memory.lifecycle.state, memory.lifecycle.removal.cause) == (State.VANISHED, "uninstalled")
    assert [entry.event for entry in memory.trail] == ["installed", "uninstalling", "removed", "firing"]
    assert [(finding.check, finding.state) for finding in memory.findings] == [("ReleaseVanished", "firing")]


@pytest.mark.parametrize("number", FULL)
def test_a_document_with_every_field_filled_opens_whole(number):
    memory = opened(FULL[number]).memory
    assert opens_whole(FULL[number])
    # Format 1 stores these by position, so only their names can show that two fields have changed places.
    assert (memory.observed.logged_revision.revision, memory.backup.revision, memory.backup.size) == (11, 10, 204)
    assert (memory.backup.uid, memory.backup.version) == ("record-10", "4711")
    (tracked,) = memory.observed.objects
    assert (tracked.id, tracked.api_version, tracked.uid) == (APP, "apps/v1", "app")


def test_the_migration_puts_every_field_of_format_1_where_the_sample_of_format_2_has_it():
    migrated, expected = json.loads(encode(opened(FULL[1]).memory)), json.loads(FULL[2])
    expected["memory"]["repairs"]["intent"] |= {"record_uid": "", "revision": None, "attempt": 1}
    expected["memory"]["delivery"]["dropped"] = {}
    assert keeps(migrated["memory"], migrate(expected["memory"], 2))


TRANSITIONS = [
    Lifecycle.deployed,
    Lifecycle.returned,
    lambda lifecycle: lifecycle.removed(Removal(1, "unknown")),
    lambda lifecycle: lifecycle.accepted(2),
    lambda lifecycle: lifecycle if lifecycle.seen_deployed else lifecycle.no_longer_expected(),
]


@given(st.lists(st.sampled_from(TRANSITIONS), max_size=8))
@settings(derandomize=True, deadline=None)
def test_every_state_survives_format_1_which_does_not_name_it(transitions):
    lifecycle = Lifecycle()
    for transition in transitions:
        lifecycle = transition(lifecycle)
    removal = lifecycle.removal and asdict(lifecycle.removal)
    flat = {"seen_deployed": lifecycle.seen_deployed, "removal": removal, "accepted": lifecycle.accepted_at}
    assert opened({"format": 1, "memory": {"release": RELEASE, **flat}}).memory.lifecycle == lifecycle


@pytest.mark.parametrize("number", FULL)
def test_a_state_file_opens_with_its_memory_settings_and_backup(tmp_path, number):
    file = copy_of(f"format-{number}.db", tmp_path)
    with closing(FileStore(file, None)) as store:
        memories, saved, backup = store.load(), store.settings, store.read_backup(RELEASE)
        assert store.since == 1800000000
    assert {release: stored.memory for release, stored in memories.items()} == {RELEASE: opened(FULL[number]).memory}
    assert saved.namespaces == ("edge", "web")
    rules = load_rules(SAMPLES / "format-1-rules.yaml")
    assert saved_rules(saved.rules, "the sample").model_dump() == rules.model_dump() | {"receivers": ()}
    assert (backup.revision, backup.uid, backup.driver) == (10, "record-10", "configmap")
    assert backup.labels == {"owner": "helm", "name": "ngf", "status": "deployed", "version": "10"}
    assert inflate(backup.packed)["config"] == {"greeting": "héllo"}
    assert file.read_bytes() == (SAMPLES / f"format-{number}.db").read_bytes()


@pytest.mark.parametrize("number", FULL)
def test_a_state_file_is_migrated_when_it_is_opened(tmp_path, number):
    file = copy_of(f"format-{number}.db", tmp_path)
    FileStore(file, CLUSTER).close()
    with closing(sqlite3.connect(file)) as database:
        (document,) = database.execute("SELECT document FROM releases").fetchone()
        assert database.execute("PRAGMA user_version").fetchone()[0] == json.loads(document)["format"] == FORMAT
    assert opened(document).memory == opened(FULL[number]).memory


def test_a_state_file_that_cannot_be_migrated_is_left_as_it_is(tmp_path):
    file = copy_of("format-2.db", tmp_path)
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("INSERT INTO releases VALUES ('web', 'shop', '1', '{')")
    before = file.read_bytes()
    with pytest.raises(StoreError, match="is damaged"):
        FileStore(file, CLUSTER)
    assert file.read_bytes() == before


def test_an_older_entry_gets_its_severity_from_its_message():
    entry = {"number": 1, "time": 0, "event": "firing", "check": "ReleaseFailed"}
    trail = [entry | {"message": message} for message in ("ReleaseFailed (critical): x", "It says (info).")]
    assert [each.get("severity") for each in migrate({"trail": trail}, 2)["trail"]] == ["critical", None]


def test_the_labels_that_a_restore_gives_a_namespace_come_along_from_format_2():
    old = {"release": RELEASE, "observed": {"namespace_labels": {"team": "shop"}}, "coverage": {"rules": None}}
    memory = opened({"format": 2, "memory": old}).memory
    assert memory.observed.namespaces[RELEASE.namespace].labels == {"team": "shop"}
    assert memory.coverage.rules == ()


def test_a_field_with_a_default_needs_no_new_format():
    assert opened({"format": FORMAT, "memory": {"release": RELEASE}}).memory == Memory(RELEASE)


@pytest.mark.parametrize(
    "memory", [None, [], {"findings": 5}, {"lifecycle": {"state": "limbo"}}, {"objects": [5]}, {"trail": [{}]}]
)
def test_a_document_of_the_wrong_shape_is_still_damaged(memory):
    memory = {"release": ["edge", "ngf"], **memory} if memory else memory
    with pytest.raises(StoreError, match="is damaged"):
        opened({"format": 1 if memory and "objects" in memory else 2, "memory": memory})


@pytest.mark.parametrize("name", ["format-2-every-part.json", "format-2-routing.json"])
def test_a_document_with_a_made_up_value_in_each_field_opens_whole(name):
    assert opens_whole((SAMPLES / name).read_bytes())


def written_by_a_daemon(suffix):
    return pytest.mark.parametrize("sample", sorted(SAMPLES.glob(f"*-daemon.{suffix}")), ids=lambda file: file.name)


RELEASES = ["between", "gone", "queued", "silenced", "told"]


@written_by_a_daemon("json")
def test_a_daemons_cluster_store_opens_whole(sample):
    parts = [obj["data"] for obj in json.loads(sample.read_text())["objects"]]
    documents = [part["memory.json"].encode() for part in parts if "memory.json" in part]
    assert [opened(each).memory.release.name for each in documents if opens_whole(each)] == RELEASES
    packed = [(b64decode(part["about.json"]), b64decode(part["record.gz"])) for part in parts if "record.gz" in part]
    assert [inflate(decode_backup(*each, "the sample").packed)["name"] for each in packed] == RELEASES
    (settings,) = (decode_settings(part["settings"], "the sample") for part in parts if "settings" in part)
    assert saved_rules(settings.rules, "the sample").backup


@written_by_a_daemon("db")
def test_a_daemons_state_file_opens_whole(sample, tmp_path):
    file = copy_of(sample.name, tmp_path)
    with closing(sqlite3.connect(file)) as database:
        documents = [data for (data,) in database.execute("SELECT document FROM releases ORDER BY name")]
        (uid,) = database.execute("SELECT value FROM about WHERE key = 'uid'").fetchone()
    assert all(map(opens_whole, documents))
    with closing(FileStore(file, ClusterId(uid, ""))) as store:
        memories = [stored.memory for _, stored in sorted(store.load().items())]
        assert memories == [opened(each).memory for each in documents]
        assert [inflate(store.read_backup(memory.release).packed)["name"] for memory in memories] == RELEASES
        assert saved_rules(store.settings.rules, "the sample").backup


@written_by_a_daemon("jsonl")
def test_a_daemons_export_opens_whole(sample):
    with sample.open("rb") as stream:
        releases = read_export(stream, "the sample").releases
    assert sorted(inflate(each.backup.packed)["name"] for each in releases) == RELEASES
    _, *lines, _ = sample.read_text().splitlines()
    assert all(opens_whole(json.dumps(json.loads(line)["document"]).encode()) for line in lines)


@pytest.mark.parametrize(
    ("stage", "hint", "facts"),
    [
        ("12/3", "guardian repair ngf --outside-namespace -n edge", (12, ("--outside-namespace",))),
        ("", "guardian repair ngf -n edge", (0, ())),
        ("failed", "guardian history repair -n edge", (0, None)),
    ],
)
def test_what_format_2_kept_in_a_findings_text_becomes_data(stage, hint, facts):
    document = json.loads(FULL[2])
    document["memory"]["findings"][0] |= {"stage": stage, "hint": hint}
    finding = opened(document).memory.findings[0]
    assert (finding.generation, finding.hint_permits) == facts
