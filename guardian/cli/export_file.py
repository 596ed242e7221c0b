"""Reads and writes an export as a file, or through a pipe."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from guardian.engine.transfer import continues
from guardian.model.errors import GuardianError
from guardian.model.text import some
from guardian.model.times import format_time
from guardian.store.export import Export, export_lines, is_export, read_export


def read_export_file(file: str) -> Export:
    if file == "-":
        return read_export(sys.stdin.buffer, "stdin")
    try:
        with Path(file).open("rb") as stream:
            return read_export(stream, file, os.fstat(stream.fileno()).st_size)
    except OSError as error:
        raise GuardianError(f"cannot read {file}: {error.strerror}") from None


def write_export_file(file: str, export: Export) -> str:
    """Returns a remark if the file held an earlier export that had to be kept."""
    path, lines = Path(file), export_lines(export)
    try:
        if file == "-":
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # Such as the pipe of a shell's >(...).
            with path.open("wb") as pipe:
                pipe.writelines(lines)
        else:
            remark = _keep_earlier(path, export)
            _replace(path.resolve(), lines)
            return remark
    except OSError as error:
        raise GuardianError(f"cannot write {'to stdout' if file == '-' else file}: {error.strerror}") from None
    return ""


def _keep_earlier(path: Path, export: Export) -> str:
    """After the loss of a cluster, or a reinstall, the earlier export may hold the only copy of a backup."""
    try:
        earlier = read_export_file(str(path))
    except GuardianError:
        return ""
    backups = {each.memory.release: each.backup for each in export.releases}
    lacking = [
        memory.release
        for memory, backup in earlier.releases
        if backup and not ((later := backups.get(memory.release)) and continues(later, backup))
    ]
    if not lacking:
        return ""
    kept = path.with_name(f"{path.name}.{format_time(earlier.time).replace(':', '')}")
    _replace(kept, [path.read_bytes()])
    return f"The earlier export is kept as {kept}, because only it has a backup of {some(lacking, 10)}."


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
