"""Runs the real Helm, on the cluster and as the user that the guardian uses."""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, text
from guardian.core.ids import ObjectId
from guardian.core.text import some
from guardian.core.times import MINUTE
from guardian.helm.objects import hook_manifests, manifest_objects, require_one_reading
from guardian.kube.login import Login
from guardian.repair.plan import CannotRepair, RepairContext, RepairFailed

HOOK_TIMEOUT = 2 * MINUTE
TIMEOUT = 4 * MINUTE
_POLL = 0.2


class HelmRunner:
    def __init__(self, context: RepairContext) -> None:
        wanted = os.environ.get("GUARDIAN_HELM") or "helm"
        program = shutil.which(wanted)
        if program is None:
            raise CannotRepair(f"it runs Helm, and {wanted!r} is not found; put it on PATH or set GUARDIAN_HELM")
        self._login, self._program, self._raise_if_stopped = context.api.login, program, context.raise_if_stopped
        try:
            self._login.require_same_kubeconfig()
        except GuardianError as error:
            raise CannotRepair(f"it runs Helm, which reads the kubeconfig again, and {error}") from None
        # These would point Helm at another server or user.
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
        self._env |= {"HELM_DRIVER": context.view.records[-1].driver, "HELM_NAMESPACE": context.view.release.namespace}
        self._env["HELM_NO_PLUGINS"] = "1"
        # In a pod KUBECONFIG stays as it is, so that Helm finds no kubeconfig either, and uses the ServiceAccount.
        if self._login.kubeconfig:
            self._env |= {"KUBECONFIG": self._login.kubeconfig, "HELM_KUBECONTEXT": self._login.context}

    def is_version_3(self) -> bool:
        return self.run("version", "--short").lstrip().startswith("v3")

    def run(self, verb: str, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
        """Returns Helm's stdout. Helm is killed at its timeout, and as soon as the repair must stop."""
        try:
            helm = subprocess.Popen(
                [self._program, verb, *arguments],
                env=self._env | dict(variables or _prompted_token(self._login)),
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                errors="replace",
            )
        except OSError as error:
            raise RepairFailed(f"cannot run {self._program}: {error.strerror}") from None
        with helm:
            try:
                stdout, stderr = self._wait(helm, verb)
            finally:
                helm.kill()
        if helm.returncode:
            why = ": this user lacks a right" if "is forbidden" in stderr else ""
            raise RepairFailed(f"helm {verb} exited with {helm.returncode}{why}", stderr)
        return stdout

    def _wait(self, helm: subprocess.Popen[str], verb: str) -> tuple[str, str]:
        deadline = time.monotonic() + TIMEOUT
        while True:
            with suppress(subprocess.TimeoutExpired):
                return helm.communicate(timeout=_POLL)
            self._raise_if_stopped()
            if time.monotonic() > deadline:
                raise RepairFailed(f"helm {verb} was stopped after {TIMEOUT}s")


def _prompted_token(login: Login) -> dict[str, str]:
    """Returns the variable that gives Helm a token for which a plugin may have prompted, as Helm has no terminal.

    A token that could expire while Helm runs is not passed on, because Helm could not renew it.
    """
    credential = login.credentials.latest
    if credential.prompted and not credential.key_pair and credential.expires > time.time() + TIMEOUT:
        return {"HELM_KUBETOKEN": credential.authorization.removeprefix("Bearer ")}
    return {}


def affected_objects(context: RepairContext, release: Json, *hook_events: str) -> list[ObjectId]:
    """Returns every object that Helm may write or delete for this record. Raises if Helm would fail on the record."""
    home = context.view.release.namespace
    if text(release, "namespace") not in ("", home) or text(release, "name") != context.view.release.name:
        raise CannotRepair("its record names another namespace or release, which Helm's command cannot work with")
    if not context.request.outside_namespace:
        require_one_reading(release)
    manifests = [text(release, "manifest"), *hook_manifests(release, *hook_events)]
    objects = [item.declared for manifest in manifests for item in manifest_objects(manifest)]
    unserved = {f"{o.kind} ({o.api_version})" for o in objects if not context.discovery.serves(o.api_version, o.kind)}
    if unserved:
        raise CannotRepair(f"the cluster does not serve {some(sorted(unserved))}, so Helm would stop halfway")
    return [context.discovery.locate(obj, home)[0] for obj in objects]
