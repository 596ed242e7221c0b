import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import Guardian

# What bash does on a tab: it sets these two, and calls the function that was registered for the command.
PRESS_TAB = """
eval "$(_GUARDIAN_COMPLETE=bash_source guardian)"
read -ra registered <<< "$(complete -p guardian)"
COMP_WORDS=(guardian "$@") COMP_CWORD=$#
"${registered[-2]}" guardian
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture
def user(tmp_path: Path) -> Guardian:
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return Guardian(None, (), tmp_path, {"PATH": search})


def offered(user: Guardian, line: str) -> list[str]:
    command = ["bash", "--norc", "-c", PRESS_TAB, "bash", *line.split(" ")]
    done = subprocess.run(command, env=user.environment(), cwd=user.home, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def kubeconfig(file: Path, *names: str, server: str = "") -> Path:
    contexts = [{"name": name, "context": {"cluster": "c"}} for name in names]
    clusters = [{"name": "c", "cluster": {"server": server}}]
    file.write_text(json.dumps({"current-context": names[0], "contexts": contexts, "clusters": clusters}))
    return file


@pytest.mark.parametrize(
    ("line", "words"),
    {
        "r": "repair rules run",
        "check --fail": "--fail-on --fail-on-waiting",
        "repair not/valid --action r": "rollback restore reapply",
    }.items(),
)
def test_bash_completes_commands_options_and_choices(user: Guardian, line: str, words: str) -> None:
    assert offered(user, line) == words.split()


def test_contexts_come_from_every_readable_kubeconfig_and_no_cluster_is_asked(user: Guardian) -> None:
    pipe, broken = user.home / "pipe", user.home / "broken"
    os.mkfifo(pipe)
    broken.write_text("[")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        first = kubeconfig(user.home / "a", "prod-eu", "dev", server=f"https://127.0.0.1:{silent.getsockname()[1]}")
        files = first, pipe, broken, user.home / "absent", kubeconfig(user.home / "b", "prod-us")
        user = user.with_variables(KUBECONFIG=os.pathsep.join(map(str, files)))

        assert offered(user, "check --context pr") == ["prod-eu", "prod-us"]
        assert offered(user, "explain ngf --kubeconfig b --kube-context ") == ["prod-us"]

        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()


@pytest.mark.parametrize(("shell", "line"), [("zsh", "#compdef guardian"), ("fish", "--command guardian")])
def test_other_shells_get_a_script_too(user: Guardian, shell: str, line: str) -> None:
    assert line in user.with_variables(_GUARDIAN_COMPLETE=f"{shell}_source").spawn().stdout
