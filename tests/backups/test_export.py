"""An export is untrusted: it is taken whole or not at all, and brings nothing that could act by itself."""

import gzip
import io
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from guardian.backups.transfer import LARGEST, Imported, export_lines, import_release, read_export
from guardian.backups.writer import drop_backup
from guardian.commands.backup import write_export_file
from guardian.core.errors import GuardianError
from guardian.core.ids import Kind, ObjectId, ReleaseId, namespace_id
from guardian.core.lifecycle import State
from guardian.core.memory import Silence
from guardian.core.times import format_time
from guardian.helm.codec import inflate
from guardian.kube.identity import ClusterId
from guardian.reconcile.accept import forget
from guardian.repair.holds import RepairLimits
from guardian.repair.plan import Links, Plan
from guardian.repair.recovery import in_order
from guardian.store.cache import MemoryCache
from guardian.store.file import FileStore
from tests.support.doubles import ManualClock
from tests.support.scenario import GONE, RELEASE, T0, Scenario, rules, view

SAMPLE = (Path(__file__).parents[1] / "data/memory/export-format-1.jsonl").read_bytes()
LINES = SAMPLE.splitlines(keepends=True)


def read(data, size=0):
    return read_export(io.BytesIO(data), "the file", size)


def forged(memory=None, **backup):
    """Anyone can write a file with a right checksum."""
    export = read(SAMPLE)
    [release] = export.releases
    release = release._replace(memory=replace(release.memory, **memory or {}), backup=replace(release.backup, **backup))
    return b"".join(export_lines(export._replace(releases=[release])))


@pytest.fixture
def cache(tmp_path):
    with closing(FileStore(tmp_path / "state.db", ClusterId("new", "new"))) as store:
        yield MemoryCache(store, ManualClock())


def imported(cache, data=SAMPLE, is_running=False):
    return import_release(cache, read(data).releases[0], is_running=is_running, origin="a file", actor=None)


@pytest.mark.parametrize(
    "data", [SAMPLE, SAMPLE.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + SAMPLE, SAMPLE.rstrip()], ids=range(4)
)
def test_format_1_opens_whole(data):
    export = read(data)
    [(memory, backup)] = export.releases
    assert (export.cluster, memory.release, [entry.event for entry in memory.trail]) == ("prod", RELEASE, ["installed"])
    assert inflate(backup.packed)["config"] == {"password": "héllo"}
    assert [copy.id.name for copy in backup.dependencies] == ["tls"]


def test_a_file_that_is_cut_off_anywhere_is_refused():
    for length in range(len(SAMPLE) - 1):
        with pytest.raises(GuardianError, match=r"^the file is (empty|cut short|not an export).*nothing was imported"):
            read(SAMPLE[:length])


REFUSED = {
    "is not an export": [b"apiVersion: v1\n", gzip.compress(SAMPLE), b"[" * 9999, b'{"kind": "List", "format": 1}\n'],
    "has format 2": [SAMPLE.replace(b'"format": 1', b'"format": 2', 1)],
    "does not match its checksum": [SAMPLE.replace(b"gateway", b"gatewax"), LINES[0] + LINES[2], SAMPLE + SAMPLE],
    "is damaged at line 2": [LINES[0] + b"{}\n", forged(packed=b"junk"), forged({"release": ReleaseId("a/b", "c")})],
    "is too large at line 2": [LINES[0] + b" " * (17 << 20)],
    "is not of edge/ngf": [forged(labels={"owner": "helm", "name": "other", "version": "1"}), forged(revision=7)],
}


@pytest.mark.parametrize("said", REFUSED)
def test_a_foreign_or_damaged_file_is_refused_by_name(said):
    for data in REFUSED[said]:
        with pytest.raises(GuardianError, match=f"^the file .*{said}"):
            read(data)


def test_a_file_past_the_limit_is_refused_unread():
    with pytest.raises(GuardianError, match="is too large: an export has at most 512 MiB"):
        read(SAMPLE, size=LARGEST + 1)


def test_a_forged_file_brings_no_silence_and_no_rule_may_restore_from_it(cache):
    assert imported(cache, forged({"silence": Silence(T0 + 999, allow_removal=True)})) is Imported.RESTORABLE
    memory = cache.get(RELEASE)
    assert (memory.silence, memory.lifecycle.state, memory.backup.revision) == (None, State.VANISHED, 1)
    [hold] = RepairLimits(rules, None, []).holds(memory, T0)
    assert "a person must start" in hold


def test_importing_twice_changes_nothing_and_an_interrupted_import_is_finished(cache):
    imported(cache)
    first = cache.get(RELEASE)
    assert (imported(cache), cache.get(RELEASE)) == (Imported.KNOWN, first)
    cache.persist(RELEASE, lambda memory: replace(memory, backup=None))
    imported(cache)
    assert cache.get(RELEASE) == first


@pytest.mark.parametrize("is_running", [True, False])
def test_a_later_installation_keeps_its_memory_and_gains_the_older_trail(cache, is_running):
    scenario = Scenario()
    scenario.now += 500
    scenario.see(view("deployed", installed=T0 + 500))
    if not is_running:
        scenario.see(view(objects=GONE))
    cache.persist(RELEASE, lambda memory: scenario.memory)
    imported(cache, is_running=is_running)
    memory = cache.get(RELEASE)
    assert memory.observed == scenario.memory.observed
    assert [entry.event for entry in memory.trail] == ["installed", *scenario.events]
    assert [entry.number for entry in memory.trail] == list(range(1, len(memory.trail) + 1))
    assert memory.delivery.logged == 1
    assert (memory.backup is None, memory.lifecycle.imported) == (is_running, not is_running)


WIDGET, SECRET = Kind("example.com", "Widget"), ObjectId("", "Secret", "ns", "shared")
USER, CRDS = Links(custom_kinds=frozenset({WIDGET})), Links(defines=frozenset({WIDGET}))


@pytest.mark.parametrize(
    ("links", "order"),
    [
        ({"a": USER, "b": Links(operates=frozenset({WIDGET.group})), "c": CRDS}, "cba"),
        ({"a": Links(), "b": Links(operates=frozenset({WIDGET.group}))}, "ab"),
        ({"a": Links(), "b": Links(is_called=True)}, "ba"),
        ({"a": USER._replace(defines=frozenset({Kind("x.io", "X")})), "b": CRDS}, "ba"),
        ({"a": CRDS, "b": Links(owns=frozenset({namespace_id("ns")}))}, "ba"),
        ({"a": Links(left_out=frozenset({SECRET})), "b": Links(owns=frozenset({SECRET}))}, "ba"),
        ({"a": USER._replace(owns=frozenset({SECRET})), "b": CRDS._replace(left_out=frozenset({SECRET}))}, "ba"),
    ],
)
def test_the_order_of_restores(links, order):
    plans = {ReleaseId("ns", name): Plan((), "", links=each) for name, each in links.items()}
    assert "".join(release.name for release in in_order(plans)) == order


def test_the_owner_of_a_secret_is_restored_before_a_release_that_has_a_copy_of_it():
    user, owner = ReleaseId("ns", "a"), ReleaseId("ns", "b")
    plans = {user: Plan((), "", (SECRET,)), owner: Plan((), "", (SECRET,), links=Links(owns=frozenset({SECRET})))}
    assert in_order(plans) == [owner, user]


def deployed_at(first, last, revision=1):
    """Returns the sample's release, with a backup of another deploy."""
    [release] = read(SAMPLE).releases
    times = {"first_deployed": format_time(T0 + first), "last_deployed": format_time(T0 + last)}
    packed = gzip.compress(json.dumps(inflate(release.backup.packed) | {"info": times}).encode())
    labels = release.backup.labels | {"version": str(revision)}
    return release._replace(backup=replace(release.backup, packed=packed, revision=revision, labels=labels))


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        ((0, 5, 2), False),
        ((0, 9, 3), False),
        ((9, 9, 3), False),
        ((8, 8, 1), True),
        ((8, 9, 3), True),
        ((0, 0, 1), True),
    ],
    ids=["same", "upgraded", "upgraded-by-werf", "reinstalled", "reinstalled-and-upgraded", "went-back"],
)
def test_an_export_does_not_overwrite_the_only_copy_of_another_installation(tmp_path, later, is_kept):
    for release in deployed_at(0, 5, 2), deployed_at(*later):
        remark = write_export_file(str(tmp_path / "export"), read(SAMPLE)._replace(releases=[release]))
    assert (bool(remark), len(list(tmp_path.iterdir()))) == (is_kept, 1 + is_kept)


def test_an_import_replaces_a_later_installation_once_its_backup_is_dropped(cache):
    scenario, earlier = Scenario(), deployed_at(0, 0)
    scenario.now += 500
    scenario.see(view("deployed", installed=T0 + 500))
    scenario.see(view(objects=GONE))
    own = deployed_at(500, 500).backup
    cache.persist(RELEASE, lambda memory: scenario.memory)
    note = own.note("1", cache.store.save_backup(RELEASE, own))
    cache.persist(RELEASE, lambda memory: replace(memory, backup=note))

    def import_earlier():
        return import_release(cache, earlier, is_running=False, origin="a file", actor=None)

    assert "guardian forget --drop-backup" in import_earlier().value
    assert cache.store.read_backup(RELEASE).packed == own.packed
    cache.persist(RELEASE, lambda memory: forget(memory, scenario.now))
    drop_backup(cache, RELEASE)
    assert import_earlier() is Imported.RESTORABLE
    assert (cache.store.read_backup(RELEASE).packed, cache.get(RELEASE).lifecycle.imported) == (
        earlier.backup.packed,
        True,
    )

    cache.persist(RELEASE, lambda memory: forget(memory, scenario.now))
    drop_backup(cache, RELEASE)
    assert import_earlier() is Imported.REMOVED
