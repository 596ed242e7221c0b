"""The limits that keep memory bounded whatever a record holds. Gzip lets a record of 64 KiB inflate to 64 MiB."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from sys import getsizeof
from typing import TypeVar

T = TypeVar("T")

MAX_INFLATED = 64 << 20
MAX_DOCUMENT = 4 << 20  # The API server accepts no request over 3 MiB.
MAX_DEPTH = 200
MAX_ANCHORS = 10_000
MAX_NODES = 250_000  # This many keys and values may be built at once, from YAML or from JSON.
MAX_RECORD_NODES = 3_000_000  # This limit bounds the time that one record takes.
MAX_DOCUMENTS = 50_000
# The next three limits bound the digest, which stays in memory for every release.
MAX_OBJECTS = 20_000
MAX_NAME = 1024
MAX_NAMES = 4 << 20
# Several repairs run at once, and each holds whole records and their objects.
MAX_REPAIR_RECORD = 12 << 20
MAX_REPAIR_OBJECTS = 24 << 20

SMALL = 1 << 20
_small_inputs = threading.Lock()
_large_inputs = ThreadPoolExecutor(1, thread_name_prefix="decode")


class BadRecord(ValueError):
    """A record that cannot be read. The message never quotes the record."""


class BadManifest(ValueError):
    """A manifest that cannot be read. The message never quotes the manifest."""


class ManifestTooLarge(BadManifest):
    """A manifest that is past a limit. Even in a hook, such a manifest makes the whole record unreadable."""


def run_in_turn(size: int, decode: Callable[[], T]) -> T:
    """Returns the result of `decode`, which runs when no other input of a similar size is being decoded.

    A small input never waits for a large one. Large inputs share a thread rather than a lock, because malloc keeps
    freed memory for the thread that used it. `decode` must not call this function.
    """
    if size <= SMALL:
        with _small_inputs:
            result = _result_or_error(decode)
    else:
        result = _large_inputs.submit(_result_or_error, decode).result()
    if isinstance(result, BadRecord | BadManifest):
        raise result
    return result


def _result_or_error(decode: Callable[[], T]) -> T | BadRecord | BadManifest:
    try:
        return decode()
    except (BadRecord, BadManifest) as error:
        return type(error)(*error.args)  # The original's traceback would keep the decoded data alive.


def memory_size(root: object) -> int:
    """Returns the bytes that parsed JSON or YAML takes. A node counts once for each alias that names the node."""
    size, pending = 0, [root]
    while pending:
        size += getsizeof(node := pending.pop())
        if isinstance(node, dict):
            pending += node.values()
        if isinstance(node, dict | list):
            pending += node
    return size
