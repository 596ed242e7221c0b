"""The trail goes to stdout as JSON lines, and everything else to stderr."""

import json
import logging
import sys

from loguru import logger

from guardian.model.ids import API_VERSION
from guardian.model.memory import Entry, Memory
from guardian.model.report import entry_json
from guardian.model.text import printable

_trail = logger.bind(trail=True)


def set_up() -> None:
    logger.remove()
    # With `diagnose`, a traceback would print the values of variables, and so of records.
    logger.add(sys.stdout, format="{message}", filter=lambda record: "trail" in record["extra"], diagnose=False)
    form = "{time:YYYY-MM-DDTHH:mm:ss!UTC}Z {level} {message}"
    logger.add(sys.stderr, format=form, level="INFO", filter=lambda record: not record["extra"], diagnose=False)
    logging.disable()  # libraries log URLs and request lines, which hold secrets


def log(level: str, message: object) -> None:
    logger.log(level.upper(), "{}", printable(str(message)))


def log_their_entries(ours: Memory, theirs: Memory) -> None:
    """A merge renumbers the trail, after which these would pass for logged."""
    known = {(entry.time, entry.event) for entry in ours.trail}
    for entry in theirs.trail:
        if entry.number > theirs.logged and (entry.time, entry.event) not in known:
            log_entry(theirs, entry)


def log_entry(memory: Memory, entry: Entry) -> None:
    _trail.info("{}", json.dumps({"apiVersion": API_VERSION, **entry_json(memory.release, entry)}))
