"""A real daemon's page, in a real Chromium."""

import base64
import shlex
from urllib.parse import urlencode

from sandbox.browser import ENTER
from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.incidents import ENFORCE, rule

PASSWORD = "correct-horse-battery-staple"
NAME = "<img src=x onerror=alert(1)>"  # RBAC takes any name that can be one part of a path
REASON = '</title></svg><script>alert(2)</script><a href="x">'
ROLE = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": NAME}}


def test_someone_on_call_goes_from_the_worst_finding_to_its_story(browser, any_helm, client, namespace, run, laptop):
    any_helm.install("api", values={"password": PASSWORD, "extraObjects": [ROLE]})
    for name in ("blog", "calm", "shop"):
        any_helm.install(name, values={"password": PASSWORD})
    daemon = run(
        rules=[{"name": "mild", "check": "ObjectMissing", "match": {"release": "blog"}, "severity": "warning"}]
    )
    client.delete(f"{path('roles', namespace)}?labelSelector=app.kubernetes.io/managed-by")
    client.delete(path("services", namespace, "blog"))
    daemon.wait_notified("firing ObjectMissing api")
    daemon.wait_notified("firing ObjectMissing blog")
    any_helm.uninstall("shop")
    vanished = daemon.wait_notified("firing ReleaseVanished shop")
    assert laptop.run("silence", "api", "--reason", REASON).code == 0
    states = ["firing ReleaseVanished shop", "firing ObjectMissing blog", "silenced ObjectMissing api"]
    wait_until(lambda: daemon.states() == states)

    def named(*releases: str) -> list[str]:
        return [f"{namespace}/{release}" for release in releases]

    def assert_only_text() -> None:
        assert browser.texts("body script, img, a[href=x], [onerror]") == []
        source = browser.evaluate("document.documentElement.outerHTML")
        assert PASSWORD not in source
        assert base64.b64encode(PASSWORD.encode()).decode() not in source
        assert all(request.startswith(f"{daemon.url}/") for request in browser.requests())
        assert browser.complaints() == []
        browser.emulate(360, dark=True)
        assert browser.evaluate("document.documentElement.scrollWidth") == 360
        dark = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        browser.emulate()
        assert browser.evaluate("getComputedStyle(document.body).backgroundColor") != dark

    browser.open(f"{daemon.url}/")
    wait_until(lambda: len(browser.texts(".finding.silenced")) == 1)
    assert browser.texts("h1") == ["2 of 4 releases need attention"]
    assert browser.texts(".finding h3 a") == named("shop", "blog", "api")
    assert browser.texts(".finding .badge") == ["critical", "warning", "critical, silenced"]
    assert browser.texts(".hint")[0] == " ".join(vanished["hint"].split())
    assert browser.texts("#releases td a") == named("shop", "blog", "api", "calm")
    assert NAME in browser.texts(".finding")[2]
    assert REASON in browser.texts(".finding")[2]
    assert_only_text()

    browser.fill("[name=q]", "VANISHED gateway")
    browser.follow("form button")
    assert browser.texts("#releases td a") == browser.texts(".finding h3 a") == named("shop")
    assert "This hides 2 findings" in browser.texts("#filtered")[0]
    assert_only_text()

    browser.follow("#releases td a")
    assert browser.texts("#facts .state") == ["vanished"]
    wait_until(lambda: set(browser.texts("#objects .state")) == {"missing"})
    assert {"installed", "removed", "firing"} <= set(browser.texts("svg .label")) & set(browser.texts("#trail td b"))
    assert_only_text()

    browser.follow(".brand")
    assert_only_text()
    browser.follow(".finding.silenced h3 a")
    assert browser.texts("#objects tbody td")[:2] == [f"Role {namespace}/{NAME}", "missing"]
    assert browser.texts("#revisions .state") == ["deployed"]
    for place in ("#silence", "#trail", "#timeline"):
        assert REASON in browser.texts(place)[0]
    assert_only_text()

    asked = f'">{NAME}'
    browser.open(f"{daemon.url}/?{urlencode({'q': asked})}")
    assert browser.evaluate("document.querySelector('[name=q]').value") == asked
    assert_only_text()


def test_a_standby_shows_what_the_leader_saved_and_names_the_leader(any_helm, client, namespace, proxy, run):
    any_helm.install("web")
    leader = run()
    standby = run(kubeconfig=proxy.kubeconfig())
    client.delete(path("services", namespace, "web"))
    wait_until(lambda: standby.states() == ["firing ObjectMissing web"])

    for page in ("/", f"/releases/{namespace}/web"):
        with proxy.breaking("stall", lambda request: namespace in request.path):  # No page waits for the cluster.
            response = standby.get(page)
        html = response.data.decode()
        assert response.status == 200
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'sha256-")
        assert f"This replica is a standby, and {leader.report()['leader']} leads." in html
        assert "ObjectMissing" in html
        assert "is a standby" not in leader.get(page).data.decode()
    unknown = leader.get(f"/releases/{namespace}/%3Cb%3Enope")
    assert (unknown.status, b"&lt;b&gt;nope" in unknown.data) == (404, True)
    assert standby.report()["leader"].endswith(leader.address)

    leader.terminate()
    wait_until(lambda: standby.report()["complete"])
    assert standby.report()["leader"].endswith(standby.address)


def test_a_removed_release_shows_what_was_lost_and_what_was_kept(browser, any_helm, namespace, run, laptop):
    metadata = {"name": "kept", "annotations": {"helm.sh/resource-policy": "keep"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    any_helm.install(
        "web", values={"extraObjects": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, claim]}
    )
    daemon = run()
    any_helm.uninstall("web")
    daemon.wait_notified("firing ReleaseVanished web")
    browser.open(f"{daemon.url}/releases/{namespace}/web")

    def shown():
        cells = browser.texts("#objects td")  # in one read, since the page updates itself
        return dict(zip(cells[::2], cells[1::2], strict=True))

    def is_as_explain_says():
        objects = laptop.run("explain", "web", "-o", "json").json["objects"]
        return shown() == {f"{each['kind']} {namespace}/{each['name']}": each["state"] for each in objects}

    wait_until(is_as_explain_says)
    assert laptop.run("forget", "web").code == 0
    wait_until(lambda: browser.texts("#facts .state") == ["removed"])
    wait_until(is_as_explain_says)
    assert shown()[f"ConfigMap {namespace}/kept"] == "present"
    assert shown()[f"PersistentVolumeClaim {namespace}/data"] == "missing"


def test_a_held_repair_is_on_its_finding_with_a_command_that_works(browser, any_helm, client, namespace, run, laptop):
    role = ROLE | {"kind": "ClusterRole", "metadata": {"name": namespace}}
    any_helm.install("web", values={"extraObjects": [role]})
    daemon = run(repairs=ENFORCE, rules=[rule(namespace, "restore", "ReleaseVanished")])
    daemon.settle()
    any_helm.uninstall("web")
    daemon.wait_repair("web", "held")
    browser.emulate(390, 664)
    browser.open(f"{daemon.url}/")
    [reason] = wait_until(lambda: browser.texts(".finding .repair"))
    assert f"it would touch ClusterRole {namespace}" in reason
    assert [command.split()[1] for command in browser.texts(".finding .hint")] == ["repair", "forget"]
    assert browser.evaluate("document.querySelector('.hint').getBoundingClientRect().bottom") < 664

    browser.tab_to("button.copy")
    browser.press(ENTER)
    wait_until(lambda: browser.texts("#copied") == ["The command is copied."])
    _, *arguments = shlex.split(browser.clipboard(), comments=True)
    assert laptop.run(*arguments, "--yes").code == 0
    wait_until(lambda: browser.texts(".finding") == [])


def test_a_release_shows_its_coverage_its_drift_and_what_each_deploy_changed(browser, any_helm, plane, namespace, run):
    any_helm.install("web")
    any_helm.upgrade("web")
    daemon = run("--cluster-name=prod-eu", backup=[{"release": "web"}])
    any_helm.upgrade("web", values={"image": "example.invalid/gateway:2"})
    daemon.wait_logged("web", "upgraded", 2)
    kubectl(plane, "scale", "deployment/web", "--replicas=3", "-n", namespace)
    browser.open(f"{daemon.url}/releases/{namespace}/web/")
    assert browser.evaluate("location.pathname") == f"/releases/{namespace}/web"
    wait_until(lambda: any(".spec.replicas was changed" in text for text in browser.texts(".fields li")))
    wait_until(lambda: browser.texts("#revisions td:last-child") == ["gateway 1.1.0"] * 3)
    assert "→ example.invalid/gateway:2" in browser.texts("#deploys li")[0]
    assert "not protected · revision 3 is backed up" in browser.texts("#facts")[0]
    assert browser.texts("#cluster b") == ["prod-eu"]

    browser.open(f"{daemon.url}/releases/web")
    assert browser.texts("#releases .coverage") == ["backed up"]
    browser.open(f"{daemon.url}/release/web")
    browser.follow("#suggested a")
    assert browser.texts("#facts .state") == ["deployed"]
