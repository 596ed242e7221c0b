"""A daemon together with the webhook that it reports to."""

import itertools
import signal
import time
from contextlib import suppress
from pathlib import Path

from sandbox.client import Json
from sandbox.daemon import Daemon
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until


class DaemonFixture(Daemon):
    def __init__(self, parent: Path, kubeconfig: Path, *arguments: str, hook: RecordingReceiver, rules: Json) -> None:
        self.hook = hook
        super().__init__(parent, kubeconfig, *arguments, rules=rules)

    def write_rules(self, rules: Json) -> None:
        receivers = [{"name": "hook", "webhook": {"url": self.hook.url}}, *rules.get("receivers", ())]
        super().write_rules({**rules, "receivers": receivers})

    @property
    def leads(self) -> bool:
        return self.metric("guardian_leader") == 1

    def children(self) -> list[Path]:
        """Returns the folders in /proc of the processes that the daemon has started."""
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [Path("/proc", pid) for file in lists for pid in file.read_text().split()]

    def notified(self) -> list[str]:
        """Returns the notices that the receiver got, such as 'firing ObjectMissing web', in order of arrival."""
        return [_headline(body) for body in self.hook.bodies]

    def wait_notified(self, headline: str, times: int = 1, timeout: float = 60) -> Json:
        """Waits for the notice, and returns its finding."""
        wait_until(lambda: self.notified().count(headline) >= times, timeout, f"the webhook to hear {headline!r}")
        return [body["finding"] for body in self.hook.bodies if _headline(body) == headline][times - 1]

    def events(self, release: str) -> list[str]:
        return [entry["event"] for entry in self.trail() if entry["release"] == release]

    def wait_logged(self, release: str, event: str, times: int = 1) -> None:
        wait_until(lambda: self.events(release).count(event) >= times, what=f"{event!r} in the trail of {release}")

    def repairs(self, release: str) -> list[Json]:
        """The outcomes that the webhook has heard, in order."""
        return [b["repair"] for b in self.hook.bodies if "repair" in b and b["finding"]["release"] == release]

    def wait_repair(self, release: str, result: str, saying: str = "", times: int = 1) -> str:
        """Returns the outcome's message."""

        def matching() -> list[str]:
            messages = [repair["message"] for repair in self.repairs(release) if repair["result"] == result]
            return [message for message in messages if saying in message][times - 1 :]

        return wait_until(matching, 40, f"a repair of {release} that is {result}, saying {saying!r}")[0]

    def states(self) -> list[str]:
        """Such as 'waiting ObjectMissing web'."""
        return [f"{f['state']} {f['check']} {f['release']}" for f in self.report()["findings"]]

    def wait_watching(self) -> None:
        def watching() -> bool:
            watches = self.samples("guardian_watch_up")
            return bool(watches) and all(watch.value for watch in watches)

        wait_until(watching, what="every watch to be open")

    def wait_idle(self) -> None:
        """A scan leaves a busy release to the workers, so its verdict, backup and proof can come after the scan."""
        wait_until(lambda: self.metric("guardian_queue_depth") == 0, what="the workers to finish")

    def wait_delivered(self) -> None:
        """Once the marks are saved too, so that not even kill -9 leads to a repeat."""
        wait_until(lambda: self.metric("guardian_notifications_pending") == 0, what="every notice to be delivered")
        wait_until(lambda: self.metric("guardian_store_unsaved") == 0, what="the memory to be saved")

    def settle(self) -> None:
        """Returns once it has said all that it has to say about the cluster as it is now, and has no scan to come."""
        self.wait_watching()
        patience = itertools.count(2, 2)  # On a slow machine, a scan takes longer than the first try waits.
        wait_until(lambda: self._scans_on_request(next(patience)), what="a scan")
        self.wait_idle()
        self.wait_delivered()

    def _scans_on_request(self, seconds: float) -> bool:
        """Only a scan that begins after the reload leaves none to come. One that began just before proves nothing."""
        reloads = self.metric("guardian_rules_reloads_total")
        self.process.signal(signal.SIGHUP)
        wait_until(lambda: self.metric("guardian_rules_reloads_total") != reloads, what="a reload")
        reloaded = time.time()
        with suppress(TimeoutError):
            return wait_until(lambda: self._last_scan_began() > reloaded, seconds)
        return False

    def _last_scan_began(self) -> float:
        values = {
            sample.name: sample.value for sample in self.metrics(("guardian_last_scan", "guardian_scan_duration"))
        }
        return values.get("guardian_last_scan_timestamp_seconds", 0) - values.get("guardian_scan_duration_seconds", 0)


def _headline(body: Json) -> str:
    return f"{body['status']} {body['finding']['check']} {body['finding']['release']}"
