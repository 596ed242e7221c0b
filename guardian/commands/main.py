"""The `guardian` command. Each subcommand is a module, imported only when it is used."""

import gc
import importlib
import os
import sys
from typing import Any

import click

from guardian import __version__
from guardian.core.errors import GuardianError, describe_bug
from guardian.core.text import printable

# Each command, and its module.
_COMMANDS = {
    "status": "status",
    "check": "check",
    "plan": "plan.command",
    "wait": "wait",
    "list": "list",
    "explain": "explain.command",
    "diff": "diff.command",
    "history": "history",
    "repair": "repair",
    "silence": "silence",
    "forget": "forget",
    "backup": "backup",
    "rules": "rules",
    "run": "run",
}
ERROR = 2
# Imports and scans make a great many objects, and next to no cycles. The daemon sets a lower threshold.
_GC_THRESHOLD = 2_000_000


def examples(*arguments: str) -> str:
    """Returns the end of a command's help. The first line's mark keeps click from wrapping the others."""
    return "\b\nExamples:\n" + "\n".join(f"  guardian {line}" for line in arguments)


def complain(error: object) -> None:
    lines = [printable(line) for line in str(error).split("\n")]
    click.echo("\n".join(lines) if len(lines) > 1 else f"guardian: {lines[0]}", err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _COMMANDS.get(cmd_name)
        return importlib.import_module(f"guardian.commands.{module}").command if module else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each command's summary, where click would cut it off."""
        commands = ((name, self.get_command(ctx, name)) for name in _COMMANDS)
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(limit=200)) for name, each in commands if each])

    def invoke(self, ctx: click.Context) -> Any:
        """Runs the command, and turns each error into exit code 2, because exit code 1 means a finding."""
        gc.set_threshold(_GC_THRESHOLD)
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except GuardianError as error:
            complain(error)
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            complain(describe_bug(error))
        raise click.exceptions.Exit(ERROR)


@click.group(
    cls=_Commands,
    epilog=examples("check", "explain shop -n prod", "repair --help"),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="guardian")
def main() -> None:
    """Finds stuck, vanished and damaged Helm releases."""
    gc.freeze()  # The command's modules are imported by now, and are never freed.
    # At exit, Python would otherwise walk and free all that the command has read.
    click.get_current_context().call_on_close(gc.freeze)
