"""What 50 open pages cost the placer, with the web server on the same cores.

Fifty browsers here would measure the browsers. So each kind of page is opened once in Chromium,
and threads then repeat its requests as it would: a pulse a second, and the rest at each edition.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import expect, sync_playwright

from benchmarks import workload
from benchmarks.speed.live import live_pool
from harness.browser import launch, wait_for_copy, web
from harness.client import Client
from harness.events import task
from harness.processes import up

PAGES = 50
# Each of the last three is about another user, node or task on each page.
KINDS = "", "", "", "tasks", "fleet", "accounts", "users/user-{}", "nodes/node-{}"
KINDS += ("tasks/stuck-{}",) * 2
WARM_TASKS, TASKS = 1000, 6000
# The number of pages, with None for no server at all, and the server's niceness.
CASES = {
    "no server": (None, 0),
    "no page": (0, 0),
    f"{PAGES} pages": (PAGES, 0),
    f"{PAGES} pages, nice": (PAGES, 19),
}


def record(url):
    """By kind: the requests that a real page makes for each edition."""
    asked = {}
    with sync_playwright() as playwright, launch(playwright, "chromium") as browser:
        for kind in set(KINDS):
            page, requests = browser.new_page(), []
            page.on("request", lambda request, into=requests: into.append(request))
            page.goto(f"{url}/{kind.format(0)}")
            expect(page.locator("#status")).to_have_text("Live", timeout=60_000)
            page.wait_for_timeout(1000)
            own = (each for each in requests if "rackfit-edition" in each.headers)
            asked[kind] = sorted({each.url.removeprefix(url) for each in own})
            assert asked[kind]
            page.close()
    return asked


def keep_open(url, paths, delay_s, stop):
    """Gives the greatest age that the page would have shown."""
    edition, oldest_s, address = None, 0, urlsplit(url).netloc
    pulsing = http.client.HTTPConnection(address)

    def ask(server, path, **headers):
        server.request("GET", path, headers={"Accept-Encoding": "gzip", **headers})
        return server

    def answer(server):
        with server.getresponse() as response:
            assert response.status == 200
            return response.read()

    time.sleep(delay_s)
    while not stop.wait(1):
        began, pulse = time.monotonic(), json.loads(answer(ask(pulsing, "/data/pulse")))
        if pulse["edition"] != edition:
            edition, named = pulse["edition"], {"Rackfit-Edition": pulse["edition"]}
            for server in [ask(http.client.HTTPConnection(address), p, **named) for p in paths]:
                answer(server)
                server.close()
            pulsing.close()  # The server may have hung up meanwhile. It connects again by itself.
        oldest_s = max(oldest_s, pulse["age"] + time.monotonic() - began + 1)
    return oldest_s


def _keep_all_open(url, pages, stop, results):
    os.nice(19)  # They stand for other machines.
    with ThreadPoolExecutor(len(pages)) as threads:
        ages = threads.map(
            lambda each: keep_open(url, each[1], each[0] / len(pages), stop), enumerate(pages)
        )
        results.put(max(ages))


@contextmanager
def opened(url, asked, count):
    """Gives a list, which in the end holds the greatest age on any page."""
    pages = [
        [path.replace("-0", f"-{number}") for path in asked[KINDS[number % len(KINDS)]]]
        for number in range(count)
    ]
    processes, ages = multiprocessing.get_context("spawn"), []
    stop, results = processes.Event(), processes.Queue()
    process = processes.Process(target=_keep_all_open, args=(url, pages, stop, results))
    process.start()
    try:
        time.sleep(6)
        yield ages
    finally:
        stop.set()
        process.join(120)
    ages.append(results.get(timeout=1))


def measure(bootstrap, folder, pages, niceness, asked):
    """Placements a second, the server's part of a core, and the age of the oldest page."""
    with live_pool(bootstrap, folder) as pool, ExitStack() as stack:
        pool.rate_of([task(f"stuck-{number}", 10_000) for number in range(PAGES)])
        pool.rate_of(workload.tasks(WARM_TASKS, "warm"))
        tasks = list(workload.tasks(TASKS))
        if pages is None:
            return pool.rate_of(tasks), 0, 0
        server = stack.enter_context(web(bootstrap, pool.client.prefix.partition(".")[2], folder))
        wait_for_copy(server)
        process = psutil.Process(server.process.pid)
        for thread in process.threads():
            psutil.Process(thread.id).nice(os.nice(0) + niceness)
        if pages and not asked:
            asked.update(record(server.url))
        with opened(server.url, asked, pages) if pages else nullcontext([0]) as ages:
            began, cpu_s = time.perf_counter(), sum(process.cpu_times()[:2])
            rate = pool.rate_of(tasks)
            share = (sum(process.cpu_times()[:2]) - cpu_s) / (time.perf_counter() - began)
        return rate, share, ages[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, results, asked = parser.parse_args().rounds, {name: [] for name in CASES}, {}
    with tempfile.TemporaryDirectory() as scratch, up(scratch) as (_, bootstrap, _):
        with Client(bootstrap) as client:
            client.change_qos(*workload.catalogue())
        for _ in range(rounds):
            for name, case in CASES.items():
                results[name].append(measure(bootstrap, Path(scratch), *case, asked))
    medians = {name: statistics.median(r for r, _, _ in runs) for name, runs in results.items()}
    for name, runs in results.items():
        rates, shares, ages = zip(*runs, strict=True)
        print(
            f"{name:>16}: {medians[name]:5.0f} a second ({min(rates):.0f} to {max(rates):.0f}), "
            f"{medians[name] / medians['no server']:.2f} of no server, "
            f"{medians[name] / medians['no page']:.2f} of no page; the server took "
            f"{statistics.median(shares):.2f} cores, and pages were {max(ages):.0f} s old at most"
        )


if __name__ == "__main__":
    main()
