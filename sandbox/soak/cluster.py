"""The cluster of a soak: two replicas that each have their own proxy, one receiver, and the journal."""

import json
import re
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from urllib3.exceptions import HTTPError

from sandbox.client import Json, Refused
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.fork_server import ForkServer
from sandbox.helm import LESS_CPU, private_environment
from sandbox.proxy import Proxy, Request
from sandbox.receiver import Post, RecordingReceiver
from sandbox.soak.oracle import Journal, ReceivedNotice, Write
from sandbox.waiting import wait_until

T = TypeVar("T")
HOME = "helm-guardian"
ITSELF = "the guardian"  # in the place of a release's name, for the findings about the guardian
SCAN_INTERVAL = 60  # seconds
_IN_A_LANE = re.compile(r"/namespaces/(soak-\d+)(?!\d|/events)")


class SoakCluster:
    """The replicas and their surroundings, which all lanes and the fault injector share."""

    def __init__(self, plane: ControlPlane, rules: Json, stack: ExitStack) -> None:
        self.plane, self.journal = plane, Journal()
        self._receiver = stack.enter_context(RecordingReceiver())
        self._epoch = time.time() - time.monotonic()
        self._notices: list[ReceivedNotice] = []
        self._notices_in: dict[str, list[ReceivedNotice]] = defaultdict(list)
        self._forks = stack.enter_context(ForkServer())
        self._condition, self._api_users, self._restarting = threading.Condition(), 0, False
        self.restarts = 0
        self.helm_slots = threading.Semaphore(3)  # More Helms at once would be slow enough to look stuck.
        plane.create_namespace(HOME)
        rules_file = plane.folder / "rules.json"
        rules_file.write_text(json.dumps({"apiVersion": "guardian/v1", **rules}))
        self._environment = private_environment(plane) | LESS_CPU | {"GUARDIAN_RULES": str(rules_file)}
        self.rules = {**rules, "receivers": [{"name": "hook", "webhook": {"url": self._receiver.url}}]}
        self.replicas: dict[Daemon, Proxy] = {}
        for helm in plane.tools.helm.values():
            proxy = stack.enter_context(Proxy(plane))
            stack.enter_context(proxy.breaking("stall", self._record_write))
            flags = f"--state=cluster:{HOME}", f"--interval={SCAN_INTERVAL}s"
            variables = {"GUARDIAN_HELM": str(helm), **LESS_CPU}
            daemon = Daemon(plane.folder, proxy.kubeconfig(), *flags, rules=self.rules, variables=variables)
            daemon.fork_servers = daemon.fork_servers or [self._forks]
            self.replicas[stack.enter_context(daemon)] = proxy
        for daemon in self.replicas:
            daemon.wait_ready()

    def notices(self, namespace: str = "") -> list[ReceivedNotice]:
        with self._condition:
            for notice in map(self._read, self._receiver.posts[len(self._notices) :]):
                self._notices.append(notice)
                self._notices_in[notice.namespace].append(notice)
            return list(self._notices_in[namespace] if namespace else self._notices)

    def guardian(self, *arguments: str, helm: Path | None = None) -> tuple[int, str]:
        """Runs a command as an administrator, past the proxies. Returns its exit code and its output."""
        environment = self._environment | ({"GUARDIAN_HELM": str(helm)} if helm else {})
        with tempfile.NamedTemporaryFile(dir=self.plane.folder) as file:
            log = Path(file.name)
            command = self._forks.start([*arguments, f"--state=cluster:{HOME}"], environment, log, log)
            return command.wait(180), command.output

    def leader(self, other_than: Daemon | None = None) -> Daemon:
        """Waits until exactly one replica says that it leads. A paused replica cannot answer, and is not asked."""

        def only_leader() -> Daemon | None:
            asked = [daemon for daemon in self.replicas if daemon is not other_than and not daemon.process.is_paused]
            leaders = list(filter(_is_leading, asked))
            return leaders[0] if len(leaders) == 1 else None

        return wait_until(only_leader, 90, "exactly one replica to lead")

    def holds_within(self, seconds: float, since: float, condition: Callable[[], object]) -> bool:
        """Returns whether the condition becomes true in time. Only the seconds without a fault count."""

        def outcome() -> list[bool] | None:
            if condition():
                return [True]
            return [False] if self.journal.seconds_without_fault(since, time.time()) > seconds else None

        return wait_until(outcome, 20 * seconds)[0]

    @contextmanager
    def api_stays_up(self) -> Iterator[None]:
        """Within the block, the API server is up and is not restarted. Do not nest these blocks."""
        with self._condition:
            self._condition.wait_for(lambda: not self._restarting)
            self._api_users += 1
        try:
            yield
        finally:
            with self._condition:
                self._api_users -= 1
                self._condition.notify_all()

    def read(self, reading: Callable[[], T]) -> T:
        def attempt() -> list[T] | None:
            # A pooled connection may be from before a restart.
            with self.api_stays_up(), suppress(HTTPError, Refused):
                return [reading()]
            return None

        return wait_until(attempt, what="the API server to answer")[0]

    @contextmanager
    def api_restart(self) -> Iterator[None]:
        with self._condition:
            self._restarting = True
            self._condition.wait_for(lambda: not self._api_users)
            self.restarts += 1
        try:
            yield
        finally:
            with self._condition:
                self._restarting = False
                self._condition.notify_all()

    def _record_write(self, request: Request) -> bool:
        for proxy in list(self.replicas.values()):
            proxy.requests.clear()  # Nothing reads this log, and a long run's would fill the RAM.
        if request.method != "GET" and "dryRun" not in request.query and (lane := _IN_A_LANE.search(request.path)):
            self.journal.writes.append(Write(time.time(), lane[1], f"{request.method} {request.path}"))
        return False

    def _read(self, post: Post) -> ReceivedNotice:
        body = post.body
        finding, repair = body["finding"], body.get("repair", {})
        is_own = finding["namespace"] == HOME
        return ReceivedNotice(
            self._epoch + post.arrived,
            datetime.fromisoformat(body["time"]).timestamp(),
            body["status"],
            finding["check"],
            finding["namespace"],
            ITSELF if is_own else finding["release"],
            "{kind}/{name}".format(**finding["object"]) if finding["object"] else "",
            repair.get("action", ""),
            repair.get("result", ""),
            finding["cause"] or "",
            body,
        )


def _is_leading(daemon: Daemon) -> bool:
    daemon.process.require_running()
    with suppress(HTTPError):
        return daemon.metric("guardian_leader") == 1
    return False
