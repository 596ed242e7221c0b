import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.checks.presence import RELEASE_VANISHED
from guardian.checks.records import RELEASE_PENDING
from guardian.checks.registry import FINDING_TYPES
from guardian.checks.workloads.check import WORKLOAD_FAILING
from guardian.core.finding import Finding, FindingType, Severity
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.lifecycle import FADES_AFTER, Observed
from guardian.core.memory import Memory
from guardian.rules.decide import decide, deciding_rule, fires_at
from guardian.rules.load import load_rules, parse_rules
from guardian.rules.match import matches
from guardian.rules.sources import Source

NGF = ReleaseId("edge", "ngf")
MEMORY = Memory(
    NGF, Observed(chart="gateway", target_namespace="web", labels={"team": "a"}, namespace_labels={"env": "prod"})
)
SINCE = 1000.0
EXPECT = "expect: [{namespace: edge, release: ngf}]"


def rules(*written: str, extra: str = ""):
    return parse_rules([Source("r", f"apiVersion: guardian/v1\nrules: [{', '.join(written)}]\n{extra}")])


def matcher(written: str):
    return rules(f"{{match: {{{written}}}}}").rules[0].match


def finding(check: FindingType, **more) -> Finding:
    return Finding(check, NGF, "", "", SINCE, SINCE, **more)


PENDING, VANISHED = finding(RELEASE_PENDING), finding(RELEASE_VANISHED)
DEFAULTS = {  # severity and seconds, then the same when down
    "ReleasePending": ("critical", 900) * 2,
    "ReleaseUninstalling": ("critical", 300, "critical", 30),
    "RulesRefused": ("warning", 0) * 2,
    "WebhookUnreached": ("warning", 30) * 2,
    "Blind": ("warning", 600) * 2,
    "StoreFailing": ("warning", 300) * 2,
    "ReceiverDown": ("warning", 300) * 2,
    "BackupsMissing": ("warning", 600) * 2,
    "MatchesNothing": ("warning", 600) * 2,
    "ProtectionEnded": ("warning", 0) * 2,
    "DependencyMissing": ("critical", 60) * 2,
    "DataLost": ("critical", 0) * 2,
    "DataCutOff": ("warning", 0) * 2,
    "BackendMissing": ("warning", 300) * 2,
    "ObjectDrifted": ("info", 0, "warning", 0),
    "ReleaseFailed": ("warning", 0) * 2,
    "ReleaseVanished": ("critical", 0) * 2,
    "ReleaseOrphaned": ("warning", 0) * 2,
    "ReleaseReinstalled": ("warning", 0) * 2,
    "ReleaseReplaced": ("critical", 0) * 2,
    "ReleaseDowngraded": ("info", 0) * 2,
    "RecordUnreadable": ("warning", 0) * 2,
    "RecordNearLimit": ("info", 0) * 2,
    "ObjectMissing": ("critical", 0) * 2,
    "ObjectRecreated": ("info", 0) * 2,
    "ObjectTerminating": ("warning", 600) * 2,
    "ApiRemoved": ("warning", 0) * 2,
    "WorkloadFailing": ("warning", 120, "critical", 120),
    "WorkloadUnavailable": ("warning", 600, "critical", 600),
    "RolloutStalled": ("warning", 600) * 2,
}


@pytest.mark.parametrize("check", FINDING_TYPES)
def test_every_check_has_a_default_rule(check):
    rule = deciding_rule(load_rules(None), finding(check), MEMORY)
    assert rule.severity and rule.for_ is not None


@pytest.mark.parametrize("name", DEFAULTS)
def test_the_released_defaults_stay(name):
    check = FindingType.named(name)
    up, down = (deciding_rule(load_rules(None), finding(check, down=down), MEMORY) for down in (False, True))
    assert (up.severity, up.for_, down.severity, down.for_) == DEFAULTS[check]


def test_a_finding_waits_until_its_for_has_passed():
    assert fires_at(rules(), PENDING, MEMORY) == SINCE + 900
    assert [decide(rules(), PENDING, MEMORY, SINCE + age).state for age in (899, 900)] == ["waiting", "firing"]


def test_a_for_of_zero_fires_even_when_the_clusters_clock_is_ahead():
    assert decide(rules("{for: 0s}"), PENDING, MEMORY, SINCE - 60).state == "firing"


def test_the_first_matching_rule_decides_and_only_the_defaults_fill_it_in():
    mine = rules("{check: ApiRemoved, ignore: true}", "{name: first, for: 1m}", "{name: later, severity: info}")
    decided = decide(mine, PENDING, MEMORY, SINCE + 60)
    assert (decided.rule, decided.state, decided.severity) == ("first", "firing", Severity.CRITICAL)


def test_an_ignored_finding_never_fires():
    assert decide(rules("{ignore: true}"), VANISHED, MEMORY, SINCE) is None
    assert fires_at(rules("{ignore: true}"), VANISHED, MEMORY) == math.inf


def test_ignore_does_not_hide_the_vanishing_of_an_expected_release():
    mine = rules("{ignore: true}", "{name: next, severity: warning}", extra=EXPECT)
    assert decide(mine, VANISHED, MEMORY, SINCE).rule == "next"
    assert decide(mine, PENDING, MEMORY, SINCE) is None


@pytest.mark.parametrize(
    ("extra", "age", "severity"),
    [("", FADES_AFTER - 1, "critical"), ("", FADES_AFTER, "info"), (EXPECT, 9 * FADES_AFTER, "critical")],
)
def test_a_vanished_release_fades_after_a_day_unless_expected(extra, age, severity):
    assert decide(rules(extra=extra), VANISHED, MEMORY, SINCE + age).severity == severity


@pytest.mark.parametrize(
    ("written", "matched"),
    [
        ("", True),
        ("namespace: [a, 'e?g[a-e]']", True),
        ("namespace: edg", False),
        ("namespace: web", False),
        ("targetNamespace: web", True),
        ("namespace: edge, release: other", False),
        ("chart: gate*", True),
        ("chart: other", False),
        ("kind: deployment, name: 'proxy-*'", True),
        ("name: ngf", False),
        ("cause: crashloop*", True),
        ("down: true", True),
        ("down: false", False),
        ("releaseSelector: team=a, namespaceSelector: env=prod", True),
        ("releaseSelector: env=prod", False),
    ],
)
def test_every_given_key_must_match(written, matched):
    obj = ObjectId("apps", "Deployment", "web", "proxy-1")
    failing = finding(WORKLOAD_FAILING, object=obj, cause="CrashLoopBackOff", down=True)
    assert matches(matcher(written), MEMORY, failing) is matched


@pytest.mark.parametrize("written", ["kind: '*'", "name: '*'", "cause: '*'"])
def test_a_key_about_something_that_the_finding_lacks_does_not_match(written):
    assert not matches(matcher(written), MEMORY, PENDING)
    assert not matches(matcher(written), MEMORY)


def test_namespace_labels_that_were_never_read_are_not_taken_as_empty():
    assert not matches(matcher("namespaceSelector: env!=prod"), Memory(NGF))
    assert matches(matcher("namespaceSelector: env!=prod"), Memory(NGF, Observed(namespace_labels={})))


def test_the_target_namespace_is_the_storage_namespace_until_known():
    assert matches(matcher("targetNamespace: edge"), Memory(NGF))


GLOBS = {"edge": True, "e*": True, "[!e]*": False, "edg": False}
DRAFTS = st.tuples(
    st.sampled_from([PENDING.check, VANISHED.check]), st.sampled_from(list(GLOBS)), st.sampled_from([True, False])
)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(DRAFTS, max_size=4), st.sampled_from([PENDING, VANISHED]), st.booleans())
def test_the_first_matching_rule_decides_but_never_hides_an_expected_release(drafts, found, expected):
    written = [
        f"{{name: r{n}, check: {check}, match: {{namespace: '{glob}'}}, {'ignore: true' if ignore else 'for: 1m'}}}"
        for n, (check, glob, ignore) in enumerate(drafts)
    ]
    verdicts = [
        None if ignore else f"r{n}"
        for n, (check, glob, ignore) in enumerate(drafts)
        if check is found.check and GLOBS[glob] and not (ignore and expected and found is VANISHED)
    ]
    verdicts.append(decide(rules(), found, MEMORY, SINCE).rule)
    decided = decide(rules(*written, extra=EXPECT * expected), found, MEMORY, SINCE)
    assert (decided and decided.rule) == verdicts[0]
