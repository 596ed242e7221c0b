"""guardian run"""

import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from guardian.commands import options
from guardian.commands.main import examples
from guardian.commands.session import Session
from guardian.core.ids import ReleaseId
from guardian.core.times import parse_duration

_FILE = click.Path(path_type=Path)


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9813")
    return host.strip("[]"), int(port)


def _at_least(shortest: str, text: str) -> float:
    if (seconds := parse_duration(text)) < parse_duration(shortest):
        raise ValueError(f"must be at least {shortest}")
    return seconds


def _size(text: str) -> int:
    if found := re.fullmatch(r"(\d{1,12})(|Ki|Mi|Gi)", text, re.ASCII):
        return int(found[1]) << 10 * ("", "Ki", "Mi", "Gi").index(found[2])
    raise ValueError(f"{text!r} is not a size; write it like 500Ki, 100Mi or 1Gi")


def _runbook_base(text: str) -> str:
    if text and not re.fullmatch(r"https?://[^\s/?#][^\s?#]*", text):
        raise ValueError("must be an http or https URL without ? or #, such as https://wiki.example.com/guardian/docs")
    return text


def _release(text: str) -> ReleaseId:
    namespace, _, name = text.partition("/")
    if not (release := ReleaseId(namespace, name)).valid:
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return release


@click.command("run", epilog=examples("run --rules rules.yaml", "run -n prod --state prod.db --cluster-name prod-eu"))
@options.option(
    "--listen",
    default="127.0.0.1:9813",
    callback=options.checked(address),
    metavar="HOST:PORT",
    help="Where to serve the status page, metrics and health checks.",
)
@options.option(
    "--page",
    type=click.Choice(["local", "all"]),
    default="local",
    help="Who may read the status page and /api/v1/report. local is 127.0.0.1 and ::1, as a port-forward arrives.",
)
@options.option(
    "--interval", default="1m", callback=options.checked(partial(_at_least, "1s")), help="The time between full scans."
)
@options.option(
    "--retention",
    default="30d",
    callback=options.checked(partial(_at_least, "1h")),
    help="How long a release is remembered after its removal was accepted. A loss that nobody accepted stays, but"
    " after this time its backup may make room for another.",
)
@options.option("--events/--no-events", default=True, help="Write a Kubernetes Event for each alert.")
@options.option(
    "--runbook-base",
    default="",
    callback=options.checked(_runbook_base),
    metavar="URL",
    help="Where the docs/ folder can be read. Without it, alerts have no runbook_url.",
)
@options.option(
    "--default-backups/--no-default-backups",
    default=True,
    help="With a cluster store, back up every release unless the rules have 'backup'.",
)
@options.option(
    "--backup-budget", default="100Mi", callback=options.checked(_size), help="The size limit for all backups together."
)
@options.option(
    "--keep-last-rules/--no-keep-last-rules",
    default=True,
    help="If the rules file is refused at the start, use the rules saved in the store.",
)
@options.option(
    "--own-release",
    callback=options.checked(_release),
    metavar="NAMESPACE/NAME",
    help="The guardian's own release, which no rule repairs.",
)
@options.option(
    "--webhook-listen",
    callback=options.checked(address),
    metavar="HOST:PORT",
    help="Where to serve the admission webhook.",
)
@options.option("--webhook-cert", type=_FILE, help="The webhook's certificate, in PEM.")
@options.option("--webhook-key", type=_FILE, help="The key of the webhook's certificate.")
@options.option("--webhook-token-file", type=_FILE, help="A file with the TOKEN of the webhook's path, /admit/TOKEN.")
@options.shared
def command(session: Session, **settings: Any) -> None:
    """Watch the cluster until stopped: alert, repair, keep the trail, and serve metrics."""
    from guardian.daemon.main import run
    from guardian.daemon.settings import Config, WebhookConfig

    parts = [settings.pop(f"webhook_{part}") for part in ("listen", "cert", "key", "token_file")]
    if any(parts) and not all(parts):
        raise click.UsageError(
            "--webhook-listen, --webhook-cert, --webhook-key and --webhook-token-file must be given together"
        )
    settings["webhook"] = WebhookConfig(*parts) if all(parts) else None
    config = Config(session.namespaces, session.rules_path, session.state, session.hints, **settings)
    run(session.api, config)
    sys.stdout.flush()
    os._exit(0)  # A normal exit would wait for any thread that is blocked in a request.
