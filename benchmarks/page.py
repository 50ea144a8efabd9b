"""How long the console takes on an empty pool and on a large one, in real Chromium.

Each time runs from the action to the result being on the page.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

import rackfit
from harness import workloads
from harness.browser import DESKTOP, launch, wait_for_copy, web
from harness.processes import serving, up

SIZES = {"empty": (0, 0), "large": (5000, 100_000)}
TEAMS = "vision", "speech", "search", "robotics", "biology"
ROUNDS = 5
RACK_NODES = 20


def fill(client, pool, node_count, task_count):
    nodes, tasks = workloads.generated(node_count, task_count)
    for number, node in enumerate(nodes):
        node.labels["rack"] = str(number // RACK_NODES)
    client.report_nodes(*nodes)
    for number, team in enumerate(TEAMS, 1):
        cards = f"gres/gpu={node_count * number // 2}"
        client.add_qos(f"{pool}-{team}", GrpTRES=cards, MaxJobsPerUser=200)
    rng = random.Random(1)
    for task in tasks:
        user = rng.randrange(1000)
        task.user, task.qos = f"user-{user}", f"{pool}-{TEAMS[user % len(TEAMS)]}"
    client.submit_many(tasks)


def timed(page, action, texts):
    shown = """(texts) => !document.querySelector("[aria-busy=true]") && Object.entries(texts)
      .every(([selector, text]) => document.querySelector(selector)?.textContent.includes(text))"""
    began = time.perf_counter()
    action()
    page.wait_for_function(shown, arg=texts, timeout=300_000)
    return time.perf_counter() - began


def visit(browser, url):
    """From a browser that has nothing cached. Gives its page, too."""
    page = browser.new_page(viewport=DESKTOP)
    return timed(page, lambda: page.goto(url), {"#status": "Live", "#totals": "Nodes"}), page


def steps(browser, server, client, task_count):
    """Pairs of a step and its seconds. Only the first visit finds the server unvisited."""
    for number in range(ROUNDS):
        seconds, page = visit(browser, server.url)
        yield "a later visit" if number else "the first visit", seconds
        page.close()
    for number in range(task_count - ROUNDS, task_count) if task_count else ():
        name = f"task-{number}"
        client.cancel(f"task-{number - ROUNDS}")
        seconds, page = visit(browser, server.url)
        yield "a visit just after a change", seconds
        search, link = page.locator("#task-search"), page.locator("#tasks a").first
        yield "a search", timed(page, partial(search.fill, name), {"#tasks a": name})
        yield "a task's page, with why", timed(page, link.click, {"#why": "rules it out"})
        yield "a cancel shows", timed(page, partial(client.cancel, name), {"#summary": "CANCELLED"})
        page.close()


def visits(bootstrap, folder, pictures):
    results = {}
    for pool, size in SIZES.items():
        with ExitStack() as stack:
            stack.enter_context(serving("placer", bootstrap, folder, "--pool", pool))
            client = stack.enter_context(rackfit.Client(pool, bootstrap=bootstrap, timeout=300))
            fill(client, pool, *size)
            began = time.perf_counter()
            server = stack.enter_context(web(bootstrap, pool, folder))
            wait_for_copy(server)
            times = {"the server's start": [time.perf_counter() - began]}
            browser = stack.enter_context(
                launch(stack.enter_context(sync_playwright()), "chromium")
            )
            browser.new_page().goto(f"{server.url}/healthz")  # The browser's own start is not ours.
            for step, seconds in steps(browser, server, client, size[1]):
                times.setdefault(step, []).append(seconds)
            results[pool] = {step: statistics.median(each) for step, each in times.items()}
            if pictures:
                visit(browser, server.url)[1].screenshot(path=pictures / f"{pool}.png")
            memory = psutil.Process(server.process.pid).memory_info().rss
            print(f"{pool}: the server holds {memory >> 20} MiB")
    empty, large = results.values()
    for step, seconds in large.items():
        print(
            f"{step:>28}: {seconds:6.2f} s",
            *[f"({empty.get(step, 0):.2f} s empty)"] * (step in empty),
        )
    print(f"first over later: {large['the first visit'] / large['a later visit']:.2f}")
    print(f"later over empty: {large['a later visit'] / empty['a later visit']:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, help="a folder for a screenshot of each pool")
    pictures = parser.parse_args().pictures
    with tempfile.TemporaryDirectory() as scratch, up(scratch) as (_, bootstrap, _):
        visits(bootstrap, Path(scratch), pictures)


if __name__ == "__main__":
    main()
