import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from guardian.core.lifecycle import Observed
from guardian.core.memory import Memory, Silence
from guardian.core.trail import TRAIL_LENGTH
from guardian.kube.clock import LocalClock
from guardian.kube.identity import ClusterId
from guardian.store.base import Stored, StoreError
from guardian.store.cache import MemoryCache
from guardian.store.file import FileStore
from tests.support.scenario import RELEASE

HERE = ClusterId("uid", "print")


@pytest.fixture
def path(tmp_path):
    with closing(FileStore(tmp_path / "state.db", HERE)) as store:
        store.write(Stored(Memory(RELEASE, Observed(revision=3))))
    return tmp_path / "state.db"


def sql(statement):
    def run(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute(statement)

    return run


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.write_text("my notes"), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (sql("PRAGMA application_id = 7"), "is damaged"),
        (sql("PRAGMA user_version = 99"), "has format 99"),
        (sql("DROP TABLE releases"), "is damaged"),
        (sql("UPDATE releases SET document = '{'"), "is damaged"),
        (sql("UPDATE releases SET document = 5"), "is damaged"),
        (sql("""UPDATE releases SET document = '{"format": 9}'"""), "has format 9"),
        (sql("UPDATE about SET value = 'other' WHERE key = 'uid'"), "another cluster"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_by_name_and_left_as_it_is(path, damage, said):
    damage(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=said) as caught:
        MemoryCache(FileStore(path, HERE), LocalClock())
    assert str(path) in str(caught.value)
    assert path.read_bytes() == before


def test_two_writers_lose_none_of_each_others_changes(path):
    one, other = MemoryCache(FileStore(path, HERE), LocalClock()), MemoryCache(FileStore(path, HERE), LocalClock())
    one.persist(RELEASE, lambda memory: replace(memory, verdict_id=7))
    other.persist(RELEASE, lambda memory: replace(memory, silence=Silence(9)))
    assert FileStore(path, None).read(RELEASE).memory == Memory(
        RELEASE, Observed(revision=3), silence=Silence(9), verdict_id=7
    )
    assert path.stat().st_mode & 0o077 == 0


def test_the_trail_keeps_its_newest_entries():
    memory = Memory(RELEASE)
    for number in range(TRAIL_LENGTH + 5):
        memory = memory.with_entry(number, "upgraded", "")
    assert (len(memory.trail), memory.trail[0].number) == (TRAIL_LENGTH, 6)
