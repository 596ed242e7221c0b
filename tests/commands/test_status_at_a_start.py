"""What `status` says while the daemon does not know yet whether it guards."""

import time

import pytest

from guardian.commands import status
from guardian.commands.session import Session
from guardian.core.errors import GuardianError
from guardian.core.guard import Cause, Guard, Problem, Pulse
from guardian.store.base import Settings, Store

STARTING = Guard(undecided=True)


def session_seeing(monkeypatch, *guards):
    """Each opening of the store finds the next guard."""
    coming = iter(guards)

    def open_store(*_):
        store = Store()
        store.save_settings(Settings(pulse=Pulse(time.time(), next(coming))))
        return store

    monkeypatch.setattr("guardian.commands.session.open_store", open_store)
    return Session((), None, None, None, "auto", "")


def test_it_waits_for_the_verdict(monkeypatch):
    unreached = Guard((Problem(Cause.WEBHOOK_UNREACHED, "It is not reached.", ""),))
    session = session_seeing(monkeypatch, STARTING, unreached)
    status._once_decided(session)
    assert session.guard == unreached


def test_no_verdict_is_an_error_and_never_guarded(monkeypatch):
    monkeypatch.setattr(status, "_PATIENCE", 0)
    with pytest.raises(GuardianError, match="cannot tell yet"):
        status.read_status(session_seeing(monkeypatch, STARTING))
