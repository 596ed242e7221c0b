"""Windows follow cron, also across daylight-saving changes, and mute as a silence does."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.commands.main import main
from guardian.core.times import HOUR, format_time, parse_time
from guardian.rules.cron import last_firing, next_firing
from guardian.rules.lint import describe_window
from guardian.rules.load import saved_rules
from guardian.rules.sources import RulesError
from tests.support.rig import Rig
from tests.support.scenario import RELEASE, T0, rules, view


@pytest.mark.parametrize(
    ("schedule", "timezone", "now", "expected"),
    [
        ("0 22 * * 6", "Europe/Berlin", "2027-01-05T10:00Z", "2027-01-09T21:00Z"),
        ("0 22 * * 6", "Europe/Berlin", "2027-03-28T10:00Z", "2027-04-03T20:00Z"),
        ("0 0 * * 0", "UTC", "2027-01-05T10:00Z", "2027-01-10T00:00Z"),  # Both 0 and 7 are Sunday.
        ("0 0 * * 7", "UTC", "2027-01-05T10:00Z", "2027-01-10T00:00Z"),
        ("0 0 * * sun", "UTC", "2027-01-05T10:00Z", "2027-01-10T00:00Z"),
        ("@weekly", "UTC", "2027-01-05T10:00Z", "2027-01-10T00:00Z"),
        ("0 0 13 * 5", "UTC", "2027-01-05T10:00Z", "2027-01-08T00:00Z"),  # Either day may match.
        ("0 0 13 * 5", "UTC", "2027-01-09T10:00Z", "2027-01-13T00:00Z"),
        ("30 2 * * *", "Europe/Berlin", "2027-03-27T12:00Z", "2027-03-28T01:00Z"),  # 02:30 is skipped.
        ("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", "2027-10-31T00:30Z"),  # 02:30 comes twice.
        ("30 2 * * *", "Europe/Berlin", "2027-10-31T00:30Z", "2027-11-01T01:30Z"),
        ("30 2 * * *", "Europe/Berlin", "2027-10-31T01:10Z", "2027-11-01T01:30Z"),
        ("30 * * * *", "Europe/Berlin", "2027-10-31T00:30Z", "2027-10-31T01:30Z"),
    ],
)
def test_the_next_opening(schedule, timezone, now, expected):
    assert format_time(next_firing(schedule, timezone, parse_time(now))) == format_time(parse_time(expected))


@given(
    st.integers(0, 23),
    st.sampled_from([0, 30]),
    st.integers(0, 48 * 60),
    st.sampled_from(
        [("Europe/Berlin", "2027-03-27"), ("Europe/Berlin", "2027-10-30"), ("Australia/Lord_Howe", "2027-10-02")]
    ),
)
@settings(derandomize=True, deadline=None, max_examples=300)
def test_a_daily_window_opens_once_on_every_day_and_is_open_from_that_moment(hour, minute, offset, place):
    schedule, (timezone, day) = f"{minute} {hour} * * *", place
    first = next_firing(schedule, timezone, parse_time(day) + offset * 60)
    second = next_firing(schedule, timezone, first)
    dates = [datetime.fromtimestamp(time, ZoneInfo(timezone)).date() for time in (first, second)]
    assert (dates[1] - dates[0]).days == 1
    assert [last_firing(schedule, timezone, first + later, 4 * HOUR) for later in (-1, 0, 4 * HOUR - 1, 4 * HOUR)] == [
        None,
        first,
        first,
        None,
    ]


@pytest.mark.parametrize(
    ("window", "said"),
    [
        ("cron: '0 22 * *', for: 1h", "must have five fields, and has 4"),
        ("cron: '0 0 22 * * 6', for: 1h", "must have five fields, and has 6"),
        ("cron: '0 25 * * *', for: 1h", "has a bad hour"),
        ("cron: '0 0 30 2 *', for: 1h", "has a bad day-of-month"),
        ("cron: '0 22 * * 6'", "'for' is missing"),
        ("cron: '0 22 * * 6', for: 0s", "between 1s and 31d"),
        ("cron: '0 22 * * 6', for: 1h, timezone: Europe/Berlim", "did you mean 'Europe/Berlin'"),
        ("cron: '0 22 * * 6', for: 1h, timezone: ../../etc/passwd", "unknown time zone"),
        ("cron: '0 22 * * 6', for: 1h, timezone: Europe", "unknown time zone"),
        ("cron: '0 22 * * 6', for: 1h, match: {kind: Job}", "picks whole releases"),
    ],
)
def test_a_mistake_in_a_window_is_named_with_its_place(window, said):
    with pytest.raises(RulesError, match=rf"rules.yaml:2:\d+: .*{said}"):
        rules(f"windows: [{{name: w, {window}}}]")


NIGHT = "windows: [{name: night, match: {namespace: edge}, cron: '0 22 * * 6', for: 4h, timezone: Europe/Berlin}]"


def test_lint_says_when_a_window_opens_and_saved_rules_keep_it():
    given = rules(NIGHT)
    [window] = saved_rules(given.model_dump(mode="json", by_alias=True), "a store").windows
    assert describe_window(window, parse_time("2027-01-09T23:00Z")) == (
        "The window 'night' is open until Sun 2027-01-10 02:00 CET (2027-01-10T01:00:00Z),"
        " and next opens Sat 2027-01-16 22:00 CET (2027-01-16T21:00:00Z), for 4h."
    )


def test_a_case_can_set_the_time_and_expect_labels(tmp_path):
    (tmp_path / "rules.yaml").write_text(f"apiVersion: guardian/v1\ncopyLabels: {{namespace: team}}\n{NIGHT}")
    finding = "finding: {check: ObjectMissing, namespace: edge, release: ngf, namespaceLabels: {team: net}}"
    cases = [
        "time: 2027-01-09T22:00:00+01:00, expect: {state: silenced, receivers: []}",
        "time: 2027-01-10T02:00:00+01:00, age: 3h, expect: {state: firing, labels: {team: net}}",
        "expect: {state: firing, labels: {team: shop}}",
    ]
    (tmp_path / "cases.yaml").write_text(
        "apiVersion: guardian/v1\ncases:\n" + "".join(f"- {{{finding}, {case}}}\n" for case in cases)
    )
    result = CliRunner().invoke(
        main, ["rules", "test", str(tmp_path / "cases.yaml"), "--rules", str(tmp_path / "rules.yaml")]
    )
    assert "expects labels {team: shop}, and gets {team: net}" in result.stdout
    assert "3 cases" in result.stdout
    assert "1 failed" in result.stdout
    assert "next opens Sat" in CliRunner().invoke(main, ["rules", "lint", str(tmp_path / "rules.yaml")]).stdout


@pytest.mark.parametrize(("namespace", "heard_again"), [("edge", True), ("other", False)])
def test_the_daemon_comes_back_by_itself_when_a_window_opens_and_when_it_closes(namespace, heard_again):
    rig = Rig(f"windows: [{{name: w, match: {{namespace: {namespace}}}, cron: '10 * * * *', for: 5m}}]")
    rig.see(RELEASE, view("deployed", "failed"))
    for minutes, state in ((10, "silenced" if heard_again else "firing"), (15, "firing")):
        rig.clock.advance(T0 + minutes * 60 - rig.clock.now())
        rig.controller.work()
        assert [finding.state for finding in rig.cache.get(RELEASE).findings] == [state]
    rig.save()
    assert rig.heard() == ["firing ReleaseFailed ngf"] * (1 + heard_again)
