"""The options that commands share."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from guardian.cli import completion
from guardian.cli.session import Session
from guardian.model.ids import NAMESPACE_FORM, RELEASE_FORM
from guardian.model.selector import parse_selector
from guardian.model.times import parse_duration

Command = Callable[..., None]


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """Returns a click option that can also be set as GUARDIAN_<NAME>."""
    name = next(name for name in names if name.startswith("--"))[2:].partition("/")[0]
    return click.option(*names, envvar=f"GUARDIAN_{name.upper().replace('-', '_')}", show_default=True, **settings)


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


def release_name(name: str) -> str:
    if not RELEASE_FORM.fullmatch(name):
        raise ValueError(f"{name!r} is not a release's name" + ("; give the namespace with -n" if "/" in name else ""))
    return name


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

_SHARED = (
    option(
        "-n",
        "--namespace",
        multiple=True,
        callback=checked(_namespaces),
        metavar="NAME",
        help="The namespace of Helm's records. Repeatable. [default: all]",
    ),
    option("-A", "--all-namespaces", is_flag=True, help="All namespaces, whatever -n says."),
    option(
        "--kubeconfig",
        type=click.Path(readable=False),
        metavar="FILE",
        help="The kubeconfig to use. [default: as kubectl finds it]",
    ),
    option(
        "--context",
        "--kube-context",
        metavar="NAME",
        shell_complete=completion.contexts,
        help="The kubeconfig's context.",
    ),
    option(
        "--cluster-name",
        callback=checked(_cluster_name),
        metavar="NAME",
        help="What alerts and reports call this cluster. [default: the daemon's name for it, or a short id]",
    ),
    option("--rules", type=click.Path(path_type=Path), help="A rules file, or a folder of them."),
    option(
        "--state",
        type=click.Path(readable=False),
        default="auto",
        metavar="WHERE",
        help="Where the guardian keeps its memory: cluster:NAMESPACE, a file's path, none or auto.",
    ),
)


def shared(command: Command) -> Command:
    """Adds the shared options, and hands them to the command as a Session."""

    @wraps(command)
    def with_session(
        namespace: tuple[str, ...],
        all_namespaces: bool,
        kubeconfig: str | None,
        context: str | None,
        rules: Path | None,
        state: str,
        cluster_name: str | None,
        **rest: Any,
    ) -> None:
        namespaces = () if all_namespaces else namespace
        session = Session(namespaces, kubeconfig, context, rules, state or "auto", cluster_name or "", all_namespaces)
        click.get_current_context().call_on_close(session.close)
        command(session, **rest)

    result: Command = with_session
    for decorate in reversed(_SHARED):
        result = decorate(result)
    return result
