"""Shell completion for the values that click cannot complete. It reads only files, and never contacts a cluster."""

from contextlib import suppress

import click

from guardian.kube.kubeconfig import existing_files, load, search_path
from guardian.model.errors import GuardianError


def contexts(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    names: set[str] = set()
    for file in existing_files(search_path(ctx.params.get("kubeconfig"))):
        if file.is_file():  # reading a pipe could hang the shell
            with suppress(GuardianError):
                names.update(load([file]).contexts)
    return sorted(name for name in names if name and name.startswith(incomplete) and name.isprintable())
