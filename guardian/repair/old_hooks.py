"""Finds the hooks that were left behind, and that Helm will not delete before it runs them again."""

import os

from guardian.detect.hints import Hints
from guardian.helm.objects import manifest_objects
from guardian.kube.errors import ApiError
from guardian.model.fields import Json, mappings, text, texts
from guardian.model.ids import HOLD_DATA, JOB, POD, ObjectId
from guardian.repair.plan import RepairContext


def old_hooks(context: RepairContext, release: Json, *events: str) -> list[ObjectId]:
    """Returns the hooks for these events that are in Helm's way. One that cannot be read counts if it failed."""
    found = []
    for hook in mappings(release, "hooks"):
        policies = texts(hook, "delete_policies")  # With none, Helm assumes before-hook-creation.
        if not policies or "before-hook-creation" in policies or set(events).isdisjoint(texts(hook, "events")):
            continue
        for item in manifest_objects(text(hook, "manifest")):
            obj, resource = context.discovery.locate(item.declared, context.view.release.namespace)
            # A server-side apply updates a hook that exists, which fails only for those that cannot change.
            if not (resource and obj.name) or (text(release, "apply_method") == "ssa" and obj.type not in (JOB, POD)):
                continue
            try:
                exists = context.find(resource, obj) is not None
            except ApiError:
                exists = text(hook, "last_run", "phase") == "Failed"
            if exists:
                found.append(obj)
    return found


def how_to_delete(context: RepairContext, hooks: list[ObjectId]) -> str:
    login = context.api.login
    kubeconfig = login.kubeconfig or ""
    hints = Hints(login.context, "" if os.pathsep in kubeconfig else kubeconfig) if kubeconfig else Hints()
    if any(obj.type in HOLD_DATA for obj in hooks):
        return "it can hold data, so make it an ordinary object of the chart instead of deleting it"
    return "delete it with: " + "; ".join(hints.kubectl("delete", obj) for obj in hooks)
