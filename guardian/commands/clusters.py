"""--contexts: runs a command that only reads in many clusters at once, and shows the results side by side."""

import copy
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import click

from guardian.commands import options, render
from guardian.commands.main import ERROR
from guardian.commands.session import Session
from guardian.core.errors import GuardianError, describe_bug
from guardian.core.fields import Json, text
from guardian.core.ids import API_VERSION
from guardian.core.report import Report, report_json
from guardian.core.text import printable, some
from guardian.core.view import Gap
from guardian.kube.api import Api
from guardian.kube.identity import identify
from guardian.kube.kubeconfig import existing_files, search_path
from guardian.kube.login import log_in
from guardian.rules.match import fits
from guardian.store.base import Store

_RESULTS = {0: "ok", 1: "attention", ERROR: "unknown"}  # by exit code


@dataclass
class _Run:
    """The command in one cluster."""

    context: str
    output: render.Output = field(default_factory=render.Output)
    code: int = ERROR
    error: str = ""


def unread_report(context: str, error: object) -> Report:
    return Report(context, time.time(), "none", unknown=(Gap("the cluster", str(error)),))


def side_by_side(
    verdict_line: int = -1, unread: Callable[[str, str], Json] = lambda *why: report_json(unread_report(*why))
) -> Callable[[options.Command], options.Command]:
    """Adds --contexts to a command. Put it below `shared`.

    `verdict_line` is the line of the command's text that sums it up. `unread` makes the JSON of a context that failed.
    """

    def decorate(command: options.Command) -> options.Command:
        # No variable sets it, or that would widen a pasted hint which names one context.
        @click.option(
            "--contexts",
            "globs",
            multiple=True,
            metavar="GLOB",
            shell_complete=options.contexts,
            help="Every matching context of the kubeconfig, side by side. Repeatable.",
        )
        @wraps(command)
        def in_each(session: Session, globs: tuple[str, ...], output: str, **rest: Any) -> None:
            if not globs:
                return command(session, output=output, **rest)
            _refuse_options_for_one_cluster(session, output)
            runs = _run_all(session, globs, lambda own: command(own, output=output, **rest))
            if output == "table":
                _show(runs, verdict_line)
            else:
                _dump(runs, output, unread)
            codes = {run.code for run in runs}
            raise click.exceptions.Exit(1 if 1 in codes else max(codes))

        return in_each

    return decorate


def _refuse_options_for_one_cluster(session: Session, output: str) -> None:
    given = {
        "--context": options.is_typed("context"),
        "--cluster-name": options.is_typed("cluster_name"),
        "--cluster-id": click.get_current_context().params["cluster_id"],
        "A state file": session.state not in ("auto", "none") and not session.state.startswith("cluster:"),
        "-o junit": output == "junit",
    }
    for what, is_given in given.items():
        if is_given:
            raise click.UsageError(f"{what} is for one cluster, and cannot be used with --contexts")


def _run_all(session: Session, globs: tuple[str, ...], command: Callable[[Session], None]) -> list[_Run]:
    """Each cluster has a thread, so that no dead one stands in a queue before the others."""
    from guardian.kube.loader import Kubeconfig

    search = search_path(session.kubeconfig)
    files = existing_files(search)
    if any(file.is_fifo() for file in files):
        raise GuardianError(f"the kubeconfig {search} is a pipe, and --contexts must read it more than once")
    config = Kubeconfig(files)
    contexts, users = config.entries("context"), config.entries("user")
    names = sorted(filter(None, contexts))
    for glob in globs:
        if not any(fits((glob,), name) for name in names):
            raise GuardianError(f"no context of {search} matches {glob!r} (it has: {some(names, 20) or 'none'})")
    session.rules(Store())  # A mistake in --rules is reported once, and before any cluster is asked.
    parent = click.get_current_context()
    # Two contexts of one cluster share its state file. At the same time, one would show the other's verdict and hints.
    turns: dict[str, threading.Lock] = {}

    def work(run: _Run) -> None:
        own = copy.deepcopy(session)
        own.context, own.cluster_name = run.context, ""
        try:
            with render.captured(run.output), click.Context(parent.command, parent) as ctx:
                ctx.call_on_close(own.close)
                own.api = _connect(own.kubeconfig, run.context, users.get(text(contexts[run.context], "user"), {}))
                cluster = identify(own.api)
                with turns.setdefault(cluster.uid or cluster.fingerprint, threading.Lock()):
                    command(own)
            run.code = 0
        except click.exceptions.Exit as end:
            run.code = end.exit_code
        except GuardianError as error:
            run.error = str(error)
        except Exception as error:
            run.error = describe_bug(error)

    runs = [_Run(name) for name in names if fits(globs, name)]
    threads = [threading.Thread(target=work, args=(run,), daemon=True) for run in runs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return runs


def _connect(kubeconfig: str | None, context: str, user: Json) -> Api:
    """A plugin's prompt does not say which cluster asks, so the guardian says it first."""
    from guardian.kube import providers

    if not ("exec" in user and providers.has_terminal()):
        return Api(log_in(kubeconfig, context))
    with providers.TERMINAL:
        click.echo(printable(f"Logging in to {context}"), err=True)
        return Api(log_in(kubeconfig, context))


def _show(runs: list[_Run], verdict_line: int) -> None:
    rows = []
    for run in runs:
        lines = run.output.lines
        if lines:
            render.say(render.bold(f"== {run.context} =="), *lines, "")
        _show_notes(run)
        rows.append((run.context, _RESULTS[run.code], run.error or click.unstyle(lines[verdict_line])))
    render.say(*render.table(("CONTEXT", "RESULT", "SUMMARY"), rows))


def _dump(runs: list[_Run], output: str, unread: Callable[[str, str], Json]) -> None:
    reports = [
        (run.output.document or unread(run.context, run.error)) | {"exitCode": run.code, "error": run.error or None}
        for run in runs
    ]
    render.dump({"apiVersion": API_VERSION, "clusters": reports}, output)
    for run in runs:
        _show_notes(run)
        if run.error:
            render.note(f"{run.context}: {run.error}")


def _show_notes(run: _Run) -> None:
    for note in run.output.notes:
        render.note(f"{run.context}: {note}")
