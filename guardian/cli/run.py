"""guardian run"""

import os
import sys

import click

from guardian.cli import options
from guardian.cli.session import Session
from guardian.model.times import parse_duration


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9813")
    return host.strip("[]"), int(port)


def _interval(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise ValueError("must be at least 1s")
    return seconds


@click.command("run")
@options.option(
    "--listen", default="127.0.0.1:9813", callback=options.checked(address), metavar="HOST:PORT", help="For HTTP."
)
@options.option("--interval", default="1m", callback=options.checked(_interval), help="Between full scans.")
@options.option("--events/--no-events", default=True, help="Write a Kubernetes Event for each alert.")
@options.shared
def command(session: Session, listen: tuple[str, int], interval: float, events: bool) -> None:
    """Watch the cluster until stopped: alert, keep the trail, and serve metrics."""
    from guardian.daemon.config import Config
    from guardian.daemon.main import run

    config = Config(session.namespaces, session.rules_path, session.state, session.hints, listen, interval, events)
    run(session.api, config)
    sys.stdout.flush()
    os._exit(0)  # a thread may be waiting on a request, and an orderly exit would wait with it
