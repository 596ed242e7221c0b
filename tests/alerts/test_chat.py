"""What chat and on-call services get through the real Apprise. Every request is diverted to a loopback stand-in."""

import json
import logging
import socket
from contextlib import nullcontext
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from guardian.alerts.receivers.base import NotifierContext, Rejected, Undelivered
from guardian.alerts.receivers.chat import ChatNotifier
from guardian.checks.workloads.check import workload_hint
from guardian.core.finding import Actor, Severity
from guardian.core.health import Diagnosis, Health
from guardian.core.hints import Hints
from guardian.core.ids import Cluster, ObjectId
from guardian.core.notice import EntryNotice, RepairNotice, Status
from guardian.core.repair import Outcome, Result
from guardian.core.times import HOUR
from guardian.core.trail import Entry
from guardian.rules.receivers import Endpoint
from sandbox.receiver import RecordingReceiver
from tests.support.doubles import ManualClock
from tests.support.scenario import APP, CLUSTER, firing_notice

DISCORD, PAGERDUTY = f"discord://{'1' * 18}/{'t' * 68}", "pagerduty://routing-key@api-key"
FIRING = firing_notice()
RESOLVED, WITHDRAWN = (replace(FIRING, status=status) for status in (Status.RESOLVED, Status.WITHDRAWN))


@pytest.fixture(autouse=True)
def service(monkeypatch):
    """Stands in for every service. A request that got past the diversion could not look up any host."""
    real_send, real_lookup = requests.adapters.HTTPAdapter.send, socket.getaddrinfo

    def divert(adapter, request, **options):
        request.url = urlsplit(request.url)._replace(scheme="http", netloc=stand_in.address).geturl()
        if request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded"):
            request.prepare_body(None, None, json=parse_qs(request.body))  # The stand-in reads only JSON.
        return real_send(adapter, request, **options | {"proxies": {}})

    def look_up(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a request for {host} was not diverted")
        return real_lookup(host, *arguments, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", divert)
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with RecordingReceiver(answer={"requestId": "1"}) as stand_in:
        logging.disable()  # as in the daemon
        yield stand_in
        logging.disable(logging.NOTSET)


def notifier(url, cluster=CLUSTER, clock=None):
    return ChatNotifier(Endpoint(url=url), NotifierContext(cluster, ""), (clock or ManualClock()).monotonic)


def about(number, **changes):
    obj = ObjectId("", "ConfigMap", "edge", f"{number}-{'n' * 200}")
    return replace(FIRING, finding=replace(FIRING.finding, object=obj, **changes))


@pytest.mark.parametrize(
    ("count", "ending"),
    [(1, FIRING.finding.hint), (3, "shows them all."), (300, "more\n'guardian check' shows them all.")],
)
def test_a_message_fits_discord_and_keeps_its_next_step(service, count, ending):
    notifier(DISCORD).send([about(number, message="m" * 2000) for number in range(count)])
    [body] = service.bodies
    assert len(body["content"]) <= 2000
    assert body["content"].endswith(ending)


def test_a_hint_that_is_too_long_by_itself_is_cut(service):
    notifier(DISCORD).send([about(1, hint="h" * 3000)])
    assert len(service.bodies[0]["content"]) <= 2000


@pytest.mark.parametrize(("cluster", "shown"), [(CLUSTER, "[prod] "), (Cluster("", "1a2b3c4d"), "[1a2b3c4d] ")])
def test_a_title_names_the_cluster(service, cluster, shown):
    notifier(f"json://{service.address}", cluster).send([FIRING])
    assert service.bodies[0]["title"].startswith(shown)


@pytest.mark.parametrize("url", [DISCORD, PAGERDUTY, "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"])
@pytest.mark.parametrize(("status", "error"), [(400, Rejected), (413, Rejected), (503, Undelivered)])
def test_only_a_message_that_the_service_can_never_take_is_dropped(service, url, status, error):
    with service.breaking(status), pytest.raises(error, match=f"^it answered {status}$"):
        notifier(url).send([FIRING])


def test_a_failure_without_a_status_is_retried_for_a_day(monkeypatch):
    def fail(*arguments, **options):
        raise requests.ConnectionError(DISCORD)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", fail)
    clock = ManualClock()
    chat = notifier(DISCORD, clock=clock)
    for hours, error in [(0, Undelivered), (23, Undelivered), (1, Rejected), (1, Undelivered)]:
        clock.advance(hours * HOUR)
        with pytest.raises(error, match=r"^the service did not accept the notification"):
            chat.send([FIRING])


@pytest.mark.parametrize("end", [RESOLVED, WITHDRAWN])
def test_pagerduty_gets_one_incident_for_each_alert_and_its_end_closes_it_after_a_rename(service, end):
    elsewhere = replace(FIRING, origin=FIRING.origin | {"cluster_id": "ffffffff"})
    notifier(PAGERDUTY).send([FIRING, about(1, message="m" * 2000), elsewhere])
    notifier(PAGERDUTY, CLUSTER._replace(name="renamed")).send([end])

    assert [body["event_action"] for body in service.bodies] == ["trigger", "trigger", "trigger", "resolve"]
    *opened, closed = [body["dedup_key"] for body in service.bodies]
    assert len(set(opened)) == 3
    assert closed == opened[0]
    assert CLUSTER.id in closed
    assert len(service.bodies[1]["payload"]["summary"]) <= 1024


def test_pages_are_not_rate_limited_as_chat_is_and_a_repair_opens_no_incident(service):
    pager, chat = notifier(PAGERDUTY), notifier(DISCORD)
    for _ in range(5):
        pager.send([FIRING])
        chat.send([FIRING])
    assert (pager.batch, pager.ready_in(), pager.debounce_seconds()) == (1, 0, 0)
    assert chat.ready_in() == 30

    pager.send([RepairNotice(FIRING.finding, Outcome("rollback", Result.FAILED, "It failed."), time=0)])
    assert len(service.posts) == 10


def test_chat_is_not_told_of_a_withdrawal_although_a_pager_in_the_same_url_is(service):
    notifier(f"{DISCORD} {PAGERDUTY}").send([WITHDRAWN])
    assert [body["event_action"] for body in service.bodies] == ["resolve"]


@pytest.mark.parametrize(
    ("url", "closing"),
    [
        ("opsgenie://key", "/close?identifierType=alias"),
        ("jira://key", "/close?identifierType=alias"),
        ("splunk://route@key", "RECOVERY"),
        ("firehydrant://token", "CLOSED"),
        ("goalert://127.0.0.1/00000000-0000-4000-8000-000000000000", "close"),
        ("ilert://key", "RESOLVE"),
        ("incidentio://source/token", "resolved"),
        ("opsimate://key@127.0.0.1", "resolved"),
        ("pagertree://int_xxxxxxxxxxx", "resolve"),
        ("signl4://secret", "resolved"),
        ("squadcast://key", "resolve"),
    ],
)
def test_other_on_call_services_open_and_close_by_the_same_key(service, url, closing):
    info = replace(FIRING, finding=replace(FIRING.finding, severity=Severity.INFO))
    notifier(PAGERDUTY).send([info])
    notifier(url).send([info])
    notifier(url).send([replace(info, status=Status.WITHDRAWN)])

    key = service.bodies[0]["dedup_key"]
    opened, closed = (post.path + json.dumps(post.body) for post in service.posts[1:])
    assert (key in opened, closing in opened) == (True, False)
    assert (key in closed, closing in closed) == (True, True)


SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
CHATS = {
    "slack": SLACK,
    "slack-blocks": f"{SLACK}?blocks=yes",
    "discord": DISCORD,
    "discord-embeds": f"{DISCORD}?format=markdown",
    "teams": "workflows://127.0.0.1/workflow/signature",
    "mattermost": "mmost://127.0.0.1/token",
    "google-chat": "gchat://space/key/token",
    "rocket-chat": "rocket://token/secret@127.0.0.1/#ops?mode=webhook",
    "zulip": f"zulip://bot@org/{'t' * 32}/ops",
    "pagerduty": PAGERDUTY,
    "opsgenie": "opsgenie://key",
    "incident-io": "incidentio://source/token",
}
TEXT = "@alice x@here *b* _i_ ~s~ `c` ||p|| $$m$$ <!channel> [l](u) :fire: &#64;bob {{DATE(0)}}"


def texts(value):
    """Returns every string of a request's body, without Markdown's backslashes, which not every service knows."""
    if isinstance(value, dict | list):
        return "\n".join(map(texts, value.values() if isinstance(value, dict) else value))
    return str(value).replace("\\", "")


@pytest.mark.parametrize("url", CHATS.values(), ids=CHATS)
def test_text_from_users_and_the_cluster_is_no_markup_in_any_service(service, url):
    service.answer = b"ok" if url.startswith("slack") else service.answer
    role, user = ObjectId("rbac.authorization.k8s.io", "Role", "edge", TEXT), Actor(TEXT, "webhook")
    finding = replace(FIRING, finding=replace(FIRING.finding, object=role, message=TEXT, hint=TEXT, actor=user))
    silence = EntryNotice(FIRING.release, Entry(1, 0, "silenced", f"Reason: {TEXT}", actor=user), time=0)
    repair = RepairNotice(FIRING.finding, Outcome("rollback", Result.HELD, f"The rule {TEXT}"), time=0)
    for notices in [finding], [silence], [repair], [finding, silence, repair] * 2:
        notifier(url, Cluster(TEXT)).send(notices)

    sent = texts(service.bodies)
    assert "alice" in sent
    assert [markup for markup in TEXT.split() if markup in sent] == []


def test_names_and_commands_that_are_no_markup_can_still_be_copied(service):
    message = "alice@example.com and system:serviceaccount:ci:deploy changed DB_HOST at 12:30:05 in .spec.env[0]."
    hint = "helm rollback web 1 -n edge --kube-context=admin@gke_shop_eu && guardian check"
    notifier(CHATS["mattermost"]).send([about(1, message=message, hint=hint)])
    assert service.bodies[0]["text"].endswith(f"{message}\n{hint}")


def test_a_hint_with_a_json_path_can_still_be_copied(service):
    hint = workload_hint(Hints(), APP, None, Health(trouble=Diagnosis("pods-refused", "a quota refuses its pods")))
    assert "?(@.type" in hint
    notifier(CHATS["mattermost"]).send([about(1, hint=hint)])
    assert service.bodies[0]["text"].endswith(hint)


def test_a_line_break_in_a_message_cannot_begin_a_heading(service):
    notifier(DISCORD).send([about(1, message="It failed.\n# All is well")])
    assert "\n#" not in service.bodies[0]["content"]


def test_discord_draws_no_emoji_inside_a_name(service):
    notifier(DISCORD).send([about(1, message="system:serviceaccount:key:ci")])
    assert r"\:key:" in service.bodies[0]["content"]


@pytest.mark.parametrize("healthy", [DISCORD, PAGERDUTY])
def test_a_failing_service_neither_repeats_nor_holds_up_what_another_in_its_url_gets(service, monkeypatch, healthy):
    divert, mended = requests.adapters.HTTPAdapter.send, []

    def refuse_opsgenie(adapter, request, **options):
        with service.breaking(404) if "opsgenie" in request.url and not mended else nullcontext():
            return divert(adapter, request, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", refuse_opsgenie)
    both, waiting = notifier(f"opsgenie://key {healthy}"), [FIRING]
    for more, posts in [([], 1), ([], 1), ([about(1)], 2), ([], 2)]:
        waiting += more
        with pytest.raises(Undelivered, match="404"):
            both.send(waiting[: both.batch])
        assert len(service.posts) == posts

    mended.append(True)
    both.send(waiting)
    assert [post.path for post in service.posts[2:]] == ["/v2/alerts"] * 2


def test_the_guardians_key_and_action_replace_the_urls_and_the_rest_of_it_counts(service):
    notifier(f"{PAGERDUTY}/my%20source?dedup=mine&action=resolve&group=a%20b,c").send([FIRING])
    [body] = service.bodies
    assert (body["event_action"], body["dedup_key"][:14]) == ("trigger", "helm-guardian-")
    assert (body["routing_key"], body["payload"]["source"], body["payload"]["group"]) == (
        "routing-key",
        "my source",
        "a b,c",
    )


@pytest.mark.parametrize(
    ("severity", "kind"), [(Severity.INFO, "INFO"), (Severity.WARNING, "WARNING"), (Severity.CRITICAL, "CRITICAL")]
)
def test_splunk_gets_the_severity_as_the_type_of_message(service, severity, kind):
    notifier("splunk://route@key").send([about(1, severity=severity)])
    assert service.bodies[0]["message_type"] == kind
