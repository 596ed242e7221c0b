"""Injects faults into the replicas and the API server, one at a time, with a quiet period after each."""

import threading
from contextlib import ExitStack
from random import Random

from sandbox.client import path
from sandbox.proxy import Fault, Request
from sandbox.soak.cluster import HOME, SoakCluster

_PROXY_FAULTS: dict[str, Fault] = {"stall": "stall", "cut": "cut", "429": 429, "500": 500}
_STORE_FAULTS: dict[str, tuple[Fault, ...]] = {"store write refused": (403, 500), "store write lost": ("lost",)}
_PAUSES = "leader paused briefly", "leader paused past Lease"
KINDS = ("leader restarted", "leader lost", "API restarted", *_PROXY_FAULTS, *_STORE_FAULTS, *_PAUSES)
_LEASE_SECONDS = 15
_STORE_WRITE_TIMEOUT = 5


def inject(cluster: SoakCluster, random: Random, done: threading.Event) -> None:
    """Injects faults until `done` is set. Every kind has its turn before any kind has a second one."""
    while True:
        for kind in random.sample(KINDS, len(KINDS)):
            if done.wait(random.uniform(3, 8)):
                return
            if kind == "API restarted":
                with cluster.api_restart(), cluster.journal.fault(kind):
                    cluster.plane.stop_api()
                    cluster.plane.start_api()
            elif kind in _PROXY_FAULTS:
                _break_requests(cluster, kind, random, done)
            elif kind in _STORE_FAULTS:
                _break_store_writes(cluster, kind, random, done)
            elif kind in _PAUSES:
                _pause_leader(cluster, kind, random, done)
            else:
                _kill_leader(cluster, kind)


def _kill_leader(cluster: SoakCluster, kind: str) -> None:
    leader = cluster.leader()
    with cluster.journal.fault(kind):
        leader.kill()
        if kind == "leader lost":
            cluster.leader(other_than=leader)
        leader.start().wait_ready()


def _pause_leader(cluster: SoakCluster, kind: str, random: Random, done: threading.Event) -> None:
    """Stops the leader's process. After a long pause it goes on with its old work, while the other replica leads."""
    brief = kind == "leader paused briefly"
    seconds = random.uniform(2, 8) if brief else _LEASE_SECONDS + random.uniform(2, 6)
    leader = cluster.leader()
    with cluster.journal.fault(kind), leader.process.paused():
        done.wait(seconds)
        if not brief:
            cluster.leader()


def _break_store_writes(cluster: SoakCluster, kind: str, random: Random, done: threading.Event) -> None:
    """Breaks the writes of memory documents, and nothing else. The fault begins when the first write meets it."""
    fault = random.choice(_STORE_FAULTS[kind])
    seconds = random.choice((2, 4, 6)) + (_STORE_WRITE_TIMEOUT if fault == "lost" else 0)
    met = threading.Event()

    def is_store_write(request: Request) -> bool:
        if matches := request.method != "GET" and request.path.startswith(path("configmaps", HOME)):
            met.set()
        return matches

    with ExitStack() as rules:
        for proxy in cluster.replicas.values():
            rules.enter_context(proxy.breaking(fault, is_store_write))
        while not met.wait(0.2):
            if done.is_set():
                return
        with cluster.journal.fault(kind):
            done.wait(seconds)
            rules.close()


def _break_requests(cluster: SoakCluster, kind: str, random: Random, done: threading.Event) -> None:
    """Breaks all or some requests of the leader, or of both replicas. A long stall outlasts the Lease."""
    seconds = random.choice((2, 5, 18) if kind == "stall" else (2, 4, 6))
    share, both, chance = random.choice((0.3, 1)), random.random() < 0.5, Random(random.random())
    proxies = list(cluster.replicas.values()) if both else [cluster.replicas[cluster.leader()]]
    with cluster.journal.fault(kind), ExitStack() as stack:
        for proxy in proxies:
            stack.enter_context(proxy.breaking(_PROXY_FAULTS[kind], lambda request: chance.random() < share))
        done.wait(seconds)
