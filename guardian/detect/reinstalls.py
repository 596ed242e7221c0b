"""Follows the claims that outlived an installation. Only its backup may still have the passwords to their data."""

from dataclasses import replace

from guardian.model.ids import CLAIM
from guardian.model.lifecycle import Reinstalls
from guardian.model.memory import Memory
from guardian.model.snapshot import LiveObject, ReleaseView, is_gone


def with_survivors(before: Memory, memory: Memory, view: ReleaseView, now: float) -> Memory:
    """Returns the memory with the claims that survive. `before` is the memory of the previous verdict."""
    lifecycle, body = memory.lifecycle, view.last_deployed_body
    if not (view.known and view.is_present and body) or lifecycle.removal:
        return memory
    reinstalls = lifecycle.reinstalls
    claims = before.lifecycle.reinstalls.survivors
    is_other = lifecycle.installed_at != before.lifecycle.installed_at
    if memory.backup is None or memory.backup.uid == memory.observed.deployed_uid or (is_other and body.restored):
        claims = ()
    elif not claims and (reinstalls.last != before.lifecycle.reinstalls.last or (is_other and body.install)):
        # An install that adopts orphans is not counted as a reinstall, but it makes new passwords all the same.
        is_meant = memory.removal_allowed(now) or before.lifecycle.accepted_at
        claims = tuple(
            each for each in before.dependencies.data if each.id.type == CLAIM and each.used and not is_meant
        )
    lookups = ((each, view.lookup(each.id)) for each in claims)
    claims = tuple(
        each for each, seen in lookups if not (is_gone(seen) or (isinstance(seen, LiveObject) and seen.uid != each.uid))
    )
    return memory if claims == reinstalls.survivors else _with(memory, replace(reinstalls, survivors=claims))


def without_survivors(memory: Memory) -> Memory:
    return _with(memory, replace(memory.lifecycle.reinstalls, survivors=()))


def _with(memory: Memory, reinstalls: Reinstalls) -> Memory:
    return replace(memory, lifecycle=replace(memory.lifecycle, reinstalls=reinstalls))
