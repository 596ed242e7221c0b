"""What a release of the guardian once wrote must open for ever. Never rewrite a sample: add one."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.alerts.announce import announce
from guardian.core.ids import Cluster
from guardian.core.lifecycle import Lifecycle, Removal, State
from guardian.core.memory import Memory
from guardian.helm.codec import inflate
from guardian.kube.identity import ClusterId
from guardian.rules.load import load_rules, saved_rules
from guardian.store.base import StoreError
from guardian.store.document import Document, decode, encode
from guardian.store.file import FileStore
from tests.support.scenario import APP, RELEASE, Scenario, view

SAMPLES = Path(__file__).parents[1] / "data/memory"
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
    document = opened(FULL[number])
    memory = document.memory
    assert keeps(json.loads(encode(document)), json.loads(FULL[number]))
    assert memory.unknown == ()
    # Format 1 stores these by position, so only their names can show that two fields have changed places.
    assert (memory.observed.logged_revision.revision, memory.backup.revision, memory.backup.size) == (11, 10, 204)
    assert (memory.backup.uid, memory.backup.version) == ("record-10", "4711")
    (tracked,) = memory.observed.objects
    assert (tracked.id, tracked.api_version, tracked.uid) == (APP, "apps/v1", "app")


def test_the_migration_puts_every_field_of_format_1_where_the_sample_of_format_2_has_it():
    migrated, expected = json.loads(encode(replace(opened(FULL[1]), format=2))), json.loads(FULL[2])
    expected["memory"]["repairs"]["intent"] |= {"record_uid": "", "revision": None, "attempt": 1}
    expected["memory"]["delivery"]["dropped"] = {}
    assert keeps(migrated["memory"], expected["memory"])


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
    assert opened(encode(Document(1, Memory(RELEASE, lifecycle=lifecycle)))).memory.lifecycle == lifecycle


@pytest.mark.parametrize("number", FULL)
def test_a_state_file_opens_with_its_memory_settings_and_backup(tmp_path, number):
    file = copy_of(f"format-{number}.db", tmp_path)
    with closing(FileStore(file, CLUSTER)) as store:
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


@pytest.mark.parametrize(("writer", "written"), [("a daemon", 2), ("a command beside a daemon", 1), ("a command", 2)])
def test_a_file_of_format_1_is_upgraded_unless_an_older_daemon_may_still_use_it(tmp_path, writer, written):
    file = copy_of("format-1.db", tmp_path)
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        if writer == "a command":
            database.execute("DELETE FROM about WHERE key = 'settings'")
        with closing(FileStore(file, CLUSTER)) as store:
            if writer == "a daemon":
                store.save_settings(store.settings)
            store.write(store.read(RELEASE))
        (document,) = database.execute("SELECT document FROM releases").fetchone()
        assert (database.execute("PRAGMA user_version").fetchone()[0], json.loads(document)["format"]) == (written,) * 2
    assert opened(document).memory == opened(FULL[1]).memory


def from_a_newer_version():
    """A deployed release with a firing finding, and with what a later version might add to its document."""
    scenario = Scenario()
    scenario.see(view("deployed", "failed"))
    document = json.loads(encode(Document(2, announce(scenario.memory, scenario.rules, scenario.now, Cluster()))))
    memory = document["memory"]
    drift = memory["findings"][0] | {"check": "LaterCheck", "later_list": [{"path": ".spec"}]}
    memory["findings"].insert(0, drift)
    memory["findings"][1]["runbook"] = "a page"
    memory["delivery"]["announced"].append(memory["delivery"]["announced"][0] | {"finding": drift})
    memory["trail"][0] |= {"later_key": {"images": ["a"]}}
    memory["trail"][-1] |= {"check": "LaterCheck", "action": "later-action"}
    memory["observed"]["objects"][1]["digest"] = "abc"
    memory["observed"]["later_fact"] = "2.0"
    memory["repairs"]["intent"] = {"request": {"action": "later-action"}, "began": 1.0}
    memory["later_part"] = [{"name": "tls"}]
    return document | {"signature": "xyz"}, scenario


def test_what_a_newer_version_wrote_is_kept_through_a_new_verdict():
    written, scenario = from_a_newer_version()
    document = opened(written)
    scenario.memory = document.memory
    assert scenario.see(view("deployed", "failed", "failed")) == {"ReleaseFailed": "firing"}
    announced = announce(scenario.memory, scenario.rules, scenario.now, Cluster())
    assert [notice.status for notice in announced.delivery.outbox] == ["firing"]

    again = json.loads(encode(replace(document, memory=announced)))
    old, new = written["memory"], again["memory"]
    assert (again["signature"], new["later_part"]) == ("xyz", old["later_part"])
    assert (new["findings"][0]["runbook"], new["findings"][1]) == ("a page", old["findings"][0])
    assert new["delivery"]["announced"] == old["delivery"]["announced"]
    assert new["trail"][: len(old["trail"])] == old["trail"]
    assert (new["observed"]["objects"], new["observed"]["later_fact"]) == (old["observed"]["objects"], "2.0")
    assert new["repairs"]["intent"] == old["repairs"]["intent"]


def test_an_unknown_check_and_field_are_kept_in_format_1_too():
    written = json.loads(FULL[1])
    written["memory"]["findings"][0]["check"], written["memory"]["later"] = "LaterCheck", 1
    assert keeps(json.loads(encode(opened(written))), written)


@pytest.mark.parametrize(
    "memory", [None, [], {"findings": 5}, {"lifecycle": {"state": "limbo"}}, {"objects": [5]}, {"trail": [{}]}]
)
def test_a_document_of_the_wrong_shape_is_still_damaged(memory):
    memory = {"release": ["edge", "ngf"], **memory} if memory else memory
    with pytest.raises(StoreError, match="is damaged"):
        opened({"format": 1 if memory and "objects" in memory else 2, "memory": memory})


@pytest.mark.parametrize("name", ["format-2-every-part.json", "format-2-routing.json"])
def test_a_document_with_a_made_up_value_in_each_field_opens_whole(name):
    sample = (SAMPLES / name).read_bytes()
    document = opened(sample)
    assert document.memory.unknown == ()
    assert keeps(json.loads(encode(document)), json.loads(sample))
