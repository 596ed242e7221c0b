"""Help is whole, and each example in it can be typed."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from guardian.commands.main import main


def commands(group=main, words=()):
    yield words
    for name in group.list_commands(None) if isinstance(group, click.Group) else ():
        yield from commands(group.get_command(None, name), (*words, name))


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_help_is_not_cut_off_and_has_examples_that_parse(words):
    text = CliRunner().invoke(main, [*words, "--help"]).stdout
    assert not re.search(r"\w\.\.\.$", text, re.MULTILINE)
    examples = re.findall(r"^ +guardian ([^|<>\n]*)", text.partition("Examples:")[2], re.MULTILINE)
    assert examples
    for example in (example for example in examples if "--help" not in example):
        command, arguments = main, shlex.split(example)
        while isinstance(command, click.Group):
            command = command.get_command(None, arguments.pop(0))
        command.make_context("guardian", arguments)


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        ("check", ()),
        ("history", ("--rules",)),
        ("wait web", ("--rules", "--state", "--cluster-name")),
        ("forget web", ("--cluster-name",)),
        ("backup list", ("--rules",)),
        ("backup export file", ("--rules",)),
        ("backup import file", ("--rules", "--cluster-name")),
    ],
)
def test_help_shows_only_the_shared_options_that_a_command_uses_and_the_others_still_parse(words, unused):
    shared = ("--rules", "--state", "--cluster-name")
    text = CliRunner().invoke(main, [*words.split(), "--help"]).stdout
    assert {flag for flag in shared if f"  {flag} " not in text} == set(unused)
    command, arguments = main, [*words.split(), *(f"{flag}=x" for flag in shared)]
    while isinstance(command, click.Group):
        command = command.get_command(None, arguments.pop(0))
    command.make_context("guardian", arguments)
