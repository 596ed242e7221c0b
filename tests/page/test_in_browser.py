"""A real daemon's page, in a real Chromium."""

import base64
from urllib.parse import urlencode

from sandbox.client import path
from sandbox.waiting import wait_until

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
        assert browser.texts("script, img, a[href=x], [onerror]") == []
        source = browser.evaluate("document.documentElement.outerHTML")
        assert PASSWORD not in source
        assert base64.b64encode(PASSWORD.encode()).decode() not in source
        assert browser.requests() == [browser.evaluate("location.href")]
        assert browser.complaints() == []
        browser.emulate(360, dark=True)
        assert browser.evaluate("document.documentElement.scrollWidth") == 360
        dark = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        browser.emulate()
        assert browser.evaluate("getComputedStyle(document.body).backgroundColor") != dark

    browser.open(f"{daemon.url}/")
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
    assert set(browser.texts("#objects .state")) == {"missing"}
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


def test_a_standby_shows_what_is_remembered_and_no_page_reads_the_cluster(any_helm, client, namespace, proxy, run):
    any_helm.install("web")
    leader = run()
    standby = run(kubeconfig=proxy.kubeconfig())
    client.delete(path("services", namespace, "web"))
    wait_until(lambda: standby.states() == ["firing ObjectMissing web"])

    for page in ("/", f"/releases/{namespace}/web"):
        with proxy.breaking("stall"):
            response = standby.get(page)
        html = response.data.decode()
        assert response.status == 200
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'sha256-")
        assert "This replica is a standby" in html
        assert "ObjectMissing" in html
        assert "standby" not in leader.get(page).data.decode()
    unknown = leader.get(f"/releases/{namespace}/%3Cb%3Enope")
    assert (unknown.status, b"&lt;b&gt;nope" in unknown.data) == (404, True)
