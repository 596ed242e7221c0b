import html
import re
import subprocess
import sys
from dataclasses import replace
from urllib.parse import parse_qsl, urljoin, urlsplit

import pytest

from guardian.core.finding import Actor
from guardian.core.lifecycle import Lifecycle, Observed, Removal
from guardian.core.memory import Memory, Silence
from guardian.core.repair import Action, Outcome, Permit, RepairLog, Result
from guardian.core.report import Freshness
from guardian.core.text import Passage
from guardian.core.view import Gap
from guardian.page.data import Details, card
from guardian.page.views import missing_page, overview, release_page
from guardian.reconcile.judge import track
from guardian.rules.load import parse_rules
from guardian.rules.sources import Source
from tests.support.page_samples import NOW, fleet, missing, page_data, release


def links(page: str) -> list[str]:
    return [html.unescape(link) for link in re.findall(r'<a [^>]*href="([^"]*)"', page)]


def test_a_thousand_releases_come_a_page_at_a_time_and_the_filter_is_kept():
    large, query, seen = page_data(fleet(1000, broken=500)), {"q": "web"}, []
    while True:
        page = overview(large, query)
        assert (page.count("<article"), len(page) < 120_000) == (50, True)
        seen += re.findall(r'<tr id="releases/shop/([^"]*)"', page)
        if not (following := re.search(r'rel="next" href="([^"]*#releases)"', page)):
            break
        query = dict(parse_qsl(urlsplit(html.unescape(following[1])).query))
        assert query["q"] == "web"
    assert seen == [release(number).name for number in range(1000)]


@pytest.mark.parametrize(
    ("asked", "shown"), [("99", "101 to 120"), *((odd, "1 to 50") for odd in ("0", "-1", "x", "²", "9" * 5000))]
)
def test_a_page_number_that_does_not_exist_still_gives_a_page(asked, shown):
    assert f"{shown} of 120" in overview(page_data(fleet(120, broken=120)), {"findings": asked})


def test_all_is_well_only_after_a_recent_scan_that_read_everything():
    assert "Nothing is wrong" in overview(page_data(fleet(2)), {})
    incomplete = overview(page_data(fleet(2), unknown=(Gap("Deployments", "forbidden"),)), {})
    assert ("Nothing is wrong" in incomplete, "Deployments: forbidden" in incomplete) == (False, True)
    stale = overview(page_data(fleet(2), freshness=Freshness("it is blind", NOW - 3600)), {})
    assert ("Nothing is wrong" in stale, "What you see is 1h old" in stale) == (False, True)


def test_a_release_whose_removal_was_accepted_keeps_its_row_and_its_page():
    gone = page_data(
        [Memory(release(0), Observed(revision=3), Lifecycle().removed(Removal(NOW, "uninstalled")).accepted(NOW))]
    )
    assert "releases/shop/web-0000" in links(overview(gone, {"q": "removed"}))
    assert "Nothing is wrong in 1 release<" in overview(page_data([*gone.memories.values(), fleet(2)[1]]), {})
    assert ">removed<" in release_page(gone, release(0), {}, Details())


def test_every_link_stays_under_a_path_prefix():
    small, prefix = page_data(fleet(120, broken=120)), "https://ops.example/tools/guardian/"
    pages = {
        "": overview(small, {"q": "web"}),
        "releases/shop/web-0000": release_page(small, release(0), {}, Details()),
    }
    for address, page in pages.items():
        targets = {urljoin(prefix + address, link) for link in links(page)}
        assert {prefix, f"{prefix}metrics"} <= targets
        assert all(target.startswith(prefix) for target in targets)


def test_control_characters_cannot_reverse_a_line_or_add_one_to_a_hint():
    finding = replace(missing(release(0), "a\u202eb\ud800"), hint="helm status web\nreboot")
    page = overview(page_data([Memory(release(0), findings=(finding,))]), {})
    assert r"a\u202eb\ud800" in page
    assert r"<span>web\nreboot</span>" in page


def test_check_does_not_import_the_template_engine(guardian):
    command = [sys.executable, "-X", "importtime", "-m", "guardian", *guardian.arguments("check")]
    done = subprocess.run(command, env=guardian.environment(), capture_output=True, text=True, check=True)
    assert ("guardian.reconcile.reconciler" in done.stderr, "jinja2" in done.stderr) == (True, False)


def test_turning_one_list_keeps_the_page_of_the_other():
    page = overview(page_data(fleet(300, broken=300)), {"findings": "3", "releases": "2", "other": "x"})
    assert {"?findings=4&releases=2#findings", "?findings=3&releases=3#releases"} <= set(links(page))


@pytest.mark.parametrize(("asked", "found"), [("redis-19.0.3", [3]), ("Redis 19.0.2", [2]), ("is:silenced", [0])])
def test_the_filter_takes_a_chart_as_helm_list_prints_it(asked, found):
    first, *others = fleet(5)
    page = overview(page_data([replace(first, silence=Silence(NOW + 60)), *others]), {"q": asked})
    assert re.findall(r'<tr id="releases/(.*)"', page) == [str(release(number)) for number in found]


def test_a_silence_says_who_set_it_and_until_when():
    memory = replace(fleet(1)[0], silence=Silence(NOW + 7200, "patching", actor=Actor("alice", "self-review")))
    page = " ".join(release_page(page_data([memory]), release(0), {}, Details()).split())
    assert "alice</b> until 2027-01-15 10:00:00 UTC, which is in 2h. Reason: patching" in page


@pytest.mark.parametrize(("since", "words"), [(NOW - 60, "noticed 1m ago"), (NOW - 3600, "began 1h ago")])
def test_a_time_of_detection_does_not_pass_for_the_time_of_the_event(since, words):
    finding = replace(missing(release(0)), since=since, first_seen=NOW - 60)
    assert words in overview(page_data([Memory(release(0), findings=(finding,))]), {})


@pytest.mark.parametrize("address", ["releases/shop/web-000", "releases/shpo/web-0000", "release/shop/WEB-0000"])
def test_a_near_miss_suggests_the_release(address):
    assert "./releases/shop/web-0000" in links(missing_page(page_data(fleet(1)), address.split("/"), "./"))


@pytest.mark.parametrize(
    ("reason", "lifted_by", "is_a_limit", "command"),
    [
        ("it is silenced", (), True, "repair web-0000 --action=restore -n shop"),
        ("outside", (Permit.OUTSIDE_NAMESPACE,), False, "repair web-0000 --action=restore --outside-namespace -n shop"),
        ("a record cannot be used", (), False, "explain web-0000 -n shop"),
        ("the server said --force", (), False, "explain web-0000 -n shop"),
    ],
)
def test_a_held_repair_is_offered_by_hand_only_if_that_lifts_the_hold(reason, lifted_by, is_a_limit, command):
    rule = "{name: keep, check: ObjectMissing, match: {namespace: shop}, repair: {action: restore}}"
    rules = parse_rules([Source("rules", f"apiVersion: guardian/v1\nrules: [{rule}]")])
    held = RepairLog(
        last_outcome=Outcome(Action.RESTORE, Result.HELD, f"The restore is held: {reason}.", "keep", lifted_by)
    )
    memory = replace(fleet(1, broken=1)[0], repairs=held)
    shown = card(memory.findings[0], page_data([memory], rules=rules, limit_holds=[reason] * is_a_limit))
    assert reason in shown.repair[0].text
    assert [each.command for each in shown.commands] == [f"guardian {command}"]


def test_a_findings_command_stands_alone_on_its_card_and_is_left_out_of_the_trail():
    advice = Passage("If that was meant, run:", "guardian forget web -n shop")
    finding = replace(missing(release(0)), message=f"It is gone. {advice}", advice=advice)
    memory = track(Memory(release(0)), (finding,), NOW)
    shown = card(finding, page_data([memory]))
    assert (shown.message, shown.commands[-1]) == ("It is gone.", advice)
    assert memory.trail[-1].message.endswith(advice.command)
    page = release_page(page_data([replace(memory, findings=())]), release(0), {}, Details())
    assert "<b>firing</b> ObjectMissing (critical): It is gone.\n" in page


@pytest.mark.parametrize("event", ["silenced", "refused", "firing", "repair-done"])
def test_a_command_in_prose_is_shown_and_is_not_offered_for_copying(event):
    message = "A pod said. To finish, run: guardian forget web"
    page = release_page(page_data([fleet(1)[0].with_entry(NOW, event, message)]), release(0), {}, Details())
    assert message in page
    assert "Copy: guardian forget" not in page
