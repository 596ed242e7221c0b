import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.kube.stream import stream_items
from guardian.read.reader import Digests

LIST = b'{"kind": "List", "items": [{"a": "]}"}, {"b": [1, {}]}], "metadata": {"resourceVersion": "7"}}'


def read(data: bytes, step: int = 1 << 20) -> tuple[list, dict]:
    stream, rest = io.BytesIO(data), {}
    return list(stream_items(lambda size: stream.read(min(size, step)), rest)), rest


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.dictionaries(st.just("items"), st.text('a"\\]},: é😀', max_size=6) | st.integers()), max_size=4),
    st.integers(1, 9),
    st.sampled_from([None, 2]),
)
def test_a_list_reads_the_same_wherever_the_network_cuts_it(items, step, indent):
    data = json.dumps({"kind": "List", "items": items, "metadata": {}}, indent=indent, ensure_ascii=False).encode()
    assert read(data, step) == (items, {"kind": "List", "metadata": {}})


def test_null_items_are_an_empty_list():
    assert read(b'{"items": null}', 1)[0] == []


def test_a_list_cut_at_any_byte_is_an_error_and_never_a_shorter_list():
    for length in range(len(LIST)):
        with pytest.raises(ValueError):
            read(LIST[:length])


@pytest.mark.parametrize(
    "data",
    [
        b"<html>Sign in</html>",
        b"[]",
        b"{}",
        b'{"kind": "Status"}',
        b'{"items": [oops]}',
        b'{"items": "x"}',
        b'{"items": [null]}',
        b"{[1]: 2}",
    ],
)
def test_an_answer_that_is_no_list_is_an_error_and_never_an_empty_list(data):
    with pytest.raises(ValueError):
        read(data)


def test_an_item_is_handed_over_before_the_rest_is_read():
    stream = io.BytesIO(json.dumps({"items": [{"a": "x" * 600_000}] * 8}).encode())
    assert len(next(stream_items(stream.read, {}))["a"]) == 600_000
    assert stream.tell() < 2_000_000


def scan(digests: Digests, data: bytes, step: int = 1 << 20) -> tuple[list, list]:
    """What a scan made of the list, and the items that it had to parse."""
    stream, parsed = io.BytesIO(data), []
    each = digests.reusing("a list", lambda item: parsed.append(item) or item)
    return list(stream_items(lambda size: stream.read(min(size, step)), {}, each)), parsed


def as_list(items: list) -> bytes:
    return json.dumps({"items": items}, ensure_ascii=False).encode()


ITEMS = st.fixed_dictionaries(
    {"name": st.sampled_from("ab"), "pad": st.sampled_from(["", "é" * 300]), "late": st.sampled_from([1, 2, 10, "}"])}
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.lists(ITEMS, max_size=4), min_size=2, max_size=4), st.sampled_from([7, 250, 1 << 20]))
def test_a_later_scan_reads_the_list_as_it_is_however_like_the_last_it_begins(lists, step):
    digests = Digests()
    assert [scan(digests, as_list(items), step)[0] for items in lists] == lists


def test_a_later_scan_parses_only_what_has_changed():
    digests, items = Digests(), [{"name": name, "pad": "x" * 300, "late": 1} for name in "abc"]
    assert scan(digests, as_list(items), 50) == (items, items)
    items[1]["late"] = 2
    assert scan(digests, as_list(items), 70) == (items, [items[1]])


def test_a_later_scan_that_is_cut_at_any_byte_is_an_error_too():
    data = as_list([{"name": name, "pad": "x" * 200} for name in "ab"])
    for length in range(len(data)):
        scan(digests := Digests(), data)
        with pytest.raises(ValueError):
            scan(digests, data[:length])
