"""Takes the commands out of a message, so that each can be copied alone.

A message is one line of prose, since alerts and terminals show it too. It can also quote a cluster's text or a
person's reason, and those must never become a command. So each function knows the commands of one sort of message.
"""

import re
from typing import NamedTuple

from guardian.core.trail import Entry

# These are exactly the commands that `Hints` and `Remedies` build, in which a shell can run nothing else.
_WORD = r"(?:[\w=./:@,+-]|'[^']*')+"
_FLAGS = rf"(?: (?:-n|--state|--context|--kube-context|--kubeconfig) {_WORD})*"
_COMMENT = r"(?:  # in cluster [\w.:/@-]+)?"  # Older entries of a trail have one.
_ACCEPT = rf"guardian (?:forget|silence)(?: {_WORD})+"
_UPGRADE = rf"helm upgrade {_WORD} CHART {_WORD} --reuse-values{_FLAGS}"
_RUN_HOOKS = rf"helm get all {_WORD} --template {_WORD}{_FLAGS} \| kubectl create -f -{_FLAGS}"
_LAST_COMMAND = re.compile(rf"(.*[.] )([^.]* run:) ({_ACCEPT}){_COMMENT}")
_REMEDY = re.compile(
    rf"(.*?:) ((?:HELM_DRIVER=configmap )?(?:{_UPGRADE}|{_RUN_HOOKS})){_COMMENT}(?: \.)? *(\((?:Rule .*|By hand)\.\))?"
)
_REMEDIES = " To finish, "


class Passage(NamedTuple):
    """Some prose, and the command that it leads to."""

    text: str
    command: str = ""


def of_finding(message: str) -> list[Passage]:
    """A finding or a refusal can end with the command that says that the loss is meant."""
    found = _LAST_COMMAND.fullmatch(message)
    return [Passage(found[1].rstrip()), Passage(found[2], found[3])] if found else [Passage(message)]


def of_repair(message: str) -> list[Passage]:
    """A repair's outcome can end with the commands that finish it."""
    outcome, mark, rest = message.rpartition(_REMEDIES)
    remedies = [_REMEDY.fullmatch(part) for part in f"{mark.lstrip()}{rest}".replace(" ; then ", "\nThen ").split("\n")]
    if not (mark and all(remedies)):
        return [Passage(message)]
    found = [each for each in remedies if each]
    return [Passage(f"{outcome} {found[-1][3] or ''}".rstrip()), *(Passage(each[1], each[2]) for each in found)]


def of_entry(entry: Entry) -> list[Passage]:
    """An old finding's command is left out, since it may no longer be right."""
    if entry.event == "firing":
        return of_finding(entry.message)[:1]
    if entry.event == "refused":
        return of_finding(entry.message)
    return of_repair(entry.message) if entry.action else [Passage(entry.message)]
