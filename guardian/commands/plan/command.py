"""guardian plan"""

import click

from guardian.commands import options, render
from guardian.commands.main import ERROR, examples
from guardian.commands.plan.assess import make_plan
from guardian.commands.plan.model import EFFECT_OF, Effect, Verb
from guardian.commands.plan.output import SAFE, UNKNOWN, Outcome

HARMFUL = 1


def _allowances(entries: tuple[str, ...]) -> tuple[str, ...]:
    causes = [cause for cause, effect in EFFECT_OF.items() if effect in (Effect.DESTROYS, Effect.BREAKS)]
    for entry in entries:
        if entry.partition(":")[0] not in causes:
            raise ValueError(f"{entry!r} does not begin with one of {', '.join(causes)}")
    return entries


@click.command(
    "plan",
    epilog=examples(
        "plan upgrade --install shop ./chart -n prod -f prod.yaml",
        "plan -o markdown rollback shop 6 -n prod",
        "plan --allow claim:shop-cache uninstall shop -n prod",
    ),
    context_settings={"allow_interspersed_args": False},
)
@click.argument("operation", type=click.Choice([verb.value for verb in Verb]))
@click.argument("arguments", metavar="[HELM'S ARGUMENTS]...", nargs=-1, type=click.UNPROCESSED)
@click.option(  # No variable sets it: one that is left in a shell must not let a loss pass.
    "--allow",
    multiple=True,
    callback=options.checked(_allowances),
    metavar="CAUSE[:NAME]",
    help="Accept what destroys or breaks for this cause, or only for the object of this name. Repeatable.",
)
@click.option("-n", "--namespace", help="As in Helm.")
@click.option("--kube-context", help="As in Helm.")
@click.option("--kubeconfig", help="As in Helm.")
@options.output_in("markdown")
def command(
    operation: str, arguments: tuple[str, ...], allow: tuple[str, ...], output: str, **helms: str | None
) -> None:
    """Say whether a Helm operation would fail, delete data or break something.

    Write `guardian plan` in the place of `helm`. All that follows the operation is Helm's. It changes nothing.
    Exits 0 if it is safe, 1 if it is not, and 2 if something could not be tried.
    """
    context = click.get_current_context()
    if arguments in (("-h",), ("--help",)):  # Among other words it could be a flag's value, and exit 0 means safe.
        render.say(context.get_help())
        return
    early = (f"--{name.replace('_', '-')}={value}" for name, value in helms.items() if value is not None)
    with render.progress() as progress:
        outcome = Outcome(make_plan(Verb(operation), (*early, *arguments), progress), allow)
    if output in ("json", "yaml"):
        render.dump(outcome.document(), output)
    else:
        render.say(*(outcome.lines() if output == "table" else outcome.markdown()))
    context.exit({SAFE: 0, UNKNOWN: ERROR}.get(outcome.verdict, HARMFUL))
