"""The options that commands share."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from guardian.commands.session import Session
from guardian.core.errors import GuardianError
from guardian.core.ids import NAMESPACE_FORM, RELEASE_FORM
from guardian.core.selector import parse_selector
from guardian.core.times import parse_duration
from guardian.kube.kubeconfig import context_names, existing_files, search_path

# A variable that is left in a shell must not make a command do more harm than was typed.
_ONLY_TYPED = (
    "action",
    "allow_removal",
    "drop_backup",
    "force",
    "lift",
    "no_hooks",
    "outside_namespace",
    "show_values",
    "volumes",
    "yes",
)


def contexts(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    names: set[str] = set()
    for file in existing_files(search_path(ctx.params.get("kubeconfig"))):
        if file.is_file():  # reading a pipe could hang the shell
            names.update(context_names(file))
    return sorted(name for name in names if name and name.startswith(incomplete) and name.isprintable())


Command = Callable[..., None]


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """Returns a click option that can also be set as GUARDIAN_<NAME>, by each of its long names."""
    variables = [_variable(name[2:].partition("/")[0]) for name in names if name.startswith("--")]
    return click.option(*names, envvar=variables, show_default=True, **settings)


def _variable(name: str) -> str:
    return f"GUARDIAN_{name.upper().replace('-', '_')}"


def is_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def _refuse_harmful_variables(values: Mapping[str, object]) -> None:
    """Ignoring the variable would not be safe either: without --lift or --action, a command does something else."""
    for name in _ONLY_TYPED:
        if values.get(name) and not is_typed(name):
            flag = f"--{name.replace('_', '-')}"
            raise GuardianError(
                f"{_variable(name)} is set, but {flag} counts only if it is typed; type it, or unset that"
            )


def checked(parse: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> object:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def output_in(*more: str) -> Callable[[Command], Command]:
    formats = click.Choice(["table", "json", "yaml", *more], case_sensitive=False)
    return option("-o", "--output", type=formats, default="table", help="The format of the result.")


def _namespaces(values: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip() for value in values for name in value.split(",")]
    for name in names:
        if not NAMESPACE_FORM.fullmatch(name):
            raise ValueError(f"{name!r} is not a namespace's name")
    return tuple(dict.fromkeys(names))


def release_name(text: str, form: re.Pattern[str] = RELEASE_FORM) -> str:
    """Accepts NAME or NAMESPACE/NAME."""
    namespace, slash, name = text.rpartition("/")
    if not form.fullmatch(name) or (slash and not NAMESPACE_FORM.fullmatch(namespace)):
        raise ValueError(f"{text!r} is not a release's name, which is NAME or NAMESPACE/NAME")
    return text


def _scope_of(releases: Collection[str], namespaces: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the namespaces to look in, given those of -n and any that the releases are written with."""
    written = tuple(dict.fromkeys(release.rpartition("/")[0] for release in releases))
    for namespace in filter(None, written):
        if namespaces and namespace not in namespaces and is_typed("namespace"):
            raise click.UsageError(f"a release is written with the namespace {namespace}, which -n leaves out")
    if written and all(written):
        return written
    return namespaces and tuple(dict.fromkeys([*namespaces, *filter(None, written)]))


def _cluster_name(text: str) -> str:
    if text and not re.fullmatch(r"\w[-\w.:/@+ ]{0,99}", text):
        raise ValueError("a cluster's name has at most 100 letters, digits, spaces and any of - _ . : / @ +")
    return text.strip()


def label_selector(text: str) -> str:
    parse_selector(text)
    return text


duration = checked(parse_duration)
release = click.argument("release", callback=checked(release_name))
optional_release = click.argument("release", required=False, callback=checked(release_name))
selector = option("-l", "--selector", callback=checked(label_selector), help="Only releases whose labels match.")
output = output_in()
yes = option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")

_SHARED = {
    "namespace": partial(
        option,
        "-n",
        "--namespace",
        multiple=True,
        callback=checked(_namespaces),
        metavar="NAME",
        help="The namespace of Helm's records. Repeatable. [default: all]",
    ),
    "all-namespaces": partial(option, "-A", "--all-namespaces", is_flag=True, help="All namespaces, whatever -n says."),
    "kubeconfig": partial(
        option,
        "--kubeconfig",
        type=click.Path(readable=False),
        metavar="FILE",
        help="The kubeconfig to use. [default: as kubectl finds it]",
    ),
    "context": partial(
        option,
        "--context",
        "--kube-context",
        metavar="NAME",
        shell_complete=contexts,
        help="The kubeconfig's context.",
    ),
    "cluster-id": partial(
        option, "--cluster-id", metavar="ID", help="Refuse to run in any other cluster. A daemon's hints have it."
    ),
    "cluster-name": partial(
        option,
        "--cluster-name",
        callback=checked(_cluster_name),
        metavar="NAME",
        help="What alerts and reports call this cluster. [default: the daemon's name for it, or a short id]",
    ),
    "rules": partial(option, "--rules", type=click.Path(path_type=Path), help="A rules file, or a folder of them."),
    "state": partial(
        option,
        "--state",
        type=click.Path(readable=False),
        default="auto",
        metavar="WHERE",
        help="The store, where the guardian keeps what it remembers: cluster:NAMESPACE, a file's path, none or auto.",
    ),
}


def shared(command: Command, unused: tuple[str, ...] = ()) -> Command:
    """Adds the shared options, and hands them to the command as a Session."""

    @wraps(command)
    def with_session(
        namespace: tuple[str, ...],
        all_namespaces: bool,
        kubeconfig: str | None,
        context: str | None,
        rules: Path | None,
        state: str,
        cluster_id: str | None,
        cluster_name: str | None,
        **rest: Any,
    ) -> None:
        _refuse_harmful_variables(rest)
        typed_all = all_namespaces and is_typed("all_namespaces")
        namespaces = () if typed_all or (all_namespaces and not is_typed("namespace")) else namespace
        if one := rest.get("release"):
            rest["release"] = one.rpartition("/")[2]
        namespaces = _scope_of([one] if one else rest.get("releases", ()), namespaces)
        session = Session(namespaces, kubeconfig, context, rules, state or "auto", cluster_name or "", typed_all)
        session.has_memory = "state" not in unused
        click.get_current_context().call_on_close(session.close)
        if cluster_id:
            session.require_cluster(cluster_id)
        command(session, **rest)

    result: Command = with_session
    for name, make in reversed(_SHARED.items()):
        result = make(hidden=name in unused)(result)
    return result


def shared_except(*unused: str) -> Callable[[Command], Command]:
    """Like `shared`, but the help leaves out these options. They are accepted, so that one line suits each command."""
    return partial(shared, unused=unused)
