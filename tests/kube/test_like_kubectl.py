"""Each row is a kubeconfig and an environment. Real kubectl and `guardian check` must both give the row's result.

The API server's audit log says who each of them was.
"""

import base64
import json
import os
import subprocess
import uuid
from contextlib import ExitStack
from typing import NamedTuple

import pytest
import trustme
import yaml

from sandbox.certificates import issue_without_key_identifiers, server_tls
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.forward_proxy import ForwardProxy
from sandbox.oidc_issuer import OidcIssuer
from sandbox.waiting import wait_until
from tests.support.command import Guardian
from tests.support.stand_ins import LONG_AGO, V1, V1BETA1, Plugin, account_token, key_pair, oidc_entry

pytestmark = pytest.mark.usefixtures("only_loopback")

PASSWORD = "p@ss:wörd/42"
CREDENTIALS = "corp\\me", PASSWORD
OIDC_USER = "system:serviceaccount:default:oidc"
MADE_UP = "cluster.invalid"  # Go sends no loopback address to the environment's proxy. Only the proxy sees this name.


class Result(NamedTuple):
    user: str | None  # None if the command failed
    proxied: bool = False


class Row(NamedTuple):
    arrange: object
    result: Result
    error: str = ""  # words of the guardian's error


def works(arrange, user="admin", proxied=False):
    return Row(arrange, Result(user, proxied))


def fails(arrange, error):
    return Row(arrange, Result(None), error)


def encoded(data):
    return base64.b64encode(data).decode()


class Scene:
    """The files, variables and servers of one run. It starts with a kubeconfig that works, as `admin`."""

    def __init__(self, plane, folder, stack):
        self.plane, self.folder, self._stack, self.tokens = plane, folder, stack, plane.tokens
        self.cluster = {"server": plane.server, "certificate-authority": str(plane.authority_file)}
        self.user = {"token": plane.tokens["admin"]}
        self.variables, self.files, self.proxies = {}, [], []
        self.workdir = self.write("work/.keep", "").parent

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return file

    def set_cluster(self, **fields):
        self.cluster |= {name.replace("_", "-"): value for name, value in fields.items()}

    def login(self, entry):
        self.user = entry

    def proxy(self, protocol="http", credentials=None, tls=False):
        context = server_tls(self.plane.authority, "127.0.0.1") if tls else None
        self.proxies.append(self._stack.enter_context(ForwardProxy(protocol, credentials, context)))
        return self.proxies[-1]

    def behind(self, **variables):
        """Gives the server a name that only a proxy can reach. The variables must choose one."""
        self.set_cluster(server=f"https://{MADE_UP}:{self.plane.port}", tls_server_name="127.0.0.1")
        self.variables |= variables

    def plugin(self, before="", name="plugin", version=V1, **status):
        status = status if status.keys() - {"expirationTimestamp"} else {"token": self.tokens["alice"], **status}
        return Plugin(self.folder / name, before).answering(version, **status)

    def oidc(self, secret_in_form=False, **changes):
        tls = server_tls(self.plane.authority, "127.0.0.1")
        issuer = self._stack.enter_context(OidcIssuer(self.plane.id_token, tls, secret_in_form=secret_in_form))
        self.user = oidc_entry(self.plane, issuer, **changes)

    def merge(self, name, **sections):
        """Puts a file before the main kubeconfig."""
        self.files.append(self.write(name, {key.replace("_", "-"): value for key, value in sections.items()}))

    def guardian(self, namespace):
        config = {
            "current-context": "main",
            "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
            "clusters": [{"name": "main", "cluster": self.cluster}],
            "users": [{"name": "main", "user": self.user}],
        }
        files = os.pathsep.join(map(str, [*self.files, self.write("config", config)]))
        return Guardian(None, (namespace,), self.folder, {"KUBECONFIG": files, **self.variables})


def main_user(**entry):
    return [{"name": "main", "user": entry}]


def proxy_url_despite_no_proxy(s):
    s.set_cluster(proxy_url=s.proxy().url)
    s.variables |= {"NO_PROXY": "*", "no_proxy": "*"}


def proxy_url_before_the_environment(s):
    s.set_cluster(proxy_url=s.proxy().url)
    s.variables["HTTPS_PROXY"] = f"http://{s.proxy(credentials=CREDENTIALS).address}"


def wrong_password(protocol):
    return lambda s: s.set_cluster(proxy_url=s.proxy(protocol, ("me", "other")).url.replace("other", "hunter2"))


def old_authority(s):
    s.set_cluster(certificate_authority=str(s.plane.old_authority), tls_server_name="localhost")


def system_authority(s):
    s.set_cluster(certificate_authority=None)
    s.variables["SSL_CERT_FILE"] = str(s.plane.authority_file)


def other_authority(s):
    s.set_cluster(certificate_authority=None, certificate_authority_data=encoded(trustme.CA().cert_pem.bytes()))


def commented_bundle(s):
    s.set_cluster(
        certificate_authority=str(s.write("ca.crt", f"# Főtanúsítvány\n{s.plane.authority_file.read_text()}"))
    )


def bundle_with_a_bad_certificate(s):
    bad = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    s.set_cluster(certificate_authority=str(s.write("ca.crt", bad + s.plane.authority_file.read_text())))


def token_file(content, **entry):
    def arrange(s):
        if content is not None:
            s.write("token", s.tokens.get(content, "") + "\n")
        s.login({"tokenFile": "token", **{key: s.tokens[user] for key, user in entry.items()}})

    return arrange


def relative_paths_in_merged_files(s):
    pair = key_pair(s.plane, "carol")
    s.write("users/me.crt", pair["clientCertificateData"])
    s.write("users/me.key", pair["clientKeyData"])
    s.write("clusters/ca.crt", s.plane.authority_file.read_text())
    s.merge("users/config", users=main_user(**{"client-certificate": "me.crt", "client-key": "me.key"}))
    s.merge("clusters/config", clusters=[{"name": "main", "cluster": s.cluster | {"certificate-authority": "ca.crt"}}])


def first_entry_wins_whole(s):
    s.user["as"] = "carol"
    s.merge("first", users=main_user(token=s.tokens["bob"]))


def first_current_context_wins(s):
    context = {"name": "2024-01-01", "context": {"cluster": "main", "user": "bob"}}
    bob = {"name": "bob", "user": {"token": s.tokens["bob"]}}
    file = s.write("first", yaml.safe_dump({"current-context": "2024-01-01", "contexts": [context], "users": [bob]}))
    file.write_text(file.read_text().replace("'2024-01-01'", "2024-01-01"))
    s.files.append(file)


def impersonating(s):
    s.user |= {"as": "zoë", "as-uid": "42", "as-groups": ["a,b", "c"], "as-user-extra": {"acme.io/team": ["x", "z"]}}


def relative_plugin(s):
    plugin = s.plugin("test -e .keep || exit 1", name="other/bin/plugin")  # Only the working folder has that file.
    s.merge("other/config", users=main_user(**plugin.entry(command="./bin/plugin")))


def plugin_with_its_own_path(s):
    plugin = s.plugin('test "$1 $WHO $PATH" = "login me /bin:/usr/bin" || exit 1', name="bin/sign-in")
    s.variables["PATH"] = f"{plugin.file.parent}{os.pathsep}{os.environ['PATH']}"
    env = [{"name": "WHO", "value": "me"}, {"name": "PATH", "value": "/bin:/usr/bin"}]
    s.login(plugin.entry(command="sign-in", args=["login"], env=env))


def plugin_told_about_the_cluster(s):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "prod", "retries": 3}}
    s.set_cluster(extensions=[extension], tls_server_name="127.0.0.1", disable_compression=True)
    s.login(s.plugin('printf %s "$KUBERNETES_EXEC_INFO" > ../told.json').entry(provideClusterInfo=True))


ROWS = {
    # Proxies
    "HTTPS_PROXY, loopback server": works(lambda s: s.variables.update(HTTPS_PROXY=s.proxy().url)),
    "HTTPS_PROXY": works(lambda s: s.behind(HTTPS_PROXY=s.proxy().url), proxied=True),
    "https_proxy": works(lambda s: s.behind(https_proxy=s.proxy().url), proxied=True),
    "HTTPS_PROXY before https_proxy": works(
        lambda s: s.behind(HTTPS_PROXY=s.proxy().url, https_proxy=s.proxy(credentials=CREDENTIALS).address),
        proxied=True,
    ),
    "HTTPS_PROXY, password": works(lambda s: s.behind(HTTPS_PROXY=s.proxy("http", CREDENTIALS).url), proxied=True),
    "HTTPS_PROXY, no scheme": works(lambda s: s.behind(HTTPS_PROXY=s.proxy().address), proxied=True),
    "HTTPS_PROXY, password, no scheme": works(
        lambda s: s.behind(HTTPS_PROXY=s.proxy("http", CREDENTIALS).url.removeprefix("http://")), proxied=True
    ),
    "HTTPS_PROXY, socks5": works(lambda s: s.behind(HTTPS_PROXY=s.proxy("socks5").url), proxied=True),
    "proxy-url, NO_PROXY": works(proxy_url_despite_no_proxy, proxied=True),
    "proxy-url before HTTPS_PROXY": works(proxy_url_before_the_environment, proxied=True),
    "proxy-url, https": works(lambda s: s.set_cluster(proxy_url=s.proxy(tls=True).url), proxied=True),
    "proxy-url, socks5, password": works(
        lambda s: s.set_cluster(proxy_url=s.proxy("socks5", CREDENTIALS).url), proxied=True
    ),
    "proxy-url, wrong password": fails(wrong_password("http"), "the proxy wants a valid user and password"),
    "proxy-url, socks5, wrong password": fails(wrong_password("socks5"), "the proxy wants a valid user and password"),
    "proxy-url, no scheme": fails(lambda s: s.set_cluster(proxy_url=s.proxy().address), "the proxy-url of"),
    # TLS
    "CA without key identifiers": works(old_authority),
    "system CA": works(system_authority),
    "CA bundle with comments": works(commented_bundle),
    "CA bundle with a bad certificate": works(bundle_with_a_bad_certificate),
    "server certificate as the CA": works(lambda s: s.set_cluster(certificate_authority=str(s.plane.certificate_file))),
    "another CA": fails(other_authority, "certificate is not trusted"),
    "damaged CA": fails(lambda s: s.set_cluster(certificate_authority=str(s.write("ca", "oops"))), "is damaged"),
    "wrong tls-server-name": fails(lambda s: s.set_cluster(tls_server_name="other"), "it is for another host"),
    "insecure": works(lambda s: s.set_cluster(certificate_authority=None, insecure_skip_tls_verify=True)),
    "insecure with a CA": fails(lambda s: s.set_cluster(insecure_skip_tls_verify=True), "keep one"),
    "insecure as text": fails(
        lambda s: s.set_cluster(certificate_authority=None, insecure_skip_tls_verify="false"), "Expected `bool`"
    ),
    # Files, tokens and impersonation
    "server with a final slash": works(lambda s: s.set_cluster(server=s.plane.server + "/")),
    "tokenFile": works(token_file("bob"), "bob"),
    "tokenFile before token": works(token_file("bob", token="alice"), "bob"),
    "token if tokenFile is missing": works(token_file(None, token="alice"), "alice"),
    "token if tokenFile is empty": works(token_file("", token="alice"), "alice"),
    "missing tokenFile": fails(token_file(None), "cannot read a token from"),
    "token and password": fails(lambda s: s.user.update(username="me", password="hunter2"), "keep one"),
    "token of the wrong type": fails(lambda s: s.login({"token": ["hunter2"]}), "the field token"),
    "certificate without a key": fails(lambda s: s.login({"client-certificate-data": "eA=="}), "no client-key"),
    "relative paths in merged files": works(relative_paths_in_merged_files, "carol"),
    "first entry wins whole": works(first_entry_wins_whole, "bob"),
    "first current-context wins": works(first_current_context_wins, "bob"),
    "missing and empty files": works(lambda s: s.files.extend([s.folder / "absent", s.write("empty", "")])),
    "a file that ends in ---": works(lambda s: s.files.append(s.write("first", "kind: Config\n---\n"))),
    "a name twice in one file": fails(lambda s: s.merge("first", users=main_user(**s.user) * 2), "defined twice"),
    "as, with uid, groups and extra": works(
        impersonating, "admin as zoë 42 ['a,b', 'c', 'system:authenticated'] {'acme.io/team': ['x', 'z']}"
    ),
    "as-groups without as": fails(lambda s: s.user.update({"as-groups": ["a"]}), "need a user in 'as'"),
    # Exec plugins
    "plugin": works(lambda s: s.login(s.plugin().entry(env=None, args=None)), "alice"),
    "plugin, null argument": works(lambda s: s.login(s.plugin("test $# = 1 || exit 1").entry(args=[None])), "alice"),
    "plugin, certificate": works(lambda s: s.login(s.plugin(**key_pair(s.plane, "carol")).entry()), "carol"),
    "plugin, null expiry": works(lambda s: s.login(s.plugin(expirationTimestamp=None).entry()), "alice"),
    "plugin, past expiry": works(lambda s: s.login(s.plugin(expirationTimestamp=LONG_AGO).entry()), "alice"),
    "plugin, bad expiry": fails(lambda s: s.login(s.plugin(expirationTimestamp="soon").entry()), "RFC 3339"),
    "plugin, relative command": works(relative_plugin, "alice"),
    "plugin, args and env": works(plugin_with_its_own_path, "alice"),
    "plugin, provideClusterInfo": works(plugin_told_about_the_cluster, "alice"),
    "plugin, v1beta1": works(
        lambda s: s.login(s.plugin(version=V1BETA1).entry(apiVersion=V1BETA1, interactiveMode=None)), "alice"
    ),
    "plugin, Always, no terminal": fails(
        lambda s: s.login(s.plugin().entry(interactiveMode="Always")), "not a terminal"
    ),
    "plugin, other version": fails(lambda s: s.login(s.plugin(version=V1BETA1).entry()), "did not print"),
    "plugin, half a key pair": fails(lambda s: s.login(s.plugin(clientKeyData="hunter2").entry()), "must give"),
    "plugin, fails": fails(lambda s: s.login(s.plugin("exit 3").entry()), "exit code 3"),
    "plugin, installHint": fails(
        lambda s: s.login(s.plugin().entry(command="absent-plugin", installHint="Run\nbrew install it")),
        "'absent-plugin' is not found; Run brew install it",
    ),
    "token before plugin": works(lambda s: s.user.update(s.plugin().entry())),
    "certificate before plugin": works(
        lambda s: s.login(s.plane.certificate_login("carol", "staff") | s.plugin("exit 1").entry()), "carol"
    ),
    # Auth providers
    "oidc, valid token": works(lambda s: s.oidc(id_token=s.plane.id_token, refresh_token="used"), OIDC_USER),
    "oidc, refresh": works(lambda s: s.oidc(), OIDC_USER),
    "oidc, no id-token": works(lambda s: s.oidc(id_token=""), OIDC_USER),
    "oidc, secret in the form": works(lambda s: s.oidc(secret_in_form=True), OIDC_USER),
    "oidc, used refresh token": fails(lambda s: s.oidc(refresh_token="hunter2"), "refused the refresh token"),
    "oidc, no refresh token": fails(lambda s: s.oidc(refresh_token=""), "log in again"),
    "oidc, not a JWT": fails(lambda s: s.oidc(id_token="hunter2"), "is not a JWT"),
    "oidc, untrusted issuer": fails(lambda s: s.oidc(idp_certificate_authority=""), "certificate is not trusted"),
    "gcp": fails(lambda s: s.login({"auth-provider": {"name": "gcp"}}), "gke-gcloud-auth-plugin"),
}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A control plane that lets every known user read, and logs who lists Secrets."""
    lists = {"level": "Metadata", "verbs": ["list"], "resources": [{"group": "", "resources": ["secrets"]}]}
    authority, pair = issue_without_key_identifiers(tmp_path_factory.mktemp("old-ca"))
    policy, flags = (
        {"omitStages": ["RequestReceived"], "rules": [lists]},
        [f"--tls-sni-cert-key={pair},{pair}:localhost"],
    )
    with ControlPlane(audit_policy=policy, api_flags=flags, controllers=False) as plane:
        binding = {
            "metadata": {"name": "everyone"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "system:authenticated"}],
        }
        plane.client.create(path("clusterrolebindings"), binding)
        wait_until(lambda: plane.client_for("carol").answers(path("namespaces", name="default")))
        plane.old_authority, plane.id_token = authority, account_token(plane, "default", "oidc")
        yield plane


def who_listed(plane, namespace):
    def events():
        lines = plane.audit_log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f"/namespaces/{namespace}/" in line]

    event = wait_until(events, what="the audit log")[0]
    if other := event.get("impersonatedUser"):
        return f"{event['user']['username']} as {other['username']} {other['uid']} {other['groups']} {other['extra']}"
    return event["user"]["username"]


def run_kubectl(scene, guardian):
    command = [scene.plane.tools.kubectl, "get", "--raw", path("secrets", guardian.namespaces[0])]
    done = subprocess.run(
        command, env=guardian.environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    return done.returncode, done.stderr


def run_check(scene, guardian):
    outcome = guardian.run("check")
    return outcome.code, outcome.error() if outcome.code else ""


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
@pytest.mark.cluster
def test_kubectl_and_check_agree(row, audited, tmp_path, monkeypatch):
    told_to_plugin = []
    for run in (run_kubectl, run_check):
        namespace = audited.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
        with ExitStack() as stack:
            scene = Scene(audited, tmp_path / namespace, stack)
            row.arrange(scene)
            monkeypatch.chdir(scene.workdir)
            code, error = run(scene, scene.guardian(namespace))
        user = None if code else who_listed(audited, namespace)
        assert Result(user, any(proxy.hosts for proxy in scene.proxies)) == row.result, (run.__name__, error)
        told_to_plugin.append([json.loads(file.read_text()) for file in scene.folder.glob("told.json")])

    assert told_to_plugin[0] == told_to_plugin[1]
    assert row.error in error
    assert "hunter2" not in error


@pytest.mark.cluster
def test_check_takes_a_socks5h_proxy_from_the_environment(audited, tmp_path):
    """kubectl does not run here, because kubectl 1.30 takes `socks5h` for a host name and looks it up in DNS."""
    namespace = audited.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    with ExitStack() as stack:
        scene = Scene(audited, tmp_path / namespace, stack)
        proxy = scene.proxy("socks5")
        scene.behind(HTTPS_PROXY=f"socks5h://{proxy.address}")
        assert run_check(scene, scene.guardian(namespace)) == (0, "")
    assert proxy.hosts
    assert who_listed(audited, namespace) == "admin"
