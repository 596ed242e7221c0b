"""Finds the objects that a stored manifest declares."""

import re
from collections.abc import Iterable, Iterator
from sys import intern
from typing import NamedTuple

from guardian.core.fields import Json, dig, mapping, mappings, text
from guardian.core.ids import (
    FLUX_LABEL,
    HELM_LABEL,
    RELEASE_NAME,
    RELEASE_NAMESPACE,
    RESOURCE_POLICY,
    TOKEN_TYPE,
    WERF_DELETE_POLICY,
)
from guardian.core.record import DeclaredObject
from guardian.helm.document import (
    MAX_DOCUMENT,
    MAX_DOCUMENTS,
    MAX_NAME,
    MAX_NAMES,
    MAX_OBJECTS,
    NULLS,
    BadManifest,
    ManifestTooLarge,
    NodeBudget,
    document_too_long,
    read_as_text,
    run_in_turn,
)

_MAX_LENGTH = 8192
_BLANK_LINES = r"(?:\ *+(?:\#[ -~]*+)?\n)*"
_END = rf"(?:\n|\ ++(?:\#[ -~]*+)?\n){_BLANK_LINES}"
_WORD = r"\w[\w./-]*+(?::\w[\w./-]*+)*"
_NAME = rf"""{_WORD}|"{_WORD}"|'{_WORD}'"""
# A plain value has no ": " or " #", and a quoted value has no escapes.
_VALUE = r"""\w[!-9;-~]*+(?:(?::(?=[!-~])|\ ++(?=[!"$-9;-~]))[!-9;-~]*+)*|"[ !\#-\[\]-~]*+"|'[ -&(-~]*+'"""
_PAIR = rf"\w[\w./-]{{0,320}}:(?:\ +(?:{_VALUE}))?{_END}"
_HEADING = re.compile(
    rf"""
    {_BLANK_LINES}
    (?: (?: apiVersion:\ +(?P<api_version>{_NAME}) | kind:\ +(?P<kind>{_NAME}) ) {_END} ){{2}}
    metadata: {_END}
    (?:
        \ \ (?: name:\ +(?P<name>{_NAME}) | namespace:\ +(?P<namespace>{_NAME}) ) {_END}
        | \ \ (?:labels|annotations): (?: \ +\{{\}} {_END} | {_END} (?: \ {{4}} {_PAIR} )* )
    )+
    (?=[A-Za-z]|\Z)
    """,
    re.ASCII | re.VERBOSE,
)

_ACCOUNT = "kubernetes.io/service-account.name"
# The pattern begins with the dashes, because a search for a rare character is several times faster.
SEPARATOR = re.compile(r"---(?<![^\n]---)[ \t\r]*+(?:#[^\n]*+)?(?=\n|\Z)")
_TOO_MANY_DOCUMENTS = f"the manifests have more than {MAX_DOCUMENTS:,} documents"
_HELMS_MARKS = {HELM_LABEL, RELEASE_NAME, RELEASE_NAMESPACE}
_MARK = re.compile(r"\n    (\w[^:]*):")
_SECTION = re.compile(r"\n  (?:labels|annotations):")
_NEXT_KEY = re.compile(r"\n[A-Za-z]")
# This matches a later line that could rename the object or make the document a list. Only a full read can tell.
_RENAMES = re.compile(r"\n(?![ \r\n#]|- |\Z|(?!apiVersion\b|kind\b|metadata\b|items\b)[A-Za-z]+:\s)")
_OTHER_BREAKS = re.compile("\r(?!\n)|[\x85\u2028\u2029]")


class Heading(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    length: int  # The document goes on after this many characters.


def read_plain_heading(source: str) -> Heading | None:
    """Returns what the parser would find up to the end of the metadata, or None if the text has any other form."""
    found = _HEADING.match(source, 0, _MAX_LENGTH)
    if found is None or found.end() == _MAX_LENGTH:
        return None
    api_version, kind, name, namespace = found.groups()
    if not (api_version and kind and name) or not NULLS.isdisjoint((api_version, kind, name, namespace)):
        return None
    namespace = namespace.strip("\"'") if namespace else ""
    return Heading(api_version.strip("\"'"), kind.strip("\"'"), namespace, name.strip("\"'"), found.end())


def split(manifest: str) -> list[str]:
    """Returns the documents. Each keeps its last newline, because a block string at the end includes that newline."""
    documents = SEPARATOR.split("\n" + manifest, MAX_DOCUMENTS)
    if len(documents) > MAX_DOCUMENTS:
        raise ManifestTooLarge(_TOO_MANY_DOCUMENTS)
    if len(manifest) > MAX_DOCUMENT and max(map(len, documents)) > MAX_DOCUMENT:
        raise document_too_long()
    return documents


def declared_objects(manifest: str, *, quick: bool = True) -> tuple[DeclaredObject, ...]:
    """Returns the objects that a manifest names. Without `quick`, the YAML parser reads all of every document."""
    return run_in_turn(len(manifest), lambda: tuple(ManifestReader(quick=quick).read([manifest])))


class ManifestReader:
    """A reader for the manifests of one record. The release's manifest and its hooks share the limits."""

    def __init__(self, *, quick: bool = True) -> None:
        self._quick, self._budget = quick, NodeBudget()
        self._documents = self._objects = self._name_bytes = 0

    def read(self, pieces: Iterable[str]) -> list[DeclaredObject]:
        """Returns the objects of one manifest. Each piece holds whole documents."""
        return [obj for _, objects in self.documents(pieces) for obj in objects]

    def documents(self, pieces: Iterable[str]) -> Iterator[tuple[str, list[DeclaredObject]]]:
        """Yields each document's text, and its objects."""
        for piece in pieces:
            quick = self._quick and (("\r" not in piece and piece.isascii()) or not _OTHER_BREAKS.search(piece))
            sources = split(piece)
            self._documents += len(sources)
            if self._documents > MAX_DOCUMENTS:
                raise ManifestTooLarge(_TOO_MANY_DOCUMENTS)
            for source in sources:
                if source != "\n":
                    yield source, self._read_document(source, quick)

    def count_names(self, names: tuple[str, ...], overhead: int = 0) -> None:
        """Counts strings that the digest keeps against the limits."""
        joined = "".join(names)
        if len(joined) > MAX_NAME and max(map(len, names)) > MAX_NAME:
            raise ManifestTooLarge(f"a manifest has a name of more than {MAX_NAME:,} characters")
        self._name_bytes += overhead + len(joined) * (1 if joined.isascii() else 4)
        if self._name_bytes > MAX_NAMES:
            raise ManifestTooLarge(f"the names in the manifests take more than {MAX_NAMES >> 20} MiB")

    def _read_document(self, source: str, quick: bool) -> list[DeclaredObject]:
        found: list[DeclaredObject] = []
        if quick and (plain := _plain_object(source)):
            objects: Iterable[DeclaredObject] = (plain,)
        else:
            document = (quick and _heading(source, self._budget)) or read_as_text(source, self._budget)
            objects = (declare(obj, document) for obj in objects_in(document))
        for declared in objects:
            self._objects += 1
            if self._objects > MAX_OBJECTS:
                raise ManifestTooLarge(f"the manifests have more than {MAX_OBJECTS:,} objects")
            found.append(declared)
            self.count_names((*declared[:4], declared.account))
        return found


def objects_in(document: object) -> Iterator[Json]:
    """Yields the document, or the items of a list. The key `items` makes a list, whatever the kind is called."""
    if not isinstance(document, dict):
        if document is not None:
            raise BadManifest("a manifest has a document that is not an object")
    elif isinstance(document.get("items"), list):
        inherited = {"apiVersion": document.get("apiVersion"), "kind": text(document, "kind").removesuffix("List")}
        for item in mappings(document, "items"):
            yield item if item.get("kind") or item.get("apiVersion") else item | inherited
    else:
        yield document


def declare(obj: Json, document: Json) -> DeclaredObject:
    """Returns the identity of one object. `document` is the object itself, or the list that holds the object."""
    api_version, kind = text(obj, "apiVersion"), text(obj, "kind")
    if not api_version or not kind:
        raise BadManifest("a manifest has an object with no apiVersion or kind")
    metadata = mapping(obj, "metadata")
    token = kind == "Secret" and text(obj, "type") == TOKEN_TYPE
    has_ttl = kind == "Job" and dig(obj, "spec", "ttlSecondsAfterFinished") is not None
    werf_policy = text(metadata, "annotations", WERF_DELETE_POLICY)
    return DeclaredObject(
        intern(api_version),
        intern(kind),
        intern(text(metadata, "namespace")),
        intern(text(metadata, "name")),
        # An uninstall keeps an object whatever the policy's value is. Helm ignores the policy on a list's items.
        kept=RESOURCE_POLICY in mapping(document, "metadata", "annotations"),
        transient=has_ttl or "succeeded" in werf_policy or "failed" in werf_policy,
        account=text(metadata, "annotations", _ACCOUNT) if token else "",
        flux=FLUX_LABEL in mapping(metadata, "labels"),
        marks=sum(len(mapping(metadata, part).keys() - _HELMS_MARKS) for part in ("labels", "annotations")),
    )


def _plain_object(source: str) -> DeclaredObject | None:
    """Returns the document's object if its name is all that matters, and no parser is needed to find that."""
    heading = read_plain_heading(source)
    if heading is None or heading.kind == "Job" or _RENAMES.search(source, heading.length - 1):
        return None
    start = source[: heading.length]
    if RESOURCE_POLICY in start or FLUX_LABEL in start or _ACCOUNT in start or WERF_DELETE_POLICY in start:
        return None
    marks = sum(len(set(_MARK.findall(part)) - _HELMS_MARKS) for part in _SECTION.split(start)[1:])
    return DeclaredObject(
        intern(heading.api_version), intern(heading.kind), intern(heading.namespace), intern(heading.name), marks=marks
    )


def _heading(source: str, budget: NodeBudget) -> Json | None:
    """Returns the document up to the end of its metadata, which skips nearly all the text.

    Returns None if the rest of the document could matter.
    """
    start = source.find("\nmetadata:")
    end = _NEXT_KEY.search(source, start + 1) if start >= 0 else None
    if end is None or _RENAMES.search(source, end.start()):
        return None
    source = source[: end.start() + 1]
    try:
        heading = read_as_text(source, budget)
    except ManifestTooLarge:
        raise
    except BadManifest:
        return None
    if (
        not isinstance(heading, dict)
        or heading.get("kind") == "Job"
        or dig(heading, "metadata", "annotations", _ACCOUNT)
    ):
        return None  # A Job's TTL and a Secret's type come after the metadata.
    return heading
