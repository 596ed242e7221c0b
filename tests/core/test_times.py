import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.core.times import format_duration, format_time, parse_duration, parse_time, parse_typed_time


@pytest.mark.parametrize(
    "text", ["2027-01-05T10:00:00Z", "2027-01-05T11:00:00+01:00", "2027-01-05T10:00:00.000000001Z", "2027-01-05T10:00"]
)
def test_a_moment_reads_the_same_in_any_zone_or_precision(text):
    assert parse_time(text) == 1799143200


@pytest.mark.parametrize("text", [None, 5, "", "soon", "0001-01-01T00:00:00Z", "2027-13-45", "9999-12-31T23:59:59Z"])
def test_what_is_no_real_moment_reads_as_none(text):
    assert parse_time(text) is None


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.integers(1, 1 << 37))
def test_a_printed_moment_reads_back(seconds):
    assert parse_time(format_time(seconds)) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0s", 0),
        ("90s", 90),
        ("1h30m", 5400),
        ("7d", 604800),
        ("1.1h", 3960),
        ("500ms", 0.5),
        ("1m.5s", 60.5),
        ("0", 0),
    ],
)
def test_a_duration_is_the_sum_of_its_parts(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "10", "m", "-1s", "1.5", ".s", "1 h", "1M", "5mss", "1s\n", "\u0663s", "1234567s"]
)
def test_a_malformed_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"), [(-5, "0s"), (0.9, "0s"), (90, "1m30s"), (3601, "1h"), (5459, "1h30m"), (90061, "1d1h")]
)
def test_an_age_is_told_in_its_two_largest_units(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-05 11:00:00.000000001 +0100 CET",
        "2027-01-05 07:00:00 -0300 -03",
        "Tue Jan  5 10:00:00 2027",
        "2027-01-05T10:00:00Z",
    ],
)
def test_a_time_can_be_pasted_from_helm(text):
    assert parse_typed_time(text) == 1799143200
