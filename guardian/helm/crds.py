"""Finds the CRDs in a chart's crds/ folder. A record holds the top chart's files, and not those of its subcharts."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import pybase64
from msgspec import Raw

from guardian.helm.limits import BadManifest, BadRecord
from guardian.helm.manifest import ManifestReader
from guardian.model.fields import Json, text
from guardian.model.ids import CRD

_SUFFIXES = (".yaml", ".yml", ".json")
_LARGEST_FILE = 8 << 20  # in base64


def crd_files(files: Iterable[Json]) -> Iterator[str]:
    """Yields the text of each file that Helm installs from crds/. A skimmed record has each file's data as Raw."""
    for file in files:
        name, data = text(file, "name"), file.get("data")
        if name.startswith("crds/") and name.lower().endswith(_SUFFIXES) and isinstance(data, str | Raw):
            with suppress(ValueError):
                if len(data) <= _LARGEST_FILE:
                    yield pybase64.b64decode(memoryview(data)[1:-1] if isinstance(data, Raw) else data).decode()


def crd_names(files: Iterable[Json], reader: ManifestReader) -> tuple[str, ...]:
    """A file that cannot be read is left out. With --skip-crds, Helm never read it either."""
    names: list[str] = []
    with suppress(BadRecord):
        for source in crd_files(files):
            with suppress(BadManifest):
                names += [obj.name for obj in reader.read([source]) if obj.kind == CRD.kind and obj.name]
    return tuple(dict.fromkeys(names))
