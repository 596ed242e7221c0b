"""The keys of a receiver, and the table of its kinds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from guardian.core.errors import GuardianError
from guardian.core.finding import Severity
from guardian.core.notice import EVENTS
from guardian.core.text import decode_text
from guardian.rules.match import Matcher
from guardian.rules.sections import Section, marked_fields, written_keys
from guardian.rules.sources import Mistake, Node
from guardian.rules.values import EventName, FilePath, Flag, SeverityName, Some, Url, Word


@dataclass(frozen=True)
class ReceiverKind:
    """A kind of receiver."""

    notifier: str  # the class that sends to it, as module:name
    http: bool = True  # its URL must start with http:// or https://
    withdrawals: bool = False  # it may keep alerts, and so must be told when one is withdrawn
    stateful: bool = False  # it always keeps alerts, so an alert that was withdrawn needs no resolution
    extra: str = ""  # the optional package that it needs


class Endpoint(Section):
    """Where a receiver is. Give one of the two."""

    url: Url | None = Field(None, repr=False, description="Its URL.")
    url_file: FilePath | None = Field(None, alias="urlFile", description="A file that holds it, read at each use.")


class AlertmanagerEndpoint(Section):
    """Where an Alertmanager's peers are. Each address of a host name is a peer. Give one of the two."""

    url: Some[Url] | None = Field(None, repr=False, description="The base URL of each peer.")
    url_file: FilePath | None = Field(None, alias="urlFile", description="A file with one URL on each line.")


AnyEndpoint = Endpoint | AlertmanagerEndpoint


class Receiver(Section):
    """Someone for the daemon to tell. Give one kind."""

    name: Word = Field(description="What 'notify' and the metrics call it.")
    match: Matcher | None = Field(None, description="The findings and releases that it is told of. Default: all.")
    min_severity: SeverityName = Field(
        Severity.INFO, alias="minSeverity", description="The lowest severity that it is told of. Default: info."
    )
    events: Some[EventName] | None = Field(None, description="The trail's events that it is told of. Default: none.")
    findings: Flag = Field(True, description="Whether it is told of findings and their repairs. Default: true.")
    # This is the table of the kinds of receiver.
    alertmanager: Annotated[
        AlertmanagerEndpoint | None,
        ReceiverKind("guardian.alerts.receivers.alertmanager:AlertmanagerNotifier", withdrawals=True, stateful=True),
    ] = Field(None, description="An Alertmanager, or a cluster of them.")
    webhook: Annotated[Endpoint | None, ReceiverKind("guardian.alerts.receivers.webhook:WebhookNotifier")] = Field(
        None, description="Gets a POST of JSON for each notice."
    )
    apprise: Annotated[
        Endpoint | None,
        ReceiverKind("guardian.alerts.receivers.chat:ChatNotifier", http=False, withdrawals=True, extra="apprise"),
    ] = Field(None, description="Slack, Teams, PagerDuty, mail and more, by Apprise URL.")

    @classmethod
    def conflicts(cls, node: Node) -> Iterator[Mistake]:
        yield from _one_of(node, "a receiver", tuple(RECEIVER_KINDS))
        if (name := node.get("name")) and name.text == EVENTS:
            yield Mistake(name.place, f"the name {EVENTS!r} is taken, by Kubernetes Events")
        if (events := node.get("events")) and node.get("alertmanager"):
            yield Mistake(events.start, "Alertmanager takes only alerts; send 'events' to another kind")
        for key, kind in RECEIVER_KINDS.items():
            if endpoint := node.get(key):
                yield from _one_of(endpoint, repr(key), ("url", "urlFile"))
                for url in endpoint.each("url") if kind.http else ():
                    if "://" in url.text and not re.match("https?://", url.text):
                        yield Mistake(url.place, "'url' must start with http:// or https://")

    @property
    def kind(self) -> ReceiverKind:
        return RECEIVER_KINDS[self._given]

    @property
    def endpoint(self) -> AnyEndpoint:
        endpoint: AnyEndpoint = getattr(self, self._given)
        return endpoint

    @property
    def _given(self) -> str:
        return next(name for name in RECEIVER_KINDS if getattr(self, name))


RECEIVER_KINDS = marked_fields(Receiver, ReceiverKind)
_RECEIVER_OPTIONS = written_keys(Receiver).keys() - RECEIVER_KINDS.keys()


class BadUrlFile(GuardianError):
    """A `urlFile` holds something other than its receiver's URLs."""


def read_url_file(path: str) -> list[str]:
    """Returns the file's lines that are not blank. Raises OSError or BadUrlFile."""
    with Path(path).open("rb") as file:
        lines = [line.strip() for line in decode_text(file.read(1 << 16)).splitlines() if line.strip()]
    if not lines:
        raise BadUrlFile(f"{path} holds no URL")
    if not all(re.fullmatch(r"""[a-zA-Z][\w+.-]*://.*[^"']""", line) for line in lines):
        raise BadUrlFile(f"{path} must hold only URLs, with no quotes or other text")
    return lines


def check_url_files(receivers: Sequence[Receiver]) -> None:
    """Raises BadUrlFile. A missing file is no mistake: it may be in the pod only, or come a moment after the rules."""
    for receiver in receivers:
        if path := receiver.endpoint.url_file:
            with suppress(OSError):
                urls = read_url_file(path)
                if receiver.kind.http and not all(re.match("(?i)https?://", url) for url in urls):
                    raise BadUrlFile(f"the URL in {path} must start with http:// or https://")
                if receiver.webhook and len(urls) > 1:
                    raise BadUrlFile(f"{path} must hold one URL, since it is for a webhook")


def _one_of(entry: Node, noun: str, keys: Sequence[str]) -> Iterator[Mistake]:
    """Yields a mistake unless the entry has exactly one of the keys. A misspelt key is reported elsewhere."""
    if isinstance(entry.value, dict):
        given = [key for key in keys if key in entry.value]
        if len(given) > 1 or not (given or entry.value.keys() - _RECEIVER_OPTIONS):
            yield Mistake(entry.place, f"{noun} needs exactly one of: {', '.join(keys)}")
