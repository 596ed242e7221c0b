"""Reads the steps out of docs/tutorial.md."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class SaveFile:
    """A `yaml` or `gotemplate` block. Its first line is a comment with the file's name."""

    name: str
    text: str


@dataclass(frozen=True)
class Command:
    """A line of an `sh` block, or a `$` line of a `console` block with the output below it."""

    line: str
    shown: str = "..."

    def shows(self, output: str) -> bool:
        """Whether the page shows this output. `...` stands for any text, and spacing does not count."""
        parts = (re.escape(" ".join(part.split())) for part in self.shown.split("..."))
        return re.fullmatch(".*".join(parts), " ".join(output.split())) is not None


def steps() -> Iterator[SaveFile | Command]:
    for language, block in _FENCE.findall(PAGE.read_text()):
        if language in ("yaml", "gotemplate"):
            yield SaveFile(block.splitlines()[0].removeprefix("# "), block)
        elif language == "sh":
            yield from map(Command, block.splitlines())
        else:
            assert language == "console" and block.startswith("$ "), f"no test would run this block:\n{block}"
            for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                yield Command(*part.split("\n", 1))
