"""Finds and parses kubeconfig files, and saves refreshed tokens. Completion uses this without the package."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import yaml

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mappings, text

LOCK_TIMEOUT = 2.0


class _Yaml(yaml.CSafeLoader):
    """A YAML loader that leaves dates as text, as Go does."""


_Yaml.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def search_path(option: str | None) -> str:
    """Returns the list of files that --kubeconfig, KUBECONFIG or the default names."""
    return option or os.environ.get("KUBECONFIG") or "~/.kube/config"


def existing_files(search: str) -> list[Path]:
    """Returns the files of a list. One file's name may hold the separator, as an EKS ARN does."""
    parts = [search] if os.path.exists(os.path.expanduser(search)) else search.split(os.pathsep)
    paths = (os.path.expanduser(part) for part in parts)
    return [Path(path) for path in paths if os.path.exists(path)]


def parse(file: IO[bytes]) -> Json:
    """Returns a file's first document. The package refuses an empty file or a second document, and kubectl does not."""
    try:
        document = next(yaml.load_all(file, _Yaml), None) or {}
    except yaml.MarkedYAMLError as error:  # Its text would quote the line, which may hold a token.
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise GuardianError(f"the kubeconfig {file.name} is not valid YAML{line}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise GuardianError(f"{file.name} is not a valid kubeconfig")
    return document


def context_names(file: Path) -> list[str]:
    """Returns the contexts of a file, or none if it cannot be read."""
    with suppress(OSError, GuardianError), file.open("rb") as stream:
        return [text(entry, "name") for entry in mappings(parse(stream), "contexts")]
    return []


def save_tokens(path: Path, user: str, tokens: Mapping[str, str]) -> None:
    """Sets keys in a user's `auth-provider.config`. With no tokens, it only proves that it could.

    The package's own persister takes no lock, and empties the file before it writes.
    """
    try:
        with _locked(path), path.open("r+b") as file:  # Writing in place keeps the owner, mode, links and mounts.
            # Nodes keep their quotes. Without them, Go would read a name such as "y" as a boolean.
            documents: list[Any] = list(yaml.compose_all(file.read(), _Yaml))
            [entry] = [item for item in _child(documents[0], "users").value if _child(item, "name").value == user]
            config = _child(_child(_child(entry, "user"), "auth-provider"), "config")
            if not tokens:
                return
            config.value = [(key, value) for key, value in config.value if key.value not in tokens]
            config.value += [(_quoted(key), _quoted(value)) for key, value in tokens.items()]
            data = yaml.serialize_all(documents, width=1 << 30, allow_unicode=True).encode()
            file.write(b" " * (len(data) - file.tell()))  # A full disk fails here, before anything is overwritten.
            file.seek(0)
            file.write(data)
            file.truncate()
    except OSError as error:
        raise GuardianError(f"cannot save a refreshed token in {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, IndexError):
        raise GuardianError(f"cannot save a refreshed token in {path}: {user!r} has no auth-provider.config") from None


def _child(node: yaml.Node, name: str) -> yaml.Node:
    children: list[yaml.Node] = [value for key, value in node.value if key.value == name]
    [child] = children
    return child


def _quoted(value: str) -> yaml.ScalarNode:
    return yaml.ScalarNode("tag:yaml.org,2002:str", value, style='"')  # This is valid in a JSON file too.


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Holds the lock file that kubectl takes to change a kubeconfig."""
    lock, deadline = Path(f"{path}.lock"), time.monotonic() + LOCK_TIMEOUT
    while True:
        with suppress(FileExistsError):
            lock.touch(mode=0, exist_ok=False)
            break
        if time.monotonic() > deadline:
            raise GuardianError(f"cannot save a refreshed token: {lock} exists; delete it if it is old")
        time.sleep(0.05)
    try:
        yield
    finally:
        lock.unlink()
