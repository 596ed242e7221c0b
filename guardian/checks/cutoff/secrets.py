"""The Secrets that a revision writes, in its manifest or as hooks, and who has chosen their values."""

import base64
from contextlib import suppress

from guardian.core.drift import helm_managers
from guardian.core.fields import Json, mapping, mappings, text, texts
from guardian.core.ids import ObjectId
from guardian.helm.change import Change, Revision
from guardian.helm.effects import Live


def secret_values(secret: Json | None) -> dict[str, str]:
    values = {}
    for key, encoded in mapping(secret, "data").items():
        with suppress(ValueError, TypeError):
            values[key] = base64.b64decode(encoded).decode(errors="surrogateescape")
    return values | {key: value for key, value in mapping(secret, "stringData").items() if isinstance(value, str)}


def recorded(revision: Revision) -> Live:
    """Returns the Secrets whose values the revision stands for."""
    hooks = {each.id: each.body for each in revision.hook_secrets if _runs(each.entry, revision)}
    return hooks | {obj: body for obj, body in revision.manifest.objects.items() if obj.kind == "Secret"}


def _runs(hook: Json, revision: Revision) -> bool:
    """Helm renders every hook anew at each upgrade, also one that only an install runs."""
    if revision.is_stored:
        return text(hook, "last_run", "phase") == "Succeeded"
    return any(event.endswith("install" if revision.number == 1 else "upgrade") for event in texts(hook, "events"))


def is_helms(secret: ObjectId, key: str, change: Change) -> bool:
    """Whether the newest revision's value is one that Helm writes, and not one that it found in the cluster.

    A failed upgrade may have stopped before the Secret. With `lookup`, a chart renders what a person has put there.
    """
    after, live = change.after, change.live.get(secret)
    is_live = secret_values(live).get(key) == secret_values(recorded(after)[secret])[key]
    if not after.is_stored:
        return not is_live
    # Helm deletes a hook to create it again, and so wipes out the trace of that person. Only a dry run can tell.
    if not is_live or secret not in after.manifest.objects:
        return False
    helms = helm_managers(mapping(live, "metadata"))
    others = (each for each in mappings(live, "metadata", "managedFields") if text(each, "manager") not in helms)
    return all(f"f:{key}" not in mapping(e, "fieldsV1", part) for e in others for part in ("f:data", "f:stringData"))
