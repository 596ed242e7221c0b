from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.core.selector import parse_selector, selects

LABELS = {"env": "prod", "example.com/tier": "web", "size": "10", "blank": ""}


@pytest.mark.parametrize(
    "selector",
    [
        *["", "env", "!old", "env=prod", "env == prod", "env!=dev", "old!=x", "blank=", "example.com/tier=web"],
        *["env in (dev, prod)", "env notin(dev)", "old notin (x)", "size>9", "size < 11", " env , ! old ,size=10"],
    ],
)
def test_a_selector_holds_where_kubectl_says_so(selector):
    assert selects(selector, LABELS)


@pytest.mark.parametrize(
    "selector", ["old", "!blank", "env=Prod", "env=", "old=", "old in (x)", "size>10", "env>1", "old<1", "env,old"]
)
def test_a_selector_fails_where_kubectl_says_so(selector):
    assert not selects(selector, LABELS)


@pytest.mark.parametrize(
    "selector", ["=a", "a b", "a,", ",a", "a,,b", "a=b=c", "a in b", "a in (b", "a in (b c)", "a>b", "!a=b", "a=*", "é"]
)
def test_a_malformed_selector_is_refused(selector):
    with pytest.raises(ValueError, match="not a label selector"):
        parse_selector(selector)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["size", "1", " in ", *"=!<>(), /\n"]), max_size=8).map("".join))
def test_whatever_parses_can_be_evaluated(selector):
    requirements = ()
    with suppress(ValueError):
        requirements = parse_selector(selector)
    assert all(requirement.holds(LABELS) in (True, False) for requirement in requirements)


KEYS, VALUES = st.sampled_from(["env", "in", "example.com/tier"]), st.sampled_from(["a", "b", "notin", "1"])


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES), KEYS, VALUES, VALUES, KEYS)
def test_each_operator_means_what_it_says_and_a_comma_means_and(labels, key, one, other, second):
    found = labels.get(key)
    meanings = {
        key: found is not None,
        f"!{key}": found is None,
        f"{key}={one}": found == one,
        f"{key}!={one}": found != one,
        f"{key} in ({one},{other})": found in (one, other),
        f"{key} notin ({one},{other})": found not in (one, other),
    }
    for selector, holds in meanings.items():
        assert selects(selector, labels) == holds
        assert selects(f"{selector},{second}", labels) == (holds and second in labels)
