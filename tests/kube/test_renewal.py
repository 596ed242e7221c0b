"""What happens to credentials over time: prompts, expiry, rotation and plugins that hang."""

import json
import os
import pty
import select
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from guardian.core.errors import GuardianError
from guardian.kube import kubeconfig, loader, providers
from guardian.kube.api import Api
from guardian.kube.errors import Unauthorized
from guardian.kube.identity import who_am_i
from guardian.kube.login import log_in
from sandbox.certificates import server_tls
from sandbox.oidc_issuer import OidcIssuer
from sandbox.waiting import wait_until
from tests.support.stand_ins import EXPIRED_JWT, LONG_AGO, Plugin, account_token, key_pair, oidc_entry

pytestmark = pytest.mark.usefixtures("only_loopback")


def connect(plane, entry):
    return Api(log_in(str(plane.kubeconfig(login=entry)), None))


def test_a_plugin_prompts_on_the_terminal_while_stdout_is_piped(plane, guardian, tmp_path):
    prompt = 'printf "Code: " >&2; read code; test "$code" = 1234 || exit 1'
    plugin = Plugin(tmp_path / "plugin", prompt).answering(token=plane.tokens["alice"])
    guardian = guardian.using(plane.kubeconfig(login=plugin.entry(interactiveMode="IfAvailable")))
    keyboard, terminal = pty.openpty()
    command = guardian.command("check", "-o", "json")

    with subprocess.Popen(
        command, env=guardian.environment(), stdin=terminal, stderr=terminal, stdout=subprocess.PIPE
    ) as check:
        try:
            assert select.select([keyboard], [], [], 60)[0]
            assert b"Code: " in os.read(keyboard, 1000)
            os.write(keyboard, b"1234\n")
            stdout, _ = check.communicate(timeout=60)
        finally:
            check.kill()
            os.close(keyboard)
            os.close(terminal)

    assert (check.returncode, json.loads(stdout)["complete"], plugin.runs) == (0, True, 1)


def test_only_a_first_login_on_a_terminal_may_take_for_ever(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(providers, "LOGIN_TIMEOUT", 0)
    monkeypatch.setattr(providers, "RENEWAL_TIMEOUT", 0)
    plugin = Plugin(tmp_path / "plugin").answering(token=plane.tokens["alice"], expirationTimestamp=LONG_AGO)
    monkeypatch.setattr(providers, "has_terminal", lambda: True)
    api = connect(plane, plugin.entry())

    Plugin(plugin.file, "exec sleep 600")
    with pytest.raises(Unauthorized, match="gave no answer"):
        api.get("/version")
    monkeypatch.setattr(providers, "has_terminal", lambda: False)
    with pytest.raises(GuardianError, match="gave no answer"):
        connect(plane, plugin.entry())


def test_a_hung_plugin_is_ended_with_its_children_and_the_next_request_tries_again(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(providers, "has_terminal", lambda: False)
    plugin = Plugin(tmp_path / "plugin").answering(token=plane.tokens["alice"], expirationTimestamp=LONG_AGO)
    api = connect(plane, plugin.entry())
    Plugin(plugin.file, 'sleep 600 & echo $! > "$0.child"; wait')

    with monkeypatch.context() as patch, pytest.raises(Unauthorized, match="gave no answer in 2s"):
        patch.setattr(providers, "RENEWAL_TIMEOUT", 2)
        api.get("/version")

    child = Path("/proc", (tmp_path / "plugin.child").read_text().strip(), "cwd")  # A zombie has none.
    wait_until(lambda: not child.exists())
    Plugin(plugin.file)
    assert who_am_i(api).user == "alice"


def test_a_request_with_a_deadline_does_not_wait_for_a_slow_plugin_and_requests_share_one_run(plane, tmp_path):
    plugin = Plugin(tmp_path / "plugin").answering(token=plane.tokens["alice"], expirationTimestamp=LONG_AGO)
    api = connect(plane, plugin.entry())
    os.mkfifo(gate := tmp_path / "gate")
    Plugin(plugin.file, f"read line < {gate}").answering(token=plane.tokens["bob"])

    with ThreadPoolExecutor(3) as pool:
        patient = [pool.submit(who_am_i, api) for _ in range(3)]
        with pytest.raises(Unauthorized, match="not renewed in time"):
            api.get("/version", timeout=0.2)
        gate.write_text("go\n")

    assert [answer.result().user for answer in patient] == ["bob"] * 3
    assert plugin.runs == 2


def test_a_renewed_client_certificate_is_used(plane, tmp_path):
    plugin = Plugin(tmp_path / "plugin").answering(**key_pair(plane, "first"), expirationTimestamp=LONG_AGO)
    api = connect(plane, plugin.entry())
    assert who_am_i(api).user == "first"

    plugin.answering(**key_pair(plane, "second"))

    assert who_am_i(api).user == "second"


def test_a_token_without_expiry_is_kept_until_it_is_rejected(plane, tmp_path):
    plugin = Plugin(tmp_path / "plugin").answering(token="revoked", expirationTimestamp=None)
    api = connect(plane, plugin.entry())
    plugin.answering(token=plane.tokens["alice"], expirationTimestamp=None)

    with pytest.raises(Unauthorized, match="401"):
        api.get("/version")

    assert [who_am_i(api).user for _ in range(3)] == ["alice"] * 3
    assert plugin.runs == 2


def test_rotated_files_are_read_again(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "REREAD_FILES", 0)
    token, pem = tmp_path / "token", tmp_path / "pair.pem"
    token.write_text(plane.tokens["alice"])
    pem.write_text("".join(key_pair(plane, "alice").values()))
    by_token = connect(plane, {"tokenFile": str(token)})
    by_certificate = connect(plane, {"client-certificate": str(pem), "client-key": str(pem)})
    assert who_am_i(by_token).user == who_am_i(by_certificate).user == "alice"

    token.write_text(plane.tokens["bob"])
    pem.write_text("".join(key_pair(plane, "bob").values()))
    assert who_am_i(by_token).user == who_am_i(by_certificate).user == "bob"

    token.unlink()
    assert who_am_i(by_token).user == "bob"


@pytest.fixture
def issuer(plane, namespace):
    with OidcIssuer(account_token(plane, namespace, "oidc"), server_tls(plane.authority, "127.0.0.1")) as issuer:
        yield issuer


def kubectl(plane, files, *arguments):
    env = {"KUBECONFIG": files, "HOME": str(plane.folder)}
    done = subprocess.run([plane.tools.kubectl, *arguments], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_refreshed_oidc_tokens_are_saved_in_the_users_own_file_so_kubectl_stays_logged_in(plane, issuer, tmp_path):
    target, link = tmp_path / "users.yaml", tmp_path / "link"
    target.write_text(
        f'users:\n- name: "y"\n  user: {{}}\n- name: admin\n  user: {json.dumps(oidc_entry(plane, issuer))}'
    )
    target.chmod(0o640)
    link.symlink_to(target)
    other = plane.kubeconfig()
    files, unchanged = f"{link}{os.pathsep}{other}", other.read_text()

    log_in(files, None)
    log_in(files, None)

    assert issuer.refreshes == 1
    assert (other.read_text(), link.is_symlink(), target.stat().st_mode & 0o777) == (unchanged, True, 0o640)
    target.write_text(target.read_text().replace(issuer.id_token, EXPIRED_JWT))
    assert "oidc" in kubectl(plane, files, "auth", "whoami")
    assert issuer.refreshes == 2


def test_a_running_guardian_takes_up_the_refresh_token_that_kubectl_saved(plane, issuer, monkeypatch):
    file = plane.kubeconfig(login=oidc_entry(plane, issuer))
    credentials = log_in(str(file), None).credentials
    assert json.loads(file.read_text())  # It is still JSON.
    file.write_text(file.read_text().replace(issuer.id_token, EXPIRED_JWT))
    kubectl(plane, str(file), "auth", "whoami")

    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    credentials.get()

    assert issuer.refreshes == 3


def test_a_refresh_token_is_not_spent_if_its_successor_cannot_be_saved(plane, issuer, monkeypatch):
    monkeypatch.setattr(kubeconfig, "LOCK_TIMEOUT", 0)
    file = plane.kubeconfig(login=oidc_entry(plane, issuer))
    Path(f"{file}.lock").touch()

    with pytest.raises(GuardianError, match=r"\.lock exists"):
        log_in(str(file), None)

    assert issuer.refreshes == 0
