import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.kube.stream import stream_items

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
