"""Saves refreshed OIDC tokens in a kubeconfig. This is the only change that the guardian makes to one."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from guardian.core.errors import GuardianError
from guardian.kube.kubeconfig import Entry, Loader

LOCK_TIMEOUT = 2.0
_STRING = "tag:yaml.org,2002:str"


def require_writable(user: Entry) -> None:
    """Raises if `save_provider_config` could not write the user's file now."""
    with _locked(user), user.file.open("r+b"):
        pass


def save_provider_config(user: Entry, changes: Mapping[str, str]) -> None:
    """Sets keys in the user's `auth-provider.config`. Like kubectl, this drops the file's comments."""
    # Writing in place keeps the file's owner, mode, links and mounts.
    with _locked(user), user.file.open("r+b") as file:
        try:
            # Nodes keep their quotes. Without them, Go would read a name such as "y" as a boolean.
            documents: list[Any] = list(yaml.compose_all(file.read(), Loader))
            root, *_ = documents
            [entry] = [item for item in _child(root, "users").value if _child(item, "name").value == user.name]
            config = _child(_child(_child(entry, "user"), "auth-provider"), "config")
        except (yaml.YAMLError, ValueError, TypeError, AttributeError):
            raise GuardianError(f"cannot save the refreshed token: {user} has no auth-provider.config") from None
        config.value = [(key, value) for key, value in config.value if key.value not in changes]
        config.value += [(_quoted(key), _quoted(value)) for key, value in changes.items()]
        data = yaml.serialize_all(documents, width=1 << 30, allow_unicode=True).encode()
        file.write(b" " * (len(data) - file.tell()))  # A full disk fails here, before anything is overwritten.
        file.seek(0)
        file.write(data)
        file.truncate()


def _child(node: yaml.Node, name: str) -> yaml.Node:
    children: list[yaml.Node] = [value for key, value in node.value if key.value == name]
    [child] = children
    return child


def _quoted(value: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(_STRING, value, style='"')  # This is valid in a JSON file too.


@contextmanager
def _locked(user: Entry) -> Iterator[None]:
    """Holds the lock file that kubectl takes to change a kubeconfig."""
    lock, deadline = Path(f"{user.file}.lock"), time.monotonic() + LOCK_TIMEOUT
    try:
        while not _create(lock):
            if time.monotonic() > deadline:
                raise GuardianError(f"cannot save a refreshed token for {user}: {lock} exists; delete it if it is old")
            time.sleep(0.05)
        try:
            yield
        finally:
            lock.unlink()
    except OSError as error:
        raise GuardianError(f"cannot save a refreshed token for {user}: {error.strerror}") from None


def _create(lock: Path) -> bool:
    try:
        os.close(os.open(lock, os.O_CREAT | os.O_EXCL, 0))
    except FileExistsError:
        return False
    return True
