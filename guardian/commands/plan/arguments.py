"""Reads Helm's command line as Helm does."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from guardian.commands.plan.model import CannotTell, Flags, Verb
from guardian.core.errors import GuardianError

_SHORT = {"f": "values", "g": "generate-name", "i": "install", "l": "labels", "n": "namespace", "o": "output"}
# These lead to another server or user than the kubeconfig's, as do their variables.
OTHER_LOGIN = {
    "kube-apiserver": "HELM_KUBEAPISERVER",
    "kube-as-group": "HELM_KUBEASGROUPS",
    "kube-as-user": "HELM_KUBEASUSER",
    "kube-ca-file": "HELM_KUBECAFILE",
    "kube-tls-server-name": "HELM_KUBETLS_SERVER_NAME",
    "kube-token": "HELM_KUBETOKEN",
}
_WITH_VALUE = {
    *OTHER_LOGIN,
    *("burst-limit", "ca-file", "cascade", "cert-file", "color", "colour", "content-cache", "description"),
    *("history-max", "key-file", "keyring", "kube-context", "kubeconfig", "labels", "name-template", "namespace"),
    *("output", "password", "post-renderer", "post-renderer-args", "qps", "registry-config", "repo"),
    *("repository-cache", "repository-config", "set", "set-file", "set-json", "set-literal", "set-string", "timeout"),
    *("username", "values", "version"),
}
_SWITCHES = {
    *("atomic", "cleanup-on-fail", "create-namespace", "debug", "dependency-update", "devel", "dry-run", "enable-dns"),
    *("disable-openapi-validation", "force", "force-conflicts", "force-replace", "generate-name", "hide-notes"),
    *("hide-secret", "ignore-not-found", "insecure-skip-tls-verify", "install", "keep-history", "no-hooks"),
    *("pass-credentials", "plain-http", "render-subchart-notes", "replace", "reset-then-reuse-values", "reset-values"),
    *("reuse-values", "rollback-on-failure", "server-side", "skip-crds", "skip-schema-validation", "take-ownership"),
    *("verify", "wait", "wait-for-jobs"),
}
# These would switch the dry run off, change what it prints, or write into the chart's directory.
_NOT_PASSED_ON = ("dry-run", "output", "debug", "hide-secret", "dependency-update")
_WAITING = ("wait", "atomic", "rollback-on-failure")
_TRUE = (None, "1", "t", "T", "true", "TRUE", "True")


@dataclass(frozen=True, repr=False)
class Arguments:
    """What the user would give Helm. It holds values."""

    verb: Verb
    operands: tuple[str, ...]
    options: tuple[tuple[str, str | None], ...]  # by their long names; a bare switch has no value

    def value(self, name: str, variable: str = "") -> str:
        """Returns a flag's value, or its variable's. Even an empty flag overrides the variable."""
        return dict(self.options).get(name, os.getenv(variable)) or ""

    def has(self, name: str) -> bool:
        """Whether this switch is on."""
        return dict(self.options).get(name, "false") in _TRUE

    @property
    def release(self) -> str:
        """The release's name, which is empty if Helm is to make one up."""
        return "" if self.verb is Verb.INSTALL and len(self.operands) == 1 else self.operands[0]

    @property
    def files(self) -> list[str]:
        """The files that Helm reads values from."""
        lists = (value or "" for name, value in self.options if name in ("values", "set-file"))
        return [entry.rpartition("=")[2].strip() for each in lists for entry in each.split(",")]

    @property
    def flags(self) -> Flags:
        labels = (pair for name, value in self.options if name == "labels" for pair in (value or "").split(","))
        return Flags(
            force_replace=self.has("force") or self.has("force-replace"),
            force_conflicts=self.has("force-conflicts"),
            take_ownership=self.has("take-ownership"),
            no_hooks=self.has("no-hooks"),
            create_namespace=self.has("create-namespace"),
            skip_crds=self.has("skip-crds"),
            keep_history=self.has("keep-history"),
            waits=any(map(self.has, _WAITING)) or self.value("wait") in ("watcher", "legacy"),
            labels=dict(pair.strip('"').partition("=")[::2] for pair in labels),
        )

    def words(self, *without: str) -> list[str]:
        """Returns the arguments with each flag as one word, so that none can swallow a flag that the plan adds."""
        options = (each for each in self.options if each[0] not in (*_NOT_PASSED_ON, *without))
        flags = [f"--{name}" if value is None else f"--{name}={value}" for name, value in options]
        return [*flags, "--", *self.operands]


def parse(verb: Verb, words: Sequence[str]) -> Arguments:
    """An error names a flag at most, since any other word could be a value."""
    operands: list[str] = []
    options: list[tuple[str, str | None]] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            operands += rest
        elif word == "-" or not word.startswith("-"):
            operands.append(word)
        else:
            for name, value in _flags_in(word):
                # --server-side is a switch only for an install.
                takes_value = name in _WITH_VALUE or (name == "server-side" and verb is not Verb.INSTALL)
                if takes_value and value is None and (value := next(rest, None)) is None:
                    raise GuardianError(f"--{name} needs a value")
                options.append((name, value))
    arguments = Arguments(verb, tuple(operands), tuple(options))
    _require_operands(arguments)
    _require_choices(arguments)
    return arguments


def _flags_in(word: str) -> Iterator[tuple[str, str | None]]:
    if word.startswith("--"):
        name, equals, value = word[2:].partition("=")
        if name == "allow":
            raise GuardianError("--allow goes before the operation, since all that follows it is Helm's")
        if name not in _WITH_VALUE | _SWITCHES:
            raise CannotTell(f"The plan cannot tell what --{name} would do.")
        yield name, value if equals else None
        return
    name, rest = _SHORT.get(word[1], ""), word[2:]
    if not name:
        raise CannotTell(f"The plan cannot tell what {word[:2]} would do.")
    if name in _WITH_VALUE or rest.startswith("="):
        yield name, rest.removeprefix("=") if rest else None
    else:
        yield name, None
        yield from _flags_in(f"-{rest}") if rest else ()


def _require_choices(arguments: Arguments) -> None:
    """Helm never gets to check these: a plan passes on no --output, and runs no rollback or uninstall."""
    given = dict(arguments.options)
    if given.get("output") == "markdown":
        raise GuardianError("-o markdown goes before the operation, since all that follows it is Helm's")
    if given.get("cascade", "orphan") not in ("background", "foreground", "orphan"):
        raise GuardianError("--cascade takes background, foreground or orphan")
    if arguments.verb is Verb.ROLLBACK and given.get("server-side", "auto") not in ("auto", "true", "false"):
        raise GuardianError("--server-side takes auto, true or false")


def _require_operands(arguments: Arguments) -> None:
    verb, operands = arguments.verb, arguments.operands
    is_unnamed = verb is Verb.INSTALL and (arguments.has("generate-name") or arguments.value("name-template"))
    if verb is Verb.UNINSTALL:
        fits, wanted = len(operands) == 1, "one release"
    elif verb is Verb.ROLLBACK:
        fits = len(operands) == 1 or (len(operands) == 2 and operands[1].isdecimal() and len(operands[1]) < 10)
        wanted = "a release, and at most a revision's number"
    else:
        fits, wanted = len(operands) == (1 if is_unnamed else 2), "a release and a chart"
    if not fits:
        raise GuardianError(f"plan {verb} takes {wanted}")
