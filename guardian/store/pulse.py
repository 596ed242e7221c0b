"""Reads whether a store's daemon is up, and what it says of itself.

The pulse of a cluster store is on its Lease, which stays current even while the store cannot be written. That of a
state file is in the file's settings.
"""

import json
import time
from dataclasses import asdict

from pydantic import TypeAdapter, ValidationError

from guardian.core.fields import Json, moment, text
from guardian.core.guard import Cause, Guard, Problem, Pulse
from guardian.core.hints import Hints
from guardian.core.times import format_duration, format_time
from guardian.kube.api import LEASES, Api
from guardian.kube.errors import ApiError
from guardian.store.base import Store
from guardian.store.cluster import LEASE, ClusterStore

ANNOTATION = "helm-guardian/guard"
FILE_PULSE_EVERY = 10
DOWN_AFTER = 25  # seconds of silence. A standby takes over from a leader that has crashed in under 20.
_HAND_OVER = 5  # seconds in which a standby takes over from a leader that has said goodbye
_GUARD = TypeAdapter(Guard)


def encode_guard(guard: Guard) -> str:
    return json.dumps(asdict(guard))


def pulse_of(lease: Json) -> Pulse | None:
    if (renewed := moment(lease, "spec", "renewTime")) is None:
        return None
    try:
        guard = _GUARD.validate_json(text(lease, "metadata", "annotations", ANNOTATION))
    except ValidationError:
        guard = None
    return Pulse(renewed, guard, stopped=not text(lease, "spec", "holderIdentity"))


def read_guard(store: Store, hints: Hints, *, await_standby: bool = False) -> Guard:
    """Returns how well the store's daemon guards now. With `await_standby`, a change of leader is waited out."""
    if store.is_stand_in:
        return Guard(protecting=None, notes=(store.doubt,))
    if not isinstance(store, ClusterStore):
        if store.settings is None:
            message = "No daemon uses this store, so nothing is watched, refused or told."
            return Guard((Problem(Cause.NO_DAEMON, message, "guardian run --help"),))
        return _judge(store.settings.pulse, time.time(), store, "guardian run --help")
    try:
        pulse, clock = read_pulse(store.api, store.namespace), store.api.clock
        while await_standby and pulse and pulse.stopped and 0 < pulse.time + _HAND_OVER - clock.now() < DOWN_AFTER:
            time.sleep(0.5)
            pulse = read_pulse(store.api, store.namespace)
    except ApiError as error:
        why = f"Cannot tell whether the daemon is up. That takes the right to list Leases in {store.namespace}: {error}"
        return Guard(protecting=None, notes=(why,))
    return _judge(pulse, clock.now(), store, hints.pods(store.namespace))


def read_pulse(api: Api, namespace: str) -> Pulse | None:
    """Returns the pulse on the Lease beside a cluster store."""
    return pulse_of(api.find(LEASES, namespace, LEASE) or {})


def _judge(pulse: Pulse | None, now: float, store: Store, hint: str) -> Guard:
    if pulse is None:
        message = f"The daemon of {store.name} gives no sign of life, so what it remembers may be out of date."
    elif pulse.stopped or now - pulse.time > DOWN_AFTER:
        message = (
            f"The daemon of {store.name} has been down since {format_time(pulse.time)}, for"
            f" {format_duration(max(now - pulse.time, 0))}. Nothing is protected, and its trail and backups lack"
            " what has happened since."
        )
    else:
        unknown = "The daemon is up, but of another version, so this command cannot tell how well it guards."
        return pulse.guard or Guard(protecting=None, notes=(unknown,))
    return Guard((Problem(Cause.DAEMON_DOWN, message, hint),))
