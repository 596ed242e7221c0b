"""Breaks the guardian's surroundings, one fault at a time, with a pause after each."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from random import Random

from sandbox.proxy import Fault
from sandbox.soak.cluster import SoakCluster
from sandbox.soak.oracle import Span

_PROXY_FAULTS: dict[str, Fault] = {"stall": "stall", "cut": "cut", "429": 429, "500": 500}
KINDS = ("leader restarted", "leader lost", "API restarted", *_PROXY_FAULTS)


def inject(cluster: SoakCluster, random: Random, done: threading.Event) -> None:
    while True:
        for kind in random.sample(KINDS, len(KINDS)):
            if done.wait(random.uniform(3, 8)):
                return
            if kind == "API restarted":
                with cluster.api_restart(), _recorded(cluster, kind):
                    cluster.plane.stop_api()
                    cluster.plane.start_api()
            elif kind in _PROXY_FAULTS:
                _break_requests(cluster, kind, random, done)
            else:
                _kill_leader(cluster, kind)


@contextmanager
def _recorded(cluster: SoakCluster, kind: str) -> Iterator[None]:
    span = Span(kind, time.time())
    cluster.journal.faults.append(span)
    try:
        yield
    finally:
        span.ended = time.time()


def _kill_leader(cluster: SoakCluster, kind: str) -> None:
    leader = cluster.leader()
    with _recorded(cluster, kind):
        leader.kill()
        if kind == "leader lost":
            cluster.leader(other_than=leader)
        leader.start().wait_ready()


def _break_requests(cluster: SoakCluster, kind: str, random: Random, done: threading.Event) -> None:
    """All requests or a share of them, of the leader or of both replicas. A long stall outlasts the lease."""
    seconds = random.choice((2, 5, 18) if kind == "stall" else (2, 4, 6))
    share, both, chance = random.choice((0.3, 1)), random.random() < 0.5, Random(random.random())
    proxies = list(cluster.replicas.values()) if both else [cluster.replicas[cluster.leader()]]
    with _recorded(cluster, kind), ExitStack() as stack:
        for proxy in proxies:
            stack.enter_context(proxy.breaking(_PROXY_FAULTS[kind], lambda request: chance.random() < share))
        done.wait(seconds)
