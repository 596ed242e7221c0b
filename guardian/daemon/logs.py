"""The trail goes to stdout as JSON lines, and everything else to stderr."""

import json
import logging
import sys
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from loguru import logger

from guardian.model.actions import Action
from guardian.model.ids import API_VERSION, Cluster
from guardian.model.memory import Memory
from guardian.model.repair import Result
from guardian.model.report import entry_json
from guardian.model.text import printable
from guardian.model.trail import Entry

_stdout = threading.Lock()


def set_up() -> None:
    logger.remove()
    form = "{time:YYYY-MM-DDTHH:mm:ss!UTC}Z {level} {message}"
    # With `diagnose`, a traceback would print the values of variables, and so of records.
    logger.add(sys.stderr, format=form, level="INFO", diagnose=False)
    logging.disable()  # libraries log URLs and request lines, which hold secrets


def log(level: str, message: object) -> None:
    logger.log(level.upper(), "{}", printable(str(message)))


class TrailLog:
    """Writes each trail entry to stdout once, and counts the repairs among them."""

    def __init__(self, cluster: Cluster) -> None:
        self._heading = {"apiVersion": API_VERSION, "cluster": str(cluster)}
        self.repairs: Counter[tuple[str, str]] = Counter(
            {(action, result): 0 for action in Action for result in Result}
        )

    def write(self, base: Memory, previous: Memory, memory: Memory) -> None:
        """Writes the entries that this process has marked as logged since `base`, unless `previous` had them."""
        first, last = base.delivery.logged + 1, memory.delivery.logged
        if first > last:
            return
        # A replay on top of someone else's write renumbers the entries, so numbers cannot tell which are written.
        written = {_identity(entry): _times_through(entry, previous.delivery.logged) for entry in previous.trail}
        for entry in memory.trail:
            already = max(_times_through(entry, first - 1), written.get(_identity(entry), 0))
            for repeat in range(already, _times_through(entry, last)):
                # A folded entry has only its first and its last time.
                single = replace(entry, count=1, first_time=None, time=entry.time if repeat else entry.began)
                _write_line(
                    json.dumps(self._heading | entry_json(memory.release, single if entry.count > 1 else entry))
                )
                if (key := (entry.action or "", entry.event.removeprefix("repair-"))) in self.repairs:
                    self.repairs[key] += 1


def _times_through(entry: Entry, number: int) -> int:
    """Returns how many of the entry's repeats have at most this number."""
    return max(0, entry.count - max(0, entry.number - number))


def _write_line(line: str) -> None:
    with _stdout, suppress(OSError):  # a closed pipe must not cost an alert
        sys.stdout.write(f"{line}\n")
        sys.stdout.flush()


def _identity(entry: Entry) -> object:
    return entry.began, entry.event, entry.message
