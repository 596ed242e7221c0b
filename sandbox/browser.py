"""A real headless Chromium, driven through chromedriver. Both come from the system's packages."""

import base64
import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import urllib3

from sandbox.client import Json
from sandbox.process import Process, free_ports
from sandbox.waiting import wait_until

TAB, ENTER, SHIFT = "\ue004", "\ue007", "\ue008"  # as WebDriver codes them
PROGRAMS = ("chromium", "chromedriver")
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-lcd-text", "--hide-scrollbars"),
    # Even a headless Chromium would draw its own toolbar as a web page, for seconds of CPU.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI",
    "--remote-debugging-pipe",  # Chromium exits when the pipe closes, so it cannot outlive its driver
)


def missing() -> list[str]:
    return [program for program in PROGRAMS if not shutil.which(program)]


class Browser:
    """A browser, as a context manager. Its files go in a new folder under `parent`."""

    def __init__(self, parent: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="browser-", dir=parent))
        [self._port] = free_ports(1)
        self._base = f"http://127.0.0.1:{self._port}"

    def __enter__(self) -> Self:
        flags = [*_FLAGS, f"--user-data-dir={self._folder / 'profile'}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        wanted = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags},
            "goog:loggingPrefs": {"performance": "ALL", "browser": "ALL"},
        }
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(self._folder)}
        with ExitStack() as stack:
            driver = stack.enter_context(Process(["chromedriver", f"--port={self._port}"], self._folder / "log", env))
            wait_until(lambda: self._answers(driver), what="chromedriver to answer")
            self._base += "/session/" + self._call("/session", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]
            stack.callback(self._call, "", method="DELETE")
            self.reset()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def reset(self) -> None:
        """Closes the page, and undoes what the other methods have set or recorded."""
        self.open("about:blank")
        self._devtools("Emulation.setScriptExecutionDisabled", {"value": False})
        self._devtools("Browser.resetPermissions", {})
        self._devtools("Page.resetNavigationHistory", {})
        self.emulate()
        self.requests()
        self.complaints()

    def emulate(self, width: int = 1240, height: int = 600, *, dark: bool = False) -> None:
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._devtools("Emulation.setDeviceMetricsOverride", screen)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self._devtools("Emulation.setEmulatedMedia", {"features": [scheme]})

    def open(self, url: str) -> None:
        self._call("/url", {"url": url})

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self._call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector: str) -> list[str]:
        found = self.evaluate("[...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)
        return [" ".join(text.split()) for text in found]

    def fill(self, selector: str, text: str) -> None:
        self._call(f"{self._element(selector)}/value", {"text": text})

    def follow(self, selector: str) -> None:
        """Clicks, and waits for the page that this leads to."""
        before = self.evaluate("location.href")
        self._call(f"{self._element(selector)}/click", {})
        arrived = "location.href != arguments[0] && document.readyState == 'complete'"
        wait_until(lambda: self.evaluate(arrived, before), what=f"the page behind {selector}")

    def press(self, *keys: str) -> None:
        """Presses each key on the keyboard, wherever the focus is."""
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})

    def tab_back(self) -> None:
        strokes = [("keyDown", SHIFT), ("keyDown", TAB), ("keyUp", TAB), ("keyUp", SHIFT)]
        actions = [{"type": kind, "value": key} for kind, key in strokes]
        self._call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": actions}]})

    def tab_to(self, selector: str) -> None:
        for _ in range(200):
            self.press(TAB)
            if self.evaluate("document.activeElement.matches(arguments[0])", selector):
                return
        raise RuntimeError(f"the Tab key does not reach {selector}")

    def clipboard(self) -> str:
        self._devtools("Browser.grantPermissions", {"permissions": ["clipboardReadWrite"]})
        return str(self.evaluate("navigator.clipboard.readText()"))

    def disable_scripts(self) -> None:
        self._devtools("Emulation.setScriptExecutionDisabled", {"value": True})

    def requests(self) -> list[str]:
        """Returns what web pages have requested since the last call, blocked or not."""
        events = (json.loads(line["message"])["message"] for line in self._call("/se/log", {"type": "performance"}))
        sent = (event["params"] for event in events if event["method"] == "Network.requestWillBeSent")
        return [each["request"]["url"] for each in sent if each["documentURL"].startswith("http")]

    def complaints(self) -> list[str]:
        """Returns the console's messages since the last call. A Content-Security-Policy violation shows there."""
        return [line["message"] for line in self._call("/se/log", {"type": "browser"})]

    def screenshot(self) -> bytes:
        """Returns the whole page as a PNG."""
        width, height = self.evaluate("[innerWidth, document.documentElement.offsetHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        shot = self._devtools("Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": True})
        return base64.b64decode(shot["data"])

    def _element(self, selector: str) -> str:
        [element] = self._call("/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{element}"

    def _devtools(self, command: str, parameters: Json) -> Any:
        return self._call("/goog/cdp/execute", {"cmd": command, "params": parameters})

    def _answers(self, driver: Process) -> bool:
        driver.require_running()
        try:
            return bool(self._call("/status", method="GET")["ready"])
        except urllib3.exceptions.HTTPError:
            return False

    def _call(self, path: str, body: Json | None = None, method: str = "POST") -> Any:
        with urllib3.PoolManager(retries=False, timeout=120) as pool:
            response = pool.request(method, self._base + path, json=body)
        value = response.json()["value"]
        if response.status != 200:
            raise RuntimeError(f"chromedriver refused {path}: {value['message']}")
        return value
