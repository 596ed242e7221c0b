"""Reads and merges kubeconfig files, as client-go does."""

import base64
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, text

T = TypeVar("T")


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class AuthProvider(msgspec.Struct):
    name: str
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""


class Entry(NamedTuple):
    """One named cluster, user or context, and the file that defines it."""

    kind: str
    name: str
    file: Path
    fields: object

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r} in the kubeconfig {self.file}"

    def parse(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(_without_nulls(self.fields or {}), shape)
        except msgspec.ValidationError as error:  # Its text has types and field names, and no values.
            raise GuardianError(f"{self} is not valid: {error}") from None
        except RecursionError:
            raise GuardianError(f"{self} is not valid: it contains itself") from None

    def path(self, name: str) -> Path:
        """Returns a path that the entry names. A relative path starts at the entry's own file."""
        return Path(os.path.abspath(self.file.parent / name))

    def file_or_data(self, key: str, file: str, data: str) -> bytes:
        """Returns the content of a field that has two forms, such as `client-key` and `client-key-data`."""
        if file and data:
            raise GuardianError(f"{self} has both {key} and {key}-data; keep one")
        try:
            return self.path(file).read_bytes() if file else base64.b64decode(data)
        except OSError as error:
            raise GuardianError(f"cannot read {self.path(file)}, the {key} of {self}: {error.strerror}") from None
        except ValueError:
            raise GuardianError(f"the {key}-data of {self} is not base64") from None


@dataclass
class Kubeconfig:
    """Several files as one. The first file that has a name decides its whole entry."""

    current_context: str = ""
    contexts: dict[str, Entry] = field(default_factory=dict)
    clusters: dict[str, Entry] = field(default_factory=dict)
    users: dict[str, Entry] = field(default_factory=dict)


class Loader(yaml.CSafeLoader):
    """A YAML loader that leaves dates as text, as Go does."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def search_path(option: str | None) -> str:
    """Returns the list of files that --kubeconfig, KUBECONFIG or the default names."""
    return option or os.environ.get("KUBECONFIG") or "~/.kube/config"


def existing_files(search: str) -> list[Path]:
    """Returns the files of a list. One file's name may hold the separator, as an EKS ARN does."""
    parts = [search] if os.path.exists(os.path.expanduser(search)) else search.split(os.pathsep)
    paths = (os.path.expanduser(part) for part in parts)
    return [Path(path) for path in paths if os.path.exists(path)]


def load(files: list[Path]) -> Kubeconfig:
    merged = Kubeconfig()
    for file in files:
        document = _read(file)
        merged.current_context = merged.current_context or text(document, "current-context")
        for kind, entries in (("context", merged.contexts), ("cluster", merged.clusters), ("user", merged.users)):
            for entry in _entries(document, kind, file):
                entries.setdefault(entry.name, entry)
    return merged


def _read(file: Path) -> Json:
    try:
        document = next(yaml.load_all(file.read_bytes(), Loader), None) or {}  # Go reads only the first.
    except OSError as error:
        raise GuardianError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # Its text would quote the line, which may hold a token.
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise GuardianError(f"the kubeconfig {file} is not valid YAML{line}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise GuardianError(f"{file} is not a valid kubeconfig")
    return document


def _entries(document: Json, kind: str, file: Path) -> Iterator[Entry]:
    items, seen = document.get(f"{kind}s") or [], set()
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise GuardianError(f"{file} is not a valid kubeconfig: '{kind}s' must be a list of named entries")
    for item in items:
        entry = Entry(kind, text(item, "name"), file, item.get(kind))
        if entry.name in seen:
            raise GuardianError(f"{entry} is defined twice")
        seen.add(entry.name)
        yield entry


def _without_nulls(value: object) -> object:
    """Go reads a null field as an absent one, and kubectl itself writes `env: null`."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return ["" if item is None else _without_nulls(item) for item in value]
    return value
