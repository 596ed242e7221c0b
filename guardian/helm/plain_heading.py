"""Reads the name of an object that begins as nearly all do, many times faster than the YAML parser can."""

import re
from typing import NamedTuple

from guardian.helm.document import NULLS

_MAX_LENGTH = 8192
_BLANK_LINES = r"(?:\ *(?:\#[ -~]*)?\n)*"
_END = rf"(?:\ +(?:\#[ -~]*)?)?\n{_BLANK_LINES}"
_WORD = r"\w(?:[\w./-]|:(?=\w))*"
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
