"""What each Alertmanager peer is sent. The peers are loopback stand-ins, and the test moves the clock."""

import socket
import ssl
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import click
import pytest
import trustme

from guardian.alerts.announce import announce
from guardian.alerts.receivers.alertmanager import Alert, AlertmanagerNotifier
from guardian.alerts.receivers.base import NotifierContext, Rejected, Undelivered, post
from guardian.alerts.senders import Sender
from guardian.commands import run
from guardian.core.ids import Cluster
from guardian.core.notice import UNROUTED, RepairNotice, Status
from guardian.core.repair import Outcome, Result
from guardian.core.times import MINUTE, parse_time
from guardian.rules.receivers import AlertmanagerEndpoint
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until
from tests.support.doubles import ManualClock
from tests.support.scenario import CLUSTER, Scenario, firing_notice, view

FIRING = firing_notice()
RESOLVED = replace(FIRING, status=Status.RESOLVED)


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """The addresses of each host name. No name is really looked up, and no proxy is set."""
    names, real = {}, socket.getaddrinfo

    def look_up(host, *arguments, **options):
        found = [host] if host.startswith("127.") else names.get(host)
        if not found:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [entry for address in found for entry in real(address, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return names


@pytest.fixture
def peers():
    """Two servers on one port, as the pods of a headless Service are."""
    with RecordingReceiver() as first, RecordingReceiver("127.0.0.2", first.server_port) as second:
        yield first, second


class Pager(AlertmanagerNotifier):
    def __init__(self, **endpoint):
        self.clock = ManualClock()
        context = NotifierContext(CLUSTER, "https://docs.example/guardian/")
        super().__init__(AlertmanagerEndpoint(**endpoint), context, self.clock.monotonic)

    def settle(self):
        wait_until(lambda: self.peers.idle, 10)

    def after(self, seconds, *firing):
        """Lets time pass while these notices are the ones that fire. Returns the failures that are reported."""
        self.settle()
        self.clock.advance(seconds)
        failures = self.keep_current(lambda: firing)
        self.settle()
        return failures + self.keep_current(lambda: firing)


def take(peer):
    """Returns the states that the peer has got since the last call."""
    alerts = [alert for body in peer.bodies for alert in body]
    peer.posts.clear()
    return ["firing" if parse_time(alert["endsAt"]) > time.time() else "resolved" for alert in alerts]


def test_an_alert_says_where_it_is_from_how_to_fix_it_and_where_to_read_more(peers):
    Pager(url=peers[0].url).send([replace(FIRING, labels={"cluster": "by-rule"})])
    [[alert]] = peers[0].bodies
    assert {"cluster": "by-rule", "cluster_id": CLUSTER.id, "namespace": "edge"}.items() <= alert["labels"].items()
    assert alert["annotations"] == {
        "summary": "ReleaseFailed: edge/ngf",
        "description": f"{FIRING.finding.message} In cluster prod:\n{FIRING.finding.hint}",
        "hint": FIRING.finding.hint,
        "runbook_url": "https://docs.example/guardian/checks.md#releasefailed",
    }


def test_a_repair_says_where_it_is_from_and_its_repeats_do_not_prolong_it(peers):
    scenario, pager = Scenario(), Pager(url=peers[0].url)
    scenario.see(view("deployed"))
    outcome = Outcome("rollback", Result.DONE, "It is rolled back.")
    repair = RepairNotice(FIRING.finding, outcome, time=FIRING.time, to=(UNROUTED,))
    memory = replace(scenario.memory, delivery=scenario.memory.delivery.with_notices(repair))
    pager.send(announce(memory, scenario.rules, scenario.now, Cluster("", "1234")).delivery.outbox)
    pager.after(4 * MINUTE)

    [first], [again] = peers[0].bodies
    assert {"alertname": "GuardianRepair", "cluster_id": "1234", "namespace": "edge"}.items() <= first["labels"].items()
    assert parse_time(first["endsAt"]) - parse_time(again["endsAt"]) > 3 * MINUTE


def test_each_url_of_a_list_and_each_line_of_a_file_is_sent_to(peers, tmp_path):
    file = tmp_path / "urls"
    file.write_text(f"{peers[0].url}\r\n\n  {peers[1].url}/\n")
    for pager in (Pager(url=[peer.url for peer in peers]), Pager(urlFile=str(file))):
        pager.send([FIRING])
        pager.settle()
        assert [post.path for peer in peers for post in peer.posts] == ["/api/v2/alerts"] * 2
        assert [take(peer) for peer in peers] == [["firing"], ["firing"]]


def test_each_address_of_a_name_is_sent_to_with_tls_and_the_host_header_by_name(dns, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("am.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    dns["am.test"] = dns["other.test"] = ["127.0.0.1", "127.0.0.2"]
    first = RecordingReceiver()
    port = first.server_port
    servers = first, RecordingReceiver("127.0.0.2", port)
    with ExitStack() as stack:
        for server in servers:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            stack.enter_context(server)
        pager = Pager(url=f"https://am.test:{port}")
        pager.send([FIRING])
        pager.settle()
        with pytest.raises(Undelivered, match="it is for another host"):
            Pager(url=f"https://other.test:{port}").send([FIRING])
    assert [post.headers["Host"] for server in servers for post in server.posts] == [f"am.test:{port}"] * 2


def test_behind_a_proxy_a_name_is_sent_to_once_and_is_not_looked_up(peers, monkeypatch):
    monkeypatch.setenv("http_proxy", peers[0].url)
    Pager(url="http://am.test:9093").send([FIRING])
    assert [post.path for post in peers[0].posts] == ["http://am.test:9093/api/v2/alerts"]


def test_a_name_that_no_proxy_lists_is_sent_to_at_each_address(peers, dns, monkeypatch):
    port, dns["am.test"] = peers[0].server_port, ["127.0.0.1", "127.0.0.2"]
    monkeypatch.setenv("HTTP_PROXY", peers[0].url)
    monkeypatch.setenv("NO_PROXY", "*.test")
    pager = Pager(url=f"http://am.test:{port}")
    pager.send([FIRING])
    pager.settle()
    assert [post.path for peer in peers for post in peer.posts] == ["/api/v2/alerts"] * 2


def test_a_hung_peer_delays_no_other_and_then_gets_only_the_latest_state(peers):
    hung, live = peers
    pager = Pager(url=[hung.url, live.url])
    with hung.breaking("hang"):
        pager.send([FIRING])
        wait_until(lambda: hung.refused)
        pager.send([RESOLVED])
        pager.send([FIRING])
        assert take(live) == ["firing", "resolved", "firing"]
        assert len(hung.refused) == 1
    pager.after(5, FIRING)
    assert take(hung) == ["firing"]


def test_a_slow_peer_that_accepts_a_resolve_is_still_owed_the_firing_that_came_meanwhile(peers, monkeypatch):
    (slow, quick), asked, may_answer = peers, threading.Event(), threading.Event()

    def post_slowly(url, alerts, address):
        if url.startswith(slow.url):
            asked.set()
            may_answer.wait(60)
        return post(url, alerts, address)

    monkeypatch.setattr("guardian.alerts.receivers.alertmanager.post", post_slowly)
    pager = Pager(url=[slow.url, quick.url])
    pager.send([RESOLVED])
    assert asked.wait(60)
    pager.send([FIRING])
    may_answer.set()
    pager.settle()
    assert take(slow) == ["resolved", "firing"]


def test_a_peer_that_failed_gets_all_that_fires_again_since_it_may_have_restarted(peers):
    restarted, live = peers
    pager = Pager(url=[restarted.url, live.url])
    pager.after(0, FIRING)
    take(restarted)
    with restarted.breaking(503):
        pager.send([replace(RESOLVED, labels={"team": "other"})])
        pager.settle()
    pager.after(5, FIRING)
    assert sorted(take(restarted)) == ["firing", "resolved"]


def test_a_peer_gets_a_resolve_that_it_missed_long_ago_and_its_failure_is_reported_once(peers):
    dead, live = peers
    pager = Pager(url=[f"{dead.url}/s3cret", live.url])
    with dead.breaking(503):
        pager.send([RESOLVED])
        assert pager.after(MINUTE) + pager.after(20 * MINUTE) == ["a peer of URL 1: it answered 503"]
        assert not pager.up
    pager.after(5)
    assert take(dead) == ["resolved"]
    assert pager.up


def test_a_new_address_gets_what_fires_and_one_that_returns_gets_what_it_missed(peers, dns):
    old, new = peers
    pager = Pager(url=f"http://am.test:{old.server_port}")
    dns["am.test"] = ["127.0.0.1"]
    pager.send([FIRING])
    pager.after(1, FIRING)
    dns["am.test"] = ["127.0.0.2"]
    pager.after(20, FIRING)
    assert take(new) == ["firing"]

    take(old)
    pager.send([RESOLVED])
    pager.after(10 * MINUTE)
    assert take(old) == []
    dns["am.test"] = ["127.0.0.1", "127.0.0.2"]
    pager.after(20)
    assert take(old) == ["resolved"]


def test_known_addresses_serve_while_dns_fails_and_a_dead_one_among_them_is_no_outage(peers, dns):
    dns["am.test"] = ["127.0.0.1", "127.0.0.2"]
    pager = Pager(url=f"http://am.test:{peers[0].server_port}")
    with peers[1].breaking(503):
        pager.send([FIRING])
        pager.settle()
        del dns["am.test"]
        pager.send([RESOLVED])
        pager.settle()
        assert take(peers[0]) == ["firing", "resolved"]
        assert pager.up


@pytest.mark.parametrize(("second", "error"), [(503, Undelivered), (400, Rejected)])
def test_a_notice_is_dropped_only_if_every_peer_rejects_it(peers, second, error):
    with peers[0].breaking(400), peers[1].breaking(second), pytest.raises(error):
        Pager(url=[peer.url for peer in peers]).send([FIRING])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n", "holds no URL"),
        ("s3cret", "must hold only URLs"),
        ("http://s3cret:port", "is not valid"),
        ("http://s3cret.test", "has no address"),
    ],
)
def test_a_bad_url_file_is_explained_without_the_url(tmp_path, text, said):
    (tmp_path / "urls").write_text(text)
    with pytest.raises(Undelivered, match=said) as caught:
        Pager(urlFile=str(tmp_path / "urls")).send([FIRING])
    assert "s3cret" not in str(caught.value).replace(str(tmp_path), "")


def test_a_resolve_is_repeated_for_five_minutes(peers):
    pager = Pager(url=peers[0].url)
    pager.send([RESOLVED])
    for _ in range(8):
        pager.after(MINUTE)
    assert take(peers[0]) == ["resolved"] * 6


def test_a_resolve_is_not_repeated_once_the_alert_has_fired_again(peers):
    pager = Pager(url=peers[0].url)
    pager.send([RESOLVED])
    pager.send([FIRING])
    pager.after(MINUTE, FIRING)
    assert take(peers[0]) == ["resolved", "firing", "firing"]


def test_a_replica_that_lost_the_lead_never_repeats_its_resolves(peers, rig):
    pager = Pager(url=peers[0].url)
    sender = Sender("pager", pager, rig.outboxes, lambda: rig.leads)
    pager.send([RESOLVED])
    for rig.leads in (False, True):
        pager.clock.advance(MINUTE)
        sender.step()
        pager.settle()
    assert take(peers[0]) == ["resolved"]


@pytest.mark.parametrize("repair", [None, Outcome("rollback", Result.DONE, "It is done.")])
def test_an_alert_links_to_no_runbook_until_a_base_is_set(repair):
    alert = Alert(RepairNotice(FIRING.finding, repair, time=0) if repair else FIRING, "", 0)
    assert "runbook_url" not in alert.as_json(0, 0)["annotations"]


@pytest.mark.parametrize("base", ["docs/", "wiki.example/docs", "https://", "ftp://a/", "https://a/?b", "https://a b"])
def test_a_runbook_base_that_is_no_web_address_is_refused(base):
    with pytest.raises(click.BadParameter, match="must be an http or https URL"):
        run.command.make_context("run", [f"--runbook-base={base}"])


@pytest.mark.parametrize("ending", ["/api/v2", "/api/v2/", "/api/v2/alerts"])
def test_a_url_may_end_in_the_path_of_the_api(peers, ending):
    Pager(url=f"{peers[0].url}/am{ending}").send([FIRING])
    assert [post.path for post in peers[0].posts] == ["/am/api/v2/alerts"]


def test_a_peer_that_asks_for_a_pause_gets_it_and_delays_no_other(peers):
    busy, other = peers
    busy.answer_headers["Retry-After"] = "20"
    pager = Pager(url=[busy.url, other.url])
    pager.after(0)
    with busy.breaking(429):
        pager.send([FIRING])
        pager.settle()
    pager.send([RESOLVED])
    pager.after(19)
    assert (take(busy), take(other)) == ([], ["firing", "resolved"])
    pager.after(1)
    assert take(busy) == ["resolved"]
