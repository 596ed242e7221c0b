"""Reads rules files as strict YAML, and says what is wrong with them and where.

Scalars stay text: the schema knows what each means. Rules can hold secrets, so a message quotes only keys, fixed words,
durations and selectors.
"""

import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from guardian.core.errors import GuardianError
from guardian.core.text import decode_text, printable

MOST_SHOWN = 1000
MAX_BYTES = 1 << 20  # for all the files together, since they must also fit in a ConfigMap
SUFFIXES = (".yaml", ".yml", ".json")
TOO_LARGE = f"the {{}} are larger than {MAX_BYTES >> 20} MiB"
MAX_DEPTH = 50
MAX_ALIASED = 100_000
_CHARACTERS_A_VALUE = 32  # so that repeating one long text is bounded too

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_HARMLESS_TAGS = {None} | {f"tag:yaml.org,2002:{name}" for name in ("str", "bool", "int", "map", "seq")}
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_ODD_SPACES = "\xa0\u2002\u2003\u2007\u2009\u202f\u3000"  # They come with text that was copied from a page or a chat.
_ANY_ODD_SPACE = re.compile(f"[^#]*[{_ODD_SPACES}]")
_ODD_SEPARATOR = re.compile(rf"[- ]*(?:[\w.]+:)?[{_ODD_SPACES}]")
_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"
_STAR = "put quotes round a glob that starts with *"


class Place(NamedTuple):
    file: str
    line: int = 0  # from 1; 0 if the file could not be opened
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Mistake(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return printable(f"{self.place}: {self.message}")


class RulesError(GuardianError):
    """An error with one line for each mistake, in the order of the files."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))  # an alias repeats the mistakes of its anchor
        shown, rest = self.mistakes[:MOST_SHOWN], self.mistakes[MOST_SHOWN:]
        if rest:
            shown.append(Mistake(rest[0].place, f"and {len(rest)} more from here on"))
        super().__init__("\n".join(map(str, shown)))


def quoted(word: str) -> str:
    """Returns the word in quotes after a space, or nothing if it could be a misplaced URL or another secret."""
    return f" {word!a}" if re.fullmatch(r"[^:/@=]{1,40}|guardian/\w{1,12}", word) else ""


@lru_cache(maxsize=1024)
def nearest(word: str, valid: tuple[str, ...]) -> str | None:
    from difflib import get_close_matches

    spellings = {candidate.lower(): candidate for candidate in valid}
    close = get_close_matches(word.lower()[:60], spellings, n=1, cutoff=0.55)
    return spellings[close[0]] if close else None


def suggestion(word: str, valid: tuple[str, ...]) -> str:
    if near := nearest(word, valid):
        return f"did you mean {near!r}?"
    return f"use {valid[0]}" if len(valid) == 1 else f"use one of {', '.join(valid)}"


class Source(NamedTuple):
    name: str
    text: str


def read_sources(path: Path) -> list[Source]:
    mistakes: list[Mistake] = []
    sources = readable_sources(path, mistakes)
    if mistakes:
        raise RulesError(mistakes)
    return sources


def readable_sources(path: Path, mistakes: list[Mistake], what: str = "rules") -> list[Source]:
    try:
        files = _files_in(path) if path.is_dir() else [path]
    except OSError as error:
        mistakes.append(_unreadable(what, path, error.strerror))
        return []
    sources, room = [], MAX_BYTES
    for file in files:
        try:
            if not stat.S_ISREG(file.stat().st_mode):
                mistakes.append(_unreadable(what, file, "not a regular file"))  # opening a pipe can wait for ever
                continue
            with file.open("rb") as stream:
                data = stream.read(room + 1)
        except OSError as error:
            mistakes.append(_unreadable(what, file, error.strerror))
            continue
        if (room := room - len(data)) < 0:
            mistakes.append(Mistake(Place(str(file), 1, 1), TOO_LARGE.format(what)))
            break
        sources.append(Source(str(file), _decode(data)))
    return sources


def _files_in(folder: Path) -> list[Path]:
    """Returns a folder's rules files. Names with a leading dot are skipped: a mounted ConfigMap has such copies."""
    named = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith("."))
    return sorted(file for file in named if not file.is_dir())


def _unreadable(what: str, path: Path, reason: str | None) -> Mistake:
    return Mistake(Place(str(path)), f"cannot read the {what}: {(reason or 'unknown error').lower()}")


def _decode(data: bytes) -> str:
    # A stray byte is harmless in a comment, and refused later in a value.
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("(?m)^\ufeff+", "", text)  # joining files leaves their byte order marks in the middle


class Node(NamedTuple):
    value: "str | list[Node] | dict[str, Node] | None"
    place: Place
    key_place: Place | None = None
    size: int = 1  # with aliases expanded
    height: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return Written(self, {key: node.plain() for key, node in self.value.items()})
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def start(self) -> Place:
        """Where the node's key is written, or the node itself if it has none."""
        return self.key_place or self.place

    def get(self, key: str) -> "Node | None":
        return self.value.get(key) if isinstance(self.value, dict) else None

    def each(self, key: str) -> "list[Node]":
        """Returns the items under a key. A single item counts as a list of one."""
        node = self.get(key)
        if node is None or node.value is None:
            return []
        return node.value if isinstance(node.value, list) else [node]

    def closest(self, path: Sequence[str | int]) -> "Node":
        """Returns the node at the path, or the deepest node on the path that exists."""
        node = self
        for step in path:
            if isinstance(step, str):
                node = node.get(step) or node
            elif isinstance(node.value, list):
                node = node.value[step]
        return node


class Written(dict[str, Any]):
    """A mapping as pydantic takes it, with the node from which a validator learns where each part was written."""

    def __init__(self, node: Node, items: dict[str, Any]) -> None:
        super().__init__(items)
        self.node = node


class _UnreadableFile(Exception):
    """The rest of the file cannot be read."""


def documents(source: Source, mistakes: list[Mistake]) -> Iterator[Node]:
    """Yields the file's YAML documents that are not empty."""
    if control := _CONTROL.search(source.text):
        before = source.text[: control.start()]
        place = Place(source.name, before.count("\n") + 1, len(before) - before.rfind("\n"))
        mistakes.append(Mistake(place, f"the control character U+{ord(control[0]):04X} is not allowed in YAML"))
        return
    parser = yaml.CBaseLoader(source.text)
    composer = _Composer(source.name, parser, mistakes)
    try:
        while type(event := parser.get_event()) is not yaml.StreamEndEvent:
            if type(event) is yaml.DocumentStartEvent and (node := composer.document()).value is not None:
                yield node
    except yaml.MarkedYAMLError as error:
        mistakes.append(_syntax(source, error))
    except _UnreadableFile as refusal:
        mistakes.append(Mistake(*refusal.args))


def _syntax(source: Source, error: Any) -> Mistake:
    mark, began = error.problem_mark, error.context_mark
    lines = source.text.split("\n")
    line = lines[mark.line] if mark.line < len(lines) else ""
    message = f"not valid YAML: {error.problem}"
    # YAML reads a key that such a space follows as text, and fails only at the next key.
    for number in range(min(mark.line, len(lines) - 1), -1, -1):
        if (_ANY_ODD_SPACE if number == mark.line else _ODD_SEPARATOR).match(lines[number]):
            return _odd_space(Place(source.name, number + 1, 1), lines[number], "not valid YAML: ")
    if "nesting depth" in error.problem:  # libyaml reads ahead, and can reach its own limit first
        message = _TOO_DEEP
    elif "alias" in (error.context or ""):
        message += f"; {_STAR}"
    elif re.match(r" *\t", line):
        message += "; indent with spaces, not tabs"
    elif line.startswith("```"):
        message += "; remove the Markdown fence"
    elif began and began.line != mark.line:
        message += f" ({error.context} that starts on line {began.line + 1})"
    return Mistake(Place(source.name, mark.line + 1, mark.column + 1), message)


def _odd_space(start: Place, text: str, prefix: str = "") -> Mistake:
    """Names the first space in the text that YAML does not take for one. The text begins at `start`."""
    column, space = next((column, each) for column, each in enumerate(text) if each in _ODD_SPACES)
    what = f"{unicodedata.name(space).lower()} (U+{ord(space):04X})"
    return Mistake(start._replace(column=start.column + column), f"{prefix}this is a {what}; type a plain space")


class _Composer:
    """Builds nodes within the limits. `yaml.compose` would lose an alias's place, and refuse an anchor's reuse."""

    def __init__(self, file: str, parser: Any, mistakes: list[Mistake]) -> None:
        self._file, self._next, self._mistakes = file, parser.get_event, mistakes
        self._anchors: dict[str, Node] = {}
        self._aliased = 0

    def document(self) -> Node:
        self._anchors = {}
        return self._node(self._next(), 0)

    def _node(self, event: Any, depth: int) -> Node:
        kind, place = type(event), Place(self._file, event.start_mark.line + 1, event.start_mark.column + 1)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, place, depth)
        if event.tag not in _HARMLESS_TAGS:
            self._mistakes.append(Mistake(place, "YAML reads this as a tag; put quotes round text that starts with !"))
        if kind is yaml.ScalarEvent:
            node = self._scalar(event, place)
        else:
            _check_depth(depth + 1, place)
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._sequence(depth + 1)
            inner = value.values() if isinstance(value, dict) else value
            height = 1 + max((item.height for item in inner), default=0)
            node = Node(value, place, None, 1 + sum(item.size for item in inner), height)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, place: Place) -> Node:
        if "\ufffd" in event.value:
            self._mistakes.append(Mistake(place, "this text is not UTF-8; save the file as UTF-8"))
        if event.implicit[0] and _ODD_SEPARATOR.match(event.value):
            raise _UnreadableFile(*_odd_space(place, event.value))
        null = event.implicit[0] and event.value in _NULLS
        return Node(None if null else event.value, place, size=1 + len(event.value) // _CHARACTERS_A_VALUE)

    def _alias(self, anchor: str, place: Place, depth: int) -> Node:
        if anchor not in self._anchors:
            raise _UnreadableFile(place, f"this alias has no anchor before it; {_STAR}")
        node = self._anchors[anchor]
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            raise _UnreadableFile(place, f"aliases expand to more than {MAX_ALIASED} values")
        _check_depth(depth + node.height, place)
        return node._replace(place=place)

    def _sequence(self, depth: int) -> list[Node]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self._node(event, depth), self._node(self._next(), depth)
            if not isinstance(key.value, str):
                self._mistakes.append(Mistake(key.place, "a key must be a word"))
            elif first := own.get(key.value):
                line = first.start.line
                self._mistakes.append(Mistake(key.place, f"duplicate key{quoted(key.value)}, first on line {line}"))
            else:
                own[key.value] = value._replace(key_place=key.place)
        if merge := own.pop("<<", None):
            for merged in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(merged.value, dict):
                    self._mistakes.append(Mistake(merged.place, "only a mapping can be merged with <<"))
                    continue
                for name, node in merged.value.items():
                    own.setdefault(name, node)
        return own


def _check_depth(depth: int, place: Place) -> None:
    if depth > MAX_DEPTH:
        raise _UnreadableFile(place, _TOO_DEEP)
