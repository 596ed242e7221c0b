"""Made-up pages in a real Chromium, for what only layout, focus and history can show."""

import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import Lifecycle, Removal, State
from guardian.core.memory import Silence
from guardian.core.report import Freshness
from guardian.core.trail import Entry
from guardian.core.view import ReleaseView, Unseen
from guardian.page.data import Details, card
from guardian.page.views import HEADERS, overview, release_page
from sandbox.waiting import wait_until
from tests.support.page_samples import NOW, fleet, missing, page_data, release
from tests.support.scenario import rules

RULE = "rules: [{name: keep, check: ObjectMissing, match: {namespace: shop}, repair: {action: restore, after: 5m}}]"
ENFORCED = f"repairs: {{mode: enforce}}\n{RULE}"
GREY, RED = "rgb(91, 101, 115)", "rgb(192, 28, 40)"


@pytest.fixture
def show(browser):
    """Opens the page that a function draws from the address's query."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            html = server.draw(dict(parse_qsl(urlsplit(self.path).query)))
            self.send_response(200)
            for name, value in (HEADERS | {"Content-Type": "text/html"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(html.encode())

    def open_page(draw):
        server.draw = draw
        browser.open(f"http://127.0.0.1:{server.server_port}/")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield open_page
        server.shutdown()


def test_the_overview(browser, show):
    long = ReleaseId("n" * 63, "r" * 53)
    broken, calm, other = fleet(3, broken=1)
    other = replace(other, release=long, findings=(missing(long),), observed=replace(other.observed, chart="c" * 60))
    data = page_data([broken, calm, other], rules=rules(ENFORCED))
    rows = [row._replace(summary=replace(row.summary, backup_revision=1)) for row in data.rows]
    show(lambda query: overview(replace(data, rows=rows), query))
    assert browser.texts(".outlook") == [
        "The rule keep will repair this (restore) in 5m, unless the repair is held or refused."
    ]
    for width in (360, 820, 1240):
        browser.emulate(width)
        assert browser.evaluate("(p => p.scrollWidth - p.clientWidth)(document.querySelector('#releases .panel'))") == 0
        assert browser.evaluate("document.documentElement.scrollWidth") == width

    for word, found in {"back": 0, "is:backed-up": 3, "is:silenced": 0, "web": 2}.items():
        browser.fill("[name=q]", word)
        browser.follow("form button")
        assert len(browser.texts("#releases td a")) == found, word
        browser.evaluate("history.back()")
        wait_until(lambda: browser.evaluate("!location.search && document.readyState == 'complete'"))
        assert browser.evaluate("document.querySelector('[name=q]').value") == ""
        assert len(browser.texts("#releases td a")) == 3

    stale = Freshness(as_of=NOW - 90, problem="the guardian cannot see the cluster")
    show(lambda query: overview(page_data(fleet(20), freshness=stale), query))
    browser.emulate(360, 400)
    gap = "document.activeElement.getBoundingClientRect().top - stale.getBoundingClientRect().bottom"
    browser.evaluate("document.querySelector('#releases tr:last-child a').focus()")
    for _ in range(12):
        browser.tab_back()
        assert browser.evaluate(gap) >= 0


def test_a_releases_page(browser, show):
    service = missing(release(0)).object
    details = Details(ReleaseView(release(0), objects={service: Unseen.ABSENT}))
    events = ("installed", "upgraded", "uninstalling", "removed")
    trail = tuple(Entry(n, NOW - 9000 + n * 1000, event, "It happened.", 1) for n, event in enumerate(events, 1))
    gone = replace(fleet(1)[0], trail=trail, silence=Silence(NOW + 60, "moving", allow_removal=True))
    for state, colour in {State.VANISHED: RED, State.ACCEPTED: GREY}.items():
        data = page_data([replace(gone, lifecycle=Lifecycle(state, True, Removal(NOW, "uninstalled")))])
        show(lambda query, data=data: release_page(data, release(0), query, details))
        assert browser.texts("#objects .state") == ["missing"]
        assert browser.evaluate("getComputedStyle(document.querySelector('#objects .state')).color") == colour
    assert browser.texts("#silence")[0].endswith("may be removed. Reason: moving")

    cut = """[...document.querySelectorAll('.steps text')].filter(text => {
        const box = text.getBoundingClientRect(), edge = text.closest('.scroll').getBoundingClientRect().left;
        return box.left < edge && edge < box.right;
    }).map(text => text.textContent)"""
    for width in (320, 360, 375, 390, 412):
        browser.emulate(width)
        assert browser.evaluate(cut) == [], width
        browser.evaluate("document.querySelector('.scroll').scrollTo(-9999, 0)")
        assert browser.evaluate(cut) == [], width
        browser.evaluate("document.querySelector('.scroll').scrollTo(0, 0)")


@pytest.mark.parametrize(
    ("text", "silence", "outlook"),
    [
        ("", None, ""),
        (RULE, None, "The rule keep would repair this (restore) in 5m, but repairs are a dry run."),
        (
            ENFORCED,
            Silence(NOW + 3600),
            "The rule keep would repair this (restore) in 5m, but not while the release is silenced.",
        ),
    ],
)
def test_a_card_promises_no_repair_that_will_not_come(text, silence, outlook):
    memory = replace(fleet(1, broken=1)[0], silence=silence)
    assert card(memory.findings[0], page_data([memory], rules=rules(text))).outlook == outlook
