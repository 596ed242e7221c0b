"""Tells which requests belong to a command that was already denied.

After its uninstall is denied, Helm still tries to delete every object, and some of those may otherwise be deleted. A
request does not name its client, and a slow cluster may delay it for long. But an uninstall asks once for each object
of the newest manifest. So the user's first request for such an object belongs to it, and a second does not.
"""

from dataclasses import replace

from guardian.admission.request import AdmissionRequest
from guardian.core.memory import Act, Admissions, DeniedCommand, Memory

_BURST = 5  # seconds between requests that are sent at once
_LONGEST_PAUSE = 300  # Helm may have been stopped, and then never asks for the other objects.
_MOST_UIDS = 500


def follows_denied_uninstall(request: AdmissionRequest, memory: Memory, at: float) -> bool:
    """Whether the request may be part of a denied uninstall of the release."""
    if request.act in (Act.UNINSTALL, Act.REVISE) or not (run := _uninstall_by(request.actor.user, memory)):
        return False
    # Within a burst a request may come twice: a manifest can repeat an object, and the API server can ask again.
    return at - run.time < _BURST or _continues(run, request, memory, at)


def with_commands_ended(user: str, at: float, memory: Memory) -> Memory:
    """Ends the user's denied commands. An uninstall that began later stays, since this may be replayed on top of it."""
    kept = tuple(
        run
        for run in memory.admissions.uninstalls
        if (run.user != user or (run.uninstall or 0) > at) and at - run.time < _LONGEST_PAUSE
    )
    return replace(memory, admissions=Admissions(memory.admissions.attempts, uninstalls=kept))


def with_refusal(request: AdmissionRequest, at: float, why: str, memory: Memory) -> Memory:
    """Notes a denied request. Only the first of each command gets a trail entry."""
    user, collection = request.actor.user, memory.admissions.denied
    if request.act is Act.UNINSTALL:
        memory = _with_uninstall(DeniedCommand(user, at, uninstall=at, record_uid=request.uid), memory)
    elif (run := _uninstall_by(user, memory)) and _continues(run, request, memory, at):
        if request.act is Act.PRE_DELETE:  # Helm gives up at a hook that it cannot create.
            return with_commands_ended(user, at, memory)
        return _with_uninstall(_after(run, request, at), memory)
    elif request.collection:
        is_open = collection and collection.user == user and at - collection.time < _BURST
        if collection and is_open and request.uid not in collection.uids:
            return _with_collection(_after(collection, request, at), memory)
        memory = _with_collection(DeniedCommand(user, at, (request.uid,)), memory)
    what = "An uninstall" if request.act in (Act.UNINSTALL, Act.PRE_DELETE) else f"Deleting {request.object}"
    return memory.with_entry(at, "refused", f"{what} was refused, as {why}.", actor=request.actor)


def _continues(run: DeniedCommand, request: AdmissionRequest, memory: Memory, at: float) -> bool:
    """Whether the uninstall may still have had this request to send."""
    if at - run.time >= _LONGEST_PAUSE or request.uid in run.uids:
        return False
    if request.act in (Act.PRE_DELETE, Act.DELETE_RECORD):
        # The hooks come before the objects, and Helm gets as far as the records only if it had no object to delete.
        return not run.uids
    observed, obj = memory.observed, request.object
    is_declared = any((each.id.type, each.id.name) == (obj.type, obj.name) for each in observed.objects)
    knows_manifest = run.record_uid == observed.deployed_uid and observed.deployed_chart is not None
    return is_declared or not (knows_manifest or request.annotated is None)


def _uninstall_by(user: str, memory: Memory) -> DeniedCommand | None:
    return next((run for run in memory.admissions.uninstalls if run.user == user), None)


def _after(run: DeniedCommand, request: AdmissionRequest, at: float) -> DeniedCommand:
    return replace(run, time=max(run.time, at), uids=(*run.uids, request.uid)[-_MOST_UIDS:])


def _with_uninstall(run: DeniedCommand, memory: Memory) -> Memory:
    recent = (other for other in memory.admissions.uninstalls if run.time - other.time < _LONGEST_PAUSE)
    others = (other for other in recent if other.user != run.user)
    return replace(memory, admissions=replace(memory.admissions, uninstalls=(*others, run)))


def _with_collection(run: DeniedCommand, memory: Memory) -> Memory:
    return replace(memory, admissions=replace(memory.admissions, denied=run))
