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
    """Returns the Secrets whose values the revision stands for. A rollback's record is a copy of its target's."""
    hooks = {each.id: each.body for each in revision.hook_secrets if _runs(each.entry, revision)}
    return hooks | {obj: body for obj, body in revision.manifest.objects.items() if obj.kind == "Secret"}


def _runs(hook: Json, revision: Revision) -> bool:
    """Helm renders every hook anew at each upgrade, also one that only an install runs."""
    if revision.is_stored or revision.rollback_to:
        return text(hook, "last_run", "phase") == "Succeeded"
    return any(event.endswith("install" if revision.number == 1 else "upgrade") for event in texts(hook, "events"))


def in_force(change: Change) -> Live:
    """Returns the Secrets that the pods get now. A hook stays as its last run left it, which no rollback undoes."""
    after = change.after
    hooks = (each.id for each in after.hook_secrets if after.is_stored and each.id not in after.manifest.objects)
    return {**recorded(after), **{obj: change.live.get(obj, {}) for obj in hooks}}


def is_helms(secret: ObjectId, key: str, change: Change) -> bool:
    """Whether the value in force is one that Helm rendered, and nobody else has chosen it.

    A failed upgrade may have stopped before the Secret. With `lookup`, a chart renders what a person has put there.
    """
    live = change.live.get(secret)
    if secret_values(live).get(key) != secret_values(in_force(change)[secret])[key]:
        return not change.after.is_stored
    # Helm deletes a hook to create it again, and so wipes out the trace of that person.
    if any(each.id == secret and _may_look_up(each.entry, change.after) for each in change.after.hook_secrets):
        return False
    helms = helm_managers(mapping(live, "metadata"))
    others = (each for each in mappings(live, "metadata", "managedFields") if text(each, "manager") not in helms)
    return all(f"f:{key}" not in mapping(e, "fieldsV1", part) for e in others for part in ("f:data", "f:stringData"))


def _may_look_up(hook: Json, revision: Revision) -> bool:
    """Whether the hook's template or one of the chart's helpers calls `lookup`. No record has a subchart's."""
    for template in mappings(revision.record, "chart", "templates"):
        name = text(template, "name")
        if name == text(hook, "path").partition("/")[2] or name.rpartition("/")[2].startswith("_"):
            with suppress(ValueError):
                if b"lookup " in base64.b64decode(text(template, "data")):
                    return True
    return False
