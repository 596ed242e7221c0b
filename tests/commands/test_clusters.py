"""--contexts. Each context here is another way to the one control plane, or to a port of the test's own."""

import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.command import Guardian


def kubeconfig(folder, **contexts):
    """Each context is a cluster's entry and a user's."""
    config = {
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [{"name": name, "cluster": cluster} for name, (cluster, _) in contexts.items()],
        "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
    }
    (folder / "many").write_text(json.dumps(config))
    return folder / "many"


def entries(file):
    config = json.loads(file.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


def test_dead_clusters_are_rows_beside_the_others(any_helm, client, dead_server, guardian, namespace, plane, proxy):
    any_helm.install("web")
    live, dead = entries(plane.kubeconfig()), ({"server": dead_server}, {})
    slow = entries(proxy.kubeconfig())
    many = guardian.using(kubeconfig(guardian.home, a_dead=dead, a_slow=slow, b_eu=live, b_us=live))
    state = guardian.home / "state"
    with ThreadPoolExecutor() as pool:
        with proxy.breaking("stall"):  # The later contexts are read while an earlier one hangs.
            checking = pool.submit(many.spawn, "check", "--contexts=*", "-o", "json")
            wait_until(lambda: list(state.glob("*/*.db")))
        result = checking.result()
    assert (result.code, [each["exitCode"] for each in result.json["clusters"]]) == (2, [2, 0, 0, 0])
    assert many.check("--contexts=b_*").code == 0

    client.delete(path("services", namespace, "web"))
    result = many.check("--contexts=b_*", "--contexts=a_dead")
    reports = result.json["clusters"]
    assert (result.code, list(result.json)) == (1, ["apiVersion", "clusters"])
    assert [(each["context"], each["exitCode"], each["complete"]) for each in reports] == [
        ("a_dead", 2, False),
        ("b_eu", 1, True),
        ("b_us", 1, True),
    ]
    for report in reports[1:]:
        assert f"--context {report['context']}" in report["findings"][0]["hint"]

    listed = many.run("list", "--contexts=*")
    assert listed.code == 2
    rows = [line.split()[:3] for line in listed.stdout.splitlines()[-3:]]
    assert rows == [["a_slow", "ok", "1"], ["b_eu", "ok", "1"], ["b_us", "ok", "1"]]
    assert listed.stdout.splitlines()[-4].split()[:2] == ["a_dead", "unknown"]

    status = many.run("status", "--contexts=*_[de]*", "-o", "json")
    unread, unguarded = status.json["clusters"]
    assert (status.code, unread["exitCode"], bool(unread["guarded"])) == (1, 2, False)
    assert [problem["cause"] for problem in unguarded["problems"]] == ["no-daemon"]


def test_plugins_take_turns_at_the_terminal_and_each_is_announced(dead_server, tmp_path):
    script = 'mkdir busy || echo CLASH >&2; echo "Password of $0:" >&2; read word; rmdir busy; exit 3'
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh"}
    cluster = {"server": dead_server.replace("http", "https")}
    contexts = {name: (cluster, {"exec": plugin | {"args": ["-c", script, name]}}) for name in ("eu", "us")}
    guardian = Guardian(kubeconfig(tmp_path, **contexts), (), tmp_path)
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", sys.executable, "-m", "guardian", "list", "--contexts=*"]
    streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=guardian.environment(), cwd=tmp_path, text=True, **streams) as process:
        try:
            for _ in contexts:
                name = process.stderr.readline().removeprefix("Logging in to ").strip()
                assert process.stderr.readline() == f"Password of {name}:\n"
                os.write(ours, b"secret\n")
            assert process.stdout.read().count("failed with exit code 3") == 2
            assert process.wait() == 2
        finally:
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("argument", "problem"),
    [
        ("--contexts=prdo*", "matches 'prdo*' (it has: prod)"),
        ("--context=prod", "--context is for one cluster"),
        ("--cluster-name=x", "--cluster-name is for one cluster"),
        ("--state=all.db", "A state file is for one cluster"),
        ("--output=junit", "-o junit is for one cluster"),
        ("--rules=absent.yaml", "absent.yaml"),
    ],
)
def test_what_cannot_hold_for_many_clusters_is_refused(argument, problem, dead_server, tmp_path):
    guardian = Guardian(kubeconfig(tmp_path, prod=({"server": dead_server}, {})), (), tmp_path)
    result = guardian.run("check", "--contexts=*", argument)
    assert (result.code, result.stdout) == (2, "")
    assert problem in result.stderr
