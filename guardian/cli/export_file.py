"""Reads and writes an export as a file, or through a pipe."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from guardian.model.errors import GuardianError
from guardian.store.export import Export, export_lines, is_export, read_export


def read_export_file(file: str) -> Export:
    if file == "-":
        return read_export(sys.stdin.buffer, "stdin")
    try:
        with Path(file).open("rb") as stream:
            return read_export(stream, file, os.fstat(stream.fileno()).st_size)
    except OSError as error:
        raise GuardianError(f"cannot read {file}: {error.strerror}") from None


def write_export_file(file: str, export: Export) -> None:
    path, lines = Path(file), export_lines(export)
    try:
        if file == "-":
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # Such as the pipe of a shell's >(...).
            with path.open("wb") as pipe:
                pipe.writelines(lines)
        else:
            _replace(path.resolve(), lines)
    except OSError as error:
        raise GuardianError(f"cannot write {'to stdout' if file == '-' else file}: {error.strerror}") from None


def _replace(path: Path, lines: Iterable[bytes]) -> None:
    """An earlier export stays whole until the new one is. Only its owner can ever read the new file."""
    if path.exists():
        with path.open("rb") as earlier:
            if (start := earlier.read(4096)) and not is_export(start):
                raise GuardianError(f"{path} exists and is not an export, so it is left as it is; choose another name")
    descriptor, draft = tempfile.mkstemp(prefix=".export-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.writelines(lines)
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
