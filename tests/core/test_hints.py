"""A hint can be pasted into a shell."""

import os
import subprocess

import pytest

from guardian.core.hints import Hints
from guardian.core.ids import Cluster, ReleaseId

WEB, CLUSTER = ReleaseId("shop", "web"), Cluster("prod eu", "1a2b3c4d")
SHELLS = {"bash": ["bash", "--norc", "-i"], "zsh": ["zsh", "-f", "-o", "magic_equal_subst", "-i"]}


@pytest.mark.parametrize("shell", SHELLS)
def test_an_interactive_shell_passes_on_exactly_the_words_of_a_hint(shell, tmp_path):
    words = ["=ls", "--a==ls", "pr-*", "{.a[0]}", "it's", "!!", "~", "#", "^a", "$HOME"]
    typed = (
        f"guardian() {{ printf '%s\\n' \"$@\" > words; }}\n{Hints(cluster=CLUSTER).guardian('explain', WEB, *words)}\n"
    )
    variables = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    subprocess.run(
        SHELLS[shell], input=typed.encode(), cwd=tmp_path, env=variables, capture_output=True, start_new_session=True
    )
    expected = ["explain", "web", *words, "-n", "shop", "--cluster-id", "1a2b3c4d"]
    assert (tmp_path / "words").read_text().splitlines() == expected


def test_a_hint_that_names_its_context_needs_no_id():
    assert Hints("prod", cluster=CLUSTER).guardian("repair", WEB) == "guardian repair web -n shop --context prod"
