"""Reads who is named, and what the webhook answered."""

from collections.abc import Iterable

from sandbox.client import Json
from sandbox.waiting import wait_until
from tests.support.command import Guardian
from tests.support.daemon import DaemonFixture


def who(item: Json) -> str | None:
    return item["actor"] and item["actor"]["user"]


def named(entries: Iterable[Json], *events: str) -> list[str]:
    """Such as 'installed alice'."""
    return [f"{entry['event']} {who(entry)}" for entry in entries if entry["event"] in events]


def refusals(daemon: DaemonFixture) -> list[str]:
    """Such as 'alice web An uninstall'."""
    entries = (entry for entry in daemon.trail() if entry["event"] == "refused")
    return [f"{who(e)} {e['release']} {e['message'].partition(' was refused')[0]}" for e in entries]


def wait_named(laptop: Guardian, release: str, entry: str) -> None:
    def found() -> bool:
        return entry in named((e for e in laptop.history() if e["release"] == release), entry.split()[0])

    wait_until(found, 20, f"{entry!r} in the history of {release}")


def answered(daemon: DaemonFixture, result: str) -> float:
    return daemon.metric("guardian_admission_requests_total", result=result) or 0


def denial_message(namespace: str, release: str) -> str:
    return f"helm-guardian protects {namespace}/{release}. To remove it on purpose, someone who may "
