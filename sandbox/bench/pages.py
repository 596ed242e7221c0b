"""What twenty open status pages cost the daemon."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sandbox.bench import usage
from sandbox.daemon import Daemon

PAGES = 20
_EVERY = 3  # seconds, as in the page's script
_ROUNDS = 10


class OpenPages(NamedTuple):
    share_of_a_core: float
    median: float
    slowest: float


def open_pages(daemon: Daemon) -> OpenPages:
    """Asks for the overview as open pages do. Every second page has a filter of its own."""

    def keep_open(number: int) -> list[float]:
        time.sleep(number * _EVERY / PAGES)
        times = []
        for _ in range(_ROUNDS):
            began = time.monotonic()
            response = daemon.get(f"/?q={number}" if number % 2 else "/")
            if response.status != 200 or b'id="releases"' not in response.data:
                raise RuntimeError("the page lists no releases")
            times.append(time.monotonic() - began)
            time.sleep(max(_EVERY - times[-1], 0))
        return times

    cpu = usage.cpu(daemon.process.pid)
    with ThreadPoolExecutor(PAGES) as pool:
        times = [seconds for page in pool.map(keep_open, range(PAGES)) for seconds in page]
    return OpenPages((usage.cpu(daemon.process.pid) - cpu) / (_ROUNDS * _EVERY), statistics.median(times), max(times))
