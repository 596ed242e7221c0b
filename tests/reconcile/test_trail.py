"""What the trail keeps, folds and admits to having lost, and how `history` and the page show it."""

import csv
import io
import json
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from guardian.commands.main import main
from guardian.core.finding import Actor
from guardian.core.memory import Memory
from guardian.core.repair import Action
from guardian.core.times import DAY, HOUR, format_time
from guardian.kube.identity import ClusterId
from guardian.page.data import Details
from guardian.page.views import release_page
from guardian.reconcile.accept import forget
from guardian.store.base import Settings, Stored
from guardian.store.cluster import ever_smaller
from guardian.store.file import FileStore
from tests.support.page_samples import page_data
from tests.support.rig import Rig
from tests.support.scenario import GONE, RELEASE, T0, Scenario, rules, view

CLUSTER = ClusterId("cluster-uid", "fingerprint")
INSTALLED = Memory(RELEASE).with_entry(T0, "installed", "Revision 1 was installed.")


def refused(memory, times, user=lambda n: "mallory"):
    for n in range(times):
        memory = memory.with_entry(T0 + 1 + n, "refused", "It was refused.", actor=Actor(user(n), "admission"))
    return memory


@pytest.fixture
def history(tmp_path):
    def run(memory, *arguments):
        with closing(FileStore(tmp_path / "state.db", CLUSTER)) as store:
            if not store.read(RELEASE):
                store.write(Stored(memory))
        return CliRunner().invoke(main, ["history", "--state", str(tmp_path / "state.db"), *arguments])

    return run


def test_215_refusals_are_one_entry_with_a_count(history):
    shown = json.loads(history(refused(INSTALLED, 215), "-o", "json").stdout)
    assert [(e["event"], e["count"], e["firstTime"], e["time"]) for e in shown["entries"]] == [
        ("installed", 1, format_time(T0), format_time(T0)),
        ("refused", 215, format_time(T0 + 1), format_time(T0 + 215)),
    ]
    assert shown["truncated"] is False
    assert "This happened 215 times" in history(None).stdout


def test_refusals_that_do_not_fold_spare_the_install_and_leave_a_gap(history):
    memory = refused(INSTALLED, 215, user=lambda n: f"user-{n}")
    shown = json.loads(history(memory, "-o", "json").stdout)
    assert [entry["event"] for entry in shown["entries"]] == ["installed", "gap", *["refused"] * 200]
    assert shown["truncated"] is True
    assert json.loads(history(memory, "-o", "json", "--since", format_time(T0 + 16)).stdout)["truncated"] is False
    assert "no room for 15 entries other than deploys" in release_page(page_data([memory]), RELEASE, {}, Details())


def test_a_document_that_is_cut_to_fit_keeps_its_install_and_counts_what_went():
    *_, smallest = ever_smaller(refused(INSTALLED, 50, user=str))
    assert [entry.event for entry in smallest.trail_with_gaps] == ["gap", "installed", "refused"]
    assert smallest.dropped_entries[0].count == 49


@pytest.mark.parametrize("saves", [True, False], ids=["saved", "published while the store is down"])
@pytest.mark.parametrize("at_once", [1, 5])
def test_stdout_gets_each_repeat_once(capsys, at_once, saves):
    rig = Rig()
    for _ in range(3):
        rig.see(RELEASE, view("deployed"))
        for _ in range(at_once):
            rig.cache.update(RELEASE, lambda memory: refused(memory, 1))
        rig.see(RELEASE, view("deployed"))
        rig.cache.save(RELEASE) if saves else rig.cache.publish_unsaved(RELEASE)
    rig.cache.save(RELEASE)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["event"], line["count"]) for line in lines] == [("installed", 1), *[("refused", 1)] * 3 * at_once]
    assert rig.events(RELEASE) == ["installed", "refused"]


@pytest.mark.parametrize(("until", "events"), [(-1, []), (0, ["installed"]), (2, ["installed", "refused"])])
def test_until_takes_in_whatever_had_begun(history, until, events):
    shown = json.loads(history(refused(INSTALLED, 9), "-o", "json", "--until", format_time(T0 + until)).stdout)
    assert [entry["event"] for entry in shown["entries"]] == events


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["history", "--until", "soon"], "neither a duration"),
        (["history", "--since", "1h", "--until", "2h"], "earlier than --since"),
        (["history", "--event", "upgraded,upgrade"], "'upgrade' is not an event"),
        (["history", "a/b/c"], "NAME or NAMESPACE/NAME"),
        (["explain", "/web"], "NAME or NAMESPACE/NAME"),
        (["silence", "*/web"], "NAME or NAMESPACE/NAME"),
        (["wait", "prod/web", "-n", "test"], "which -n leaves out"),
        (["forget", "test/web", "prod/w*", "-n", "test"], "which -n leaves out"),
        (["run", "--retention", "5m"], "at least 1h"),
    ],
)
def test_a_bad_period_is_explained(tmp_path, arguments, error):
    result = CliRunner().invoke(main, [*arguments, "--kubeconfig", str(tmp_path / "none")])
    assert (result.exit_code, error in result.stderr) == (2, True)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", ' =A1,"x"'])
def test_csv_keeps_a_formula_as_text(history, text):
    memory = Memory(RELEASE).with_entry(T0, "silenced", text, actor=Actor(text, "admission"))
    [row] = csv.DictReader(io.StringIO(history(memory, "-o", "csv").stdout))
    assert (row["release"], row["user"], row["message"]) == ("ngf", f"'{text}", f"'{text}")


@pytest.mark.parametrize(("since", "truncated"), [("7d", False), ("8d", True)])
def test_history_knows_the_saved_retention(history, tmp_path, monkeypatch, since, truncated):
    with closing(FileStore(tmp_path / "state.db", CLUSTER)) as store:
        store.save_settings(Settings(retention=7 * DAY))
    later = time.time() + 20 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert json.loads(history(INSTALLED, "-o", "json", "--since", since).stdout)["truncated"] is truncated


@pytest.mark.parametrize(("retention", "is_kept"), [(HOUR, False), (None, True)])
def test_an_accepted_removal_is_forgotten_after_the_retention(retention, is_kept):
    rig = Rig()
    rig.store.own_retention = retention
    rig.see(RELEASE, view("deployed"))
    rig.see(RELEASE, view(objects=GONE))
    rig.cache.update(RELEASE, lambda memory: forget(memory, rig.clock.now()))
    for _ in range(2):
        rig.save()
        rig.heard()
        rig.clock.advance(HOUR)
        rig.see(RELEASE, view(objects=GONE))
    assert (rig.checks(RELEASE), RELEASE in rig.cache) == ([], is_kept)


MINE = "{name: mine, match: {namespace: edge}, severity: info}"
NAMELESS = "{match: {namespace: edge}, severity: warning}"
OTHER = "{match: {namespace: shop}, ignore: true}"
REPAIR = "rules: [{name: fix, check: ReleasePending, match: {release: ngf}, repair: {action: unlock}}]"


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("", f"rules: [{MINE}]", "Added: rule mine."),
        (f"rules: [{MINE}]", "", "Removed: rule mine."),
        (f"rules: [{MINE}]", f"rules: [{MINE.replace('info', 'critical')}]", "Changed: rule mine."),
        (f"rules: [{MINE}, {NAMELESS}]", f"rules: [{NAMELESS}, {MINE}]", "They are now tried in another order."),
        (REPAIR, REPAIR + "\nrepairs: {mode: enforce}", "Changed: the repairs section."),
        ("", "ignoreDrift: [{paths: [.spec.replicas], match: {kind: Deployment}}]", "Added: ignoreDrift."),
        ("", "expect: [{namespace: edge, release: ngf}]", "Added: expect."),
        (f"rules: [{NAMELESS}]", f"rules: [{OTHER}, {NAMELESS}]", None),
        (f"rules: [{MINE}]", f"rules: [{MINE.replace('edge', '[edge, shop]')}]", None),
        (f"rules: [{MINE}]", f"rules: [{MINE}]\nrepairs: {{mode: enforce}}", None),
    ],
)
def test_a_change_of_the_rules_is_an_entry_only_where_it_applies(before, after, said):
    rig = Rig(before)
    rig.see(RELEASE, view("deployed"))
    rig.rules = rules(after)
    rig.scan()
    messages = [entry.message for entry in rig.cache.get(RELEASE).trail[1:]]
    assert messages == ([f"The rules that apply to the release changed. {said}"] if said else [])


def test_weeks_of_reapplies_evict_no_deploy():
    memory = Memory(RELEASE).with_entry(T0, "installed", "Revision 1 was installed.")
    for number in range(215):
        memory = memory.with_entry(T0 + number, "repair-done", "It was reapplied.", action=Action.REAPPLY)
    assert memory.trail[0].event == "installed"


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["--user", "user-[01]"], 2),
        (["--user", "user"], 0),
        (["--user", "*"], 3),
        (["--event", "installed,failed"], 1),
        (["--event", "installed", "--user", "user-0"], 0),
        ([str(RELEASE)], 4),
    ],
)
def test_history_is_narrowed_by_user_event_and_release(history, arguments, count):
    shown = history(refused(INSTALLED, 3, user=lambda n: f"user-{n}"), "-o", "json", *arguments)
    assert len(json.loads(shown.stdout)["entries"]) == count


@pytest.mark.parametrize("width", [40, 80, 120, 200])
def test_history_fits_the_terminal_and_gives_no_advice(history, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    scenario = Scenario()
    scenario.see(view("deployed"))
    scenario.see(view(objects=GONE))
    memory = scenario.memory.with_entry(T0 + 99, "refused", "word " * 99 + "end.", actor=Actor("u" * 30, "admission"))
    shown = history(memory).stdout
    assert max(map(len, shown.splitlines())) <= width
    assert ("ReleaseVanished" in shown, "end." in shown, "forget" in shown, "CHART" in shown) == (
        True,
        True,
        False,
        False,
    )
    assert "CHART" in history(None, "-o", "json").stdout
