"""A state file that cannot grow costs no finding."""

import json
import subprocess

import pytest

from sandbox.client import path


@pytest.mark.parametrize("file_exists", [False, True])
def test_findings_are_shown_with_the_error(any_helm, guardian, client, tmp_path, file_exists):
    guardian = guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "state.db"))
    any_helm.install("ngf", "--wait")
    if file_exists:
        guardian.check().assert_quiet()
    client.delete(path("services", any_helm.namespace, "ngf"))

    without_room = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *guardian.command("check", "-o", "json")]
    done = subprocess.run(without_room, env=guardian.environment(), capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (1, "")
    report = json.loads(done.stdout)
    assert [finding["check"] for finding in report["findings"]] == ["ObjectMissing"]
    [gap] = report["unknown"]
    assert ("not saved" in gap["reason"], "state.db" in gap["reason"]) == (True, True)
    assert guardian.check().only("ObjectMissing")
