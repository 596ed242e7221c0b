"""Shell completion for the values that click cannot complete. It reads only files, and never contacts a cluster."""

import os
from pathlib import Path

import click
import yaml

from guardian.model.fields import mappings, text


def contexts(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    wanted = ctx.params.get("kubeconfig") or os.environ.get("KUBECONFIG") or "~/.kube/config"
    names = {name for part in wanted.split(os.pathsep) for name in _contexts_in(Path(os.path.expanduser(part)))}
    return sorted(name for name in names if name and name.startswith(incomplete) and name.isprintable())


def _contexts_in(path: Path) -> list[str]:
    try:
        if not path.is_file():  # reading a pipe could hang the shell
            return []
        config = yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (OSError, yaml.YAMLError, RecursionError):
        return []
    return [text(entry, "name") for entry in mappings(config, "contexts")]
