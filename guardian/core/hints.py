"""Builds commands for a user to paste into bash or zsh. None has a comment, which zsh would pass on as arguments."""

import re
import shlex
from collections.abc import Sequence

from guardian.core.frozen import frozen
from guardian.core.ids import Cluster, ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.repair import Permit
from guardian.core.text import printable

OF_THE_CHART = "app.kubernetes.io/name=helm-guardian"


class RepairCommand(str):
    """A `guardian repair` command that knows which permits it passes."""

    permits: tuple[Permit, ...] = ()


@frozen
class Hints:
    context: str = ""
    kubeconfig: str = ""
    state: str = ""  # only if the user chose one
    cluster: Cluster = Cluster()

    def helm(self, memory: Memory, verb: str, *arguments: object) -> str:
        words = ["helm", *verb.split(), _operand(memory.release.name), *arguments, "-n", memory.release.namespace]
        return ("HELM_DRIVER=configmap " if memory.observed.driver == "configmap" else "") + self._line(
            words, "--kube-context"
        )

    def kubectl(self, verb: str, obj: ObjectId, *arguments: str) -> str:
        kind = obj.kind.lower() + (f".{obj.group}" if obj.type.custom else "")
        namespace = ["-n", obj.namespace] if obj.namespace else []
        return self._line(["kubectl", verb, _operand(f"{kind}/{obj.name}"), *arguments, *namespace], "--context")

    def piped(self, *arguments: str) -> str:
        """Returns a kubectl command that reads objects from a pipe."""
        return self._line(["kubectl", *arguments, "-f", "-"], "--context")

    def pods(self, namespace: str) -> str:
        return self._line(["kubectl", "get", "pods", "-n", namespace], "--context")

    def logs(self, namespace: str) -> str:
        """Returns the command that shows the daemon's log."""
        return self._line(["kubectl", "logs", "-l", OF_THE_CHART, "--tail=50", "-n", namespace], "--context")

    def webhooks(self) -> str:
        return self._line(["kubectl", "describe", "validatingwebhookconfigurations", "-l", OF_THE_CHART], "--context")

    def guardian(self, verb: str, release: ReleaseId, *arguments: str) -> str:
        return self.for_all(verb, [release.namespace], _operand(release.name), *arguments)

    def repair(self, release: ReleaseId, *flags: str) -> RepairCommand:
        command = RepairCommand(self.guardian("repair", release, *flags))
        command.permits = tuple(permit for permit in Permit if permit in flags)
        return command

    def for_all(self, verb: str, namespaces: Sequence[str], *arguments: str) -> str:
        """Returns a guardian command for these namespaces, or with none for the whole cluster."""
        scope = ["-n", ",".join(namespaces)] if namespaces else ["-A"]
        state = ["--state", self.state] if self.state else []
        # A pod cannot know what its cluster's context is called in the reader's kubeconfig.
        cluster = ["--cluster-id", self.cluster.id] if self.cluster.id and not self.context else []
        return self._line(["guardian", verb, *arguments, *scope, *state, *cluster], "--context")

    def _line(self, words: list[object] | list[str], context_flag: str) -> str:
        cluster = [context_flag, self.context] if self.context else []
        cluster += ["--kubeconfig", self.kubeconfig] if self.kubeconfig else []
        return " ".join(_quoted(printable(str(word), 400)) for word in (*words, *cluster))


def _quoted(word: str) -> str:
    """zsh replaces =NAME with a program's path at the start of a word and, with some options, after = or a colon."""
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted == word and re.search(r"(^|[=:])=", word) else quoted


def _operand(word: str) -> str:
    """Strips leading dashes. No real name has one, and a forged name must not become a flag."""
    return word.lstrip("-")
