"""A steady stream of healthy status writes to the wide fleet's Deployments, as a busy cluster has."""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from sandbox.bench import wide_fleet
from sandbox.client import Client, path

PER_SECOND = 20
_WRITERS = 8  # With several writers, one slow answer does not lower the rate.


@contextmanager
def status_writes(client: Client, releases: int) -> Iterator[None]:
    """Writes while the block runs. Raises afterwards if a write failed, changed nothing, or the rate was not kept."""
    stopped, began = threading.Event(), time.monotonic()
    writes: list[Future[None]] = []

    def schedule() -> None:
        for number in itertools.count():
            if stopped.wait(began + number / PER_SECOND - time.monotonic()):
                return
            writes.append(pool.submit(_write, client, releases, number))

    with ThreadPoolExecutor(1 + _WRITERS) as pool:
        scheduler = pool.submit(schedule)
        try:
            yield
            rate = sum(write.done() for write in writes) / (time.monotonic() - began)
        finally:
            stopped.set()
        scheduler.result()
    for write in writes:
        write.result()
    if rate < 0.95 * PER_SECOND:
        raise RuntimeError(f"the API server took only {rate:.1f} of {PER_SECOND} status writes a second")


def _write(client: Client, releases: int, number: int) -> None:
    """Each write goes to the next namespace. Its message is new, since the API server drops a write that is not."""
    lap, position = divmod(number, releases // wide_fleet.PER_NAMESPACE)
    namespace, name = wide_fleet.release_name(position * wide_fleet.PER_NAMESPACE + lap % wide_fleet.PER_NAMESPACE)
    message = uuid.uuid4().hex
    written = client.write_status(path("deployments", namespace, name), wide_fleet.healthy_status(message))
    if written["status"]["conditions"][0].get("message") != message:
        raise RuntimeError(f"a status write did not change {namespace}/{name}")
