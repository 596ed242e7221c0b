"""Which objects a stored manifest holds."""

import re
from collections.abc import Iterator
from sys import intern

from guardian.helm.document import BadManifest, read_as_text
from guardian.model.fields import Json, dig, mapping, mappings, text
from guardian.model.ids import FLUX_LABEL, RESOURCE_POLICY
from guardian.model.record import DeclaredObject

_ACCOUNT = "kubernetes.io/service-account.name"
_TOKEN_TYPE = "kubernetes.io/service-account-token"
SEPARATOR = re.compile(r"\n---[ \t\r]*(?:#[^\n]*)?(?=\n|\Z)")
_NEXT_KEY = re.compile(r"\n[A-Za-z]")
# A later line that could change what the object is called, or make it a list: only a full read can tell.
_RENAMES = re.compile(r"\n(?![ \r\n#]|- |\Z|(?!apiVersion\b|kind\b|metadata\b|items\b)[A-Za-z]+:\s)")
_OTHER_BREAKS = re.compile("\r(?!\n)|[\x85\u2028\u2029]")


def split(manifest: str) -> list[str]:
    """Each document keeps its last newline, which a block string at its end includes."""
    *closed, last = SEPARATOR.split("\n" + manifest)
    return [*(document + "\n" for document in closed), last]


def declared_objects(manifest: str, *, quick: bool = True) -> tuple[DeclaredObject, ...]:
    if quick and ("\r" in manifest or not manifest.isascii()):
        quick = not _OTHER_BREAKS.search(manifest)
    found: list[DeclaredObject] = []
    for source in split(manifest):
        document = (quick and _heading(source)) or read_as_text(source)
        found.extend(declare(obj, document) for obj in objects_in(document))
    return tuple(found)


def objects_in(document: object) -> Iterator[Json]:
    """The document itself, or its items: what makes a list is the key `items`, whatever the kind is called."""
    if not isinstance(document, dict):
        if document is not None:
            raise BadManifest("its manifest has a document that is not an object")
    elif isinstance(document.get("items"), list):
        inherited = {"apiVersion": document.get("apiVersion"), "kind": text(document, "kind").removesuffix("List")}
        for item in mappings(document, "items"):
            yield item if item.get("kind") or item.get("apiVersion") else item | inherited
    else:
        yield document


def declare(obj: Json, document: Json) -> DeclaredObject:
    api_version, kind = text(obj, "apiVersion"), text(obj, "kind")
    if not api_version or not kind:
        raise BadManifest("its manifest has an object with no apiVersion or kind")
    metadata = mapping(obj, "metadata")
    token = kind == "Secret" and text(obj, "type") == _TOKEN_TYPE
    return DeclaredObject(
        intern(api_version),
        intern(kind),
        text(metadata, "namespace"),
        text(metadata, "name"),
        # An uninstall spares any value of the policy, and looks for it on the document rather than on a list's items.
        kept=RESOURCE_POLICY in mapping(document, "metadata", "annotations"),
        transient=kind == "Job" and dig(obj, "spec", "ttlSecondsAfterFinished") is not None,
        account=text(metadata, "annotations", _ACCOUNT) if token else "",
        flux=FLUX_LABEL in mapping(metadata, "labels"),
    )


def _heading(source: str) -> Json | None:
    """The document as far as the end of its metadata, if the rest cannot matter. That skips nearly all the text."""
    start = source.find("\nmetadata:")
    end = _NEXT_KEY.search(source, start + 1) if start >= 0 else None
    if end is None or _RENAMES.search(source, end.start()):
        return None
    try:
        heading = read_as_text(source[: end.start() + 1])
    except BadManifest:
        return None
    if (
        not isinstance(heading, dict)
        or heading.get("kind") == "Job"
        or dig(heading, "metadata", "annotations", _ACCOUNT)
    ):
        return None  # a Job's TTL and a Secret's type come later
    return heading
