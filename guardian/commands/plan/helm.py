"""Has the user's Helm render the candidate. Helm's output holds values, and so can its errors, so neither is shown."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from guardian.commands.plan.arguments import Arguments
from guardian.commands.plan.model import CannotTell, Risk, WouldFail
from guardian.core import ids
from guardian.core.errors import GuardianError
from guardian.core.fields import Json, text
from guardian.helm.document import BadManifest
from guardian.helm.manifest import split
from guardian.helm.objects import manifest_objects

_STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_ONLY_FOR_UPGRADES = (
    *("install", "cleanup-on-fail", "history-max", "server-side", "atomic"),  # Helm 4.0 installs lack --atomic.
    *("reset-values", "reuse-values", "reset-then-reuse-values"),
)
_POST_RENDERER = ("post-renderer", "post-renderer-args")
_READ_IT = "Helm's message can quote values. To read it, run the same helm command with --dry-run=server."
_ERROR = re.compile(r"^Error: (?:[A-Z]+ FAILED: )?(.*)", re.MULTILINE | re.DOTALL)
_BAD_FLAG = re.compile(r'unknown flag: (--[\w-]+)|invalid argument .* for "(?:-\w, )?(--[\w-]+)" flag')
_EXCLUSIVE = re.compile(r"if any flags in the group \[([\w -]+)\] are set none")
_UNBUILT = re.compile(
    r"unable to build kubernetes objects|current release manifest contains removed"
    r"|\[?(?:resource mapping not found|unable to (?:recognize|decode)|error (?:validating|parsing))"
)
_UNSERVED = re.compile(r'no matches for kind "(\w{1,63})" in version "([\w./-]{1,253})"')
_RIGHT = re.compile(r'is forbidden: User "[^"]*" cannot (\w+) resource "([\w./-]+)"')
_TEMPLATE = re.compile(
    r"(?:(?:execution|parse) error at \(|template: |YAML parse error on )?([\w./-]+/templates/[\w./-]+(?::\d+)?)"
)
_NO_DEPENDENCY = re.compile(r"(?i:an error occurred while checking for chart dep)|found in Chart.yaml")
# How each of Helm's other refusals begins, and what it means.
_REFUSALS = {
    r"values don't meet the specifications": "The values do not fit the chart's schema.",
    r"chart requires kubeVersion": "The chart's kubeVersion excludes this cluster.",
    r"failed (to parse|parsing)": "The values cannot be parsed.",
    _NO_DEPENDENCY.pattern: "The chart lacks a dependency.",
    r"validation: |cannot load |Chart.yaml file is missing|\w+ charts are not installable": "The chart is not valid.",
    r"error while (running post render|parsing post render)": "The post-renderer fails.",
    r"release name ": "The release's name is not valid.",
    r"user supplied labels": "--labels has a label that Helm reserves.",
    _UNBUILT.pattern: "The chart renders something that is no valid object.",
}
_NOT_FOUND = re.compile(r"path .* not found|repo .* not found|non-absolute URLs|open .*: no such file")


class Unserved(WouldFail):
    """Helm's dry run stopped at kinds that the cluster does not serve."""


class Helm:
    """The Helm of GUARDIAN_HELM or the PATH, with the user's arguments and environment. It is never let to write."""

    def __init__(self, arguments: Arguments) -> None:
        wanted = os.environ.get("GUARDIAN_HELM") or "helm"
        if (program := shutil.which(wanted)) is None:
            raise GuardianError(f"a plan runs Helm, and {wanted!r} is not found; put it on PATH or set GUARDIAN_HELM")
        self._program, self._arguments = program, arguments
        self._input = sys.stdin.buffer.read() if set(_STDIN) & set(arguments.files) else b""
        self.variables = {"HELM_DEBUG": "false"}

    @cached_property
    def version(self) -> tuple[int, int]:
        found = re.match(r"v(\d+)\.(\d+)", self._run("version", "--short"))
        if not found or not (3, 13) <= (version := (int(found[1]), int(found[2]))) < (5, 0):
            raise CannotTell("A plan needs Helm 3.13 or newer, or Helm 4.")
        return version

    def namespace(self) -> str:
        if given := self._arguments.value("namespace"):
            return given
        options = self._arguments.options
        cluster = (f"--{name}={value}" for name, value in options if name.startswith(("kube", "namespace")))
        return self._run("env", "HELM_NAMESPACE", *cluster).strip()

    def check_flags(self) -> None:
        """Raises if this Helm lacks one of the flags. It parses them before it prints its help."""
        self._run(self._arguments.verb, "--help", *self._arguments.words())

    def dry_run(self) -> Json:
        """Returns the record that an install or upgrade would store."""
        # Helm would stop at the first object that the release does not own. The plan names them all.
        adopt = ["--take-ownership"] if self.version >= (3, 17) else []
        words = self._arguments.words(*(["take-ownership"] if adopt else []))
        return self._record(self._arguments.verb, "--dry-run=server", *adopt, *words)

    def _unchecked_install(self) -> Json:
        """Returns an install's record for its chart and values, or nothing. Its manifest is not to be trusted."""
        # Helm 3 always checks a manifest's kinds, so it is given an empty manifest.
        emptied = ["--post-renderer=echo", "--post-renderer-args=#"] if self.version < (4, 0) else []
        words = self._arguments.words(*_ONLY_FOR_UPGRADES, *_POST_RENDERER)
        try:
            return self._record("install", "--dry-run=client", *emptied, *words)
        except (WouldFail, CannotTell):  # The chart cannot be rendered without the cluster.
            return {}

    def _record(self, verb: str, *words: str) -> Json:
        printed = self._run(verb, "--output=json", *words)
        try:
            record: Json = json.loads(printed[printed.find("\n{") + 1 :])  # A download may be reported before it.
        except ValueError:
            raise CannotTell("Helm's dry run printed no record.") from None
        return record

    def template(self, capabilities: Sequence[str]) -> Json:
        """Returns the record that an install would store. No kind need be served."""
        printed = self._template(*capabilities, *self._arguments.words(*_ONLY_FOR_UPGRADES))
        return self._unchecked_install() | _as_record(printed)

    def crds(self, capabilities: Sequence[str]) -> dict[ids.ObjectId, Json]:
        """Returns the CRDs of an install's manifest and of each crds/, which an install does not post-render."""
        words = self._arguments.words(*_ONLY_FOR_UPGRADES, *_POST_RENDERER, "no-hooks")
        found: dict[ids.ObjectId, Json] = {}
        for source in split(self._template("--include-crds", "--no-hooks", *capabilities, *words)):
            with suppress(BadManifest):  # as in a record's crds/
                items = manifest_objects(source) if ids.CRD.kind in source else []
                found |= {ids.ObjectId(*ids.CRD, "", obj.name): body for obj, body in items if obj.kind == ids.CRD.kind}
        return found

    def _template(self, *words: str) -> str:
        self.require_no_pipe()
        # Only Helm 3 can let `lookup` work without checking the kinds.
        flags = ["--dry-run=server"] if self.version < (4, 0) else []
        try:
            return self._run("template", *flags, *words)
        except WouldFail:  # The dry run has rendered this chart, so the install would.
            raise CannotTell("The chart cannot be rendered by helm template, which a plan of its CRDs needs.") from None

    def require_no_pipe(self) -> None:
        """Raises unless Helm can read the values a second time."""
        if any(os.path.exists(name) and not os.path.isfile(name) for name in {*self._arguments.files} - {*_STDIN}):
            raise CannotTell("This chart must be rendered again, and a pipe can be read once. Pass it with -f -.")

    def _run(self, *words: str) -> str:
        try:
            done = subprocess.run(
                [self._program, *words],
                input=self._input,
                capture_output=True,
                env={**os.environ, **self.variables},
                close_fds=False,  # for -f <(...)
            )
        except OSError as error:
            raise GuardianError(f"cannot run {self._program}: {error.strerror}") from None
        if done.returncode:
            raise read_error(done.stderr.decode(errors="replace"), would_fetch=self._arguments.has("dependency-update"))
        return str(done.stdout, errors="replace")


def _as_record(printed: str) -> Json:
    """A post-renderer may have dropped the comments that name each document's source."""
    manifest, hooks = "", []
    for source in split(printed):
        if "apiVersion" not in source:  # A download may be reported first.
            continue
        bodies = [body for _, body in manifest_objects(source)] if ids.HOOK in source else []
        if marked := [body for body in bodies if _marks(body, ids.HOOK)]:
            events, policies = _marks(marked[0], ids.HOOK), _marks(marked[0], "helm.sh/hook-delete-policy")
            weight = "".join(_marks(marked[0], "helm.sh/hook-weight"))
            hook = {"name": text(marked[0], "metadata", "name"), "manifest": source, "events": events}
            hooks.append(hook | {"delete_policies": policies, "weight": _weight(weight)})
        else:
            manifest += f"---{source}"
    return {"version": 1, "manifest": manifest, "hooks": hooks}


def _marks(body: Json, annotation: str) -> list[str]:
    return re.findall(r"[^,\s]+", text(body, "metadata", "annotations", annotation).lower())


def _weight(written: str) -> int:
    return int(written) if re.fullmatch(r"[-+]?[0-9]{1,18}", written) else 0


def read_error(stderr: str, *, would_fetch: bool = False) -> Exception:
    """Returns what Helm's error means. It is matched from its start, since a value could imitate any later part."""
    error = found[1] if (found := _ERROR.search(stderr)) else ""
    if flag := _BAD_FLAG.match(error):
        return GuardianError(f"this Helm does not accept {flag[1] or f'that value of {flag[2]}'} here")
    if group := _EXCLUSIVE.match(error):
        flags = " and ".join(f"--{name}" for name in group[1].split())
        return WouldFail(Risk("invalid", None, f"Helm does not take {flags} together.", "Leave one of them out."))
    if would_fetch and _NO_DEPENDENCY.match(error):  # Helm updates the dependencies only if one is missing.
        return CannotTell("The chart lacks a dependency, and a plan changes no file. First run helm dependency update.")
    if _NOT_FOUND.match(error):
        return GuardianError("Helm cannot find the chart, its repository or a file of values")
    if right := _RIGHT.search(error):
        return CannotTell(f"Helm's dry run needs the right to {right[1]} {right[2]}.")
    if template := _TEMPLATE.match(error):
        return WouldFail(Risk("render", None, f"The template {template[1]} cannot be rendered.", _READ_IT))
    if _UNBUILT.match(error) and (kinds := dict.fromkeys(_UNSERVED.findall(error))):
        is_old = "current release manifest" in error[:80]
        return Unserved(*(unserved(None, f"{kind} in {version}", is_old=is_old) for kind, version in kinds))
    if " exists and cannot be imported into the current release" in error:
        return WouldFail(Risk("not-owned", None, "An object exists that the release does not own.", _READ_IT))
    for start, meaning in _REFUSALS.items():
        if re.match(start, error):
            return WouldFail(Risk("render", None, meaning, _READ_IT))
    return CannotTell(f"Helm's dry run failed. {_READ_IT}")


def unserved(obj: ids.ObjectId | None, what: str, *, is_old: bool) -> Risk:
    if is_old:
        message = f"The current manifest has {what}, which the cluster does not serve."
        return Risk("unserved-api", obj, message, "First run guardian repair, which maps the manifest to served APIs.")
    message = f"The new manifest has {what}, which the cluster does not serve."
    return Risk("unserved-api", obj, message, "Use an apiVersion that is served, or install its CRD first.")
