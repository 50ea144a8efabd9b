"""Real Chromium and Firefox, and `rackfit web` as a process."""

import asyncio
import os
import re
import shutil
from contextlib import contextmanager

import httpx

from harness.processes import RACKFIT, log_lines, until
from harness.tools import lacks
from rackfit.local.child import Child
from rackfit.local.stack import wait_until_ready

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
_OFFLINE = "--disable-background-networking", "--disable-component-update", "--disable-quic"


def _find(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacks(names[0])


def launch(playwright, name):
    """The browser that the machine has. While Playwright is open, `asyncio.run` cannot be used."""
    if name == "firefox":  # This channel drives a stock Firefox, through WebDriver BiDi.
        path = _find("firefox", "firefox-esr")
        return playwright.firefox.launch(channel="moz-firefox", executable_path=path)
    path = _find("chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=path, args=[*_OFFLINE, "--disable-gpu"])


@contextmanager
def web(bootstrap, pool, folder, *flags):
    """Gives the process, with its `url`."""
    where = f"--config={os.devnull}", f"--bootstrap={bootstrap}", f"--pool={pool}", "--listen=0"
    server = Child("page", [*RACKFIT, "web", *where, *flags], folder / "web.log")
    try:
        asyncio.run(asyncio.wait_for(wait_until_ready(server), 60))
        server.url = re.search(r"http://[\d.:]+", server.output())[0]
        yield server
    finally:
        assert server.stop() == 0, server.output()
        errors = [line for line in log_lines(server) if line["level"] == "error"]
        # aiokafka leaves a connection to the collector if a stream ends just as it connects.
        assert all(each["event"].startswith("Unclosed AIOKafka") for each in errors), errors


def wait_for_copy(server):
    """The route that it asks does not look at the pool, so it prepares nothing for a visitor."""
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
        until(lambda: "edition" in http.get("data/pulse").json())
