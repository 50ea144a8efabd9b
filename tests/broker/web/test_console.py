"""The console in real Chromium and Firefox, on a pool with identity on and a real agent.

Every page is tried in both at both widths, and every action at one width in each. With THOROUGH=1
every test runs in both, the actions at both widths, and the accessibility checker in Firefox too.
"""

import re
import signal
import time
from contextlib import ExitStack
from itertools import product
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

import rackfit
from harness.browser import DESKTOP, PHONE, launch, web
from harness.events import ROOT
from harness.lab import ON_HOST, RUNNER, fill
from rackfit.local.stack import start_service
from rackfit_proto import Event
from tests.support.console import Tab
from tests.support.sizes import THOROUGH, only_thorough, sized

BROWSERS = "chromium", "firefox"
in_both = pytest.mark.parametrize("tab", BROWSERS, indirect=True)
SIZES = {"desktop": DESKTOP, "phone": PHONE}
MARKUP = "<img src=x onerror=alert(1)>&amp;/\x1b[2J?#%41"
LONG_USER = "firstname.lastname-of-some-length@lab.org"
ODD_NODES = "n" * 200, "ab\u202ecd", *(f"cluster-east-rack-{n}-gpu-node-0001" for n in (1, 2))
ODD_TASKS = MARKUP, "..", "ab\u202ecd", "abcd", *("x" * 60 + end for end in "12")
PAGES = {
    "": {"#totals": "Nodes ready", "#map": "rack b", "#quotas": "interactive", "#tasks": "distil"},
    "tasks": {"#tasks": "An array: 1 failed, 1 finished, 22 queued, 6 placed."},
    "history": {"#ended-tasks": "code 3"},
    "fleet": {
        "#map": "4 nodes, free: 10 of 32 h100",
        "#free": "5 free of 24, 1 partly, 5 out of use",
        "#out-of-use": "1 node: unschedulable. The fan has failed",
        "#reserved": "New firmware",
    },
    "nodes/h100-01": {"#summary": "8 of 8 h100", "#tasks": "pretrain", "#reserved": "in 2d 23h"},
    "accounts": {
        "#accounts tr:has-text('vision') [data-heading=Borrowed]": "16 h100",
        "#accounts tr:has-text('speech') [data-heading=Lent]": "16 h100",
        "#budgets": re.compile(r"of 30,000 gpu hours.*% of the period gone"),
        "figure:has-text('Card-hours') .u-legend": "vision",
        "figure:has-text('Wait for') .u-legend": "Median",
    },
    "accounts/speech": {"#tasks": "asr", "#ended-tasks": "sweep_1", "#members": "bob"},
    "users/bob": {"#tasks": "plots", "#ended-tasks": "FAILED", "#accounts": "speech"},
    "me": {"#who": "Sign in"},
    "tasks/fine-tune": {
        "#why": "cleo holds 1: notebook",
        "#estimate": "if tasks run to their time limits",
        ".fixes": "raise GrpTRES gres/gpu",
    },
    "tasks/sweep": {"#elements": "sweep_29", "#dependencies": "These wait for it: report"},
    "tasks/twice": {
        "#summary": "code 7",
        "#timeline": re.compile("#1.*FAILED.*code 6.*#2.*FAILED.*code 7", re.S),
        "#output": "Sign in to read it",
    },
}


@pytest.fixture(scope="module")
def pool(lab):
    client = lab.client
    fill(client)
    twice = "echo try $RACKFIT_ATTEMPT; exit $((5 + RACKFIT_ATTEMPT))"
    client.submit(rackfit.task("twice", retries=1, command=["sh", "-c", twice], **ON_HOST))
    odd = {"labels": {"rack": "odd"}, "memory": "1Gi", "cpus": 1}
    client.report_nodes(*(rackfit.node(name, **odd) for name in ODD_NODES))
    client.submit_many(rackfit.task(name, user=LONG_USER, cpus=999) for name in ODD_TASKS)
    client.add_qos("<u>closed", GrpTRES="gres/gpu=0")
    client.wait_ended("twice", 60)
    return client


@pytest.fixture(scope="module")
def later(cluster, tmp_path_factory):
    """A server whose pool does not exist yet, and that may write with identity off."""
    with web(
        cluster.bootstrap, "later", tmp_path_factory.mktemp("web"), "--allow-writes"
    ) as server:
        yield server


@pytest.fixture(scope="module")
def tabs(lab, pool, later):
    """One for each browser, since Firefox takes seconds to open one."""
    opened = {}
    with sync_playwright() as playwright, ExitStack() as stack:

        def tab_in(name):
            if name not in opened:
                opened[name] = Tab(stack.enter_context(launch(playwright, name)), lab.url)
            return opened[name]

        yield tab_in


@pytest.fixture(params=sized(BROWSERS[:1], BROWSERS))
def tab(request, lab, tabs):
    tab = tabs(request.param)
    tab.url, tab.faults[:] = lab.url, []
    tab.page.set_viewport_size(DESKTOP)
    if tab.is_chromium:
        tab.page.emulate_media(color_scheme="light")
    yield tab
    tab.page.evaluate("location.protocol === 'http:' && localStorage.clear()")
    tab.page.goto("about:blank")
    assert tab.faults == []


def send(client, events):
    """The client has no method for a cordon, nor for many cancels at once."""
    client._portal.call(client._client._send, events)


@in_both
def test_every_page_at_both_widths(tab):
    usual = [(DESKTOP, "light"), (PHONE, "dark")]
    others = [(DESKTOP, "dark"), (PHONE, "light")] * (THOROUGH and tab.is_chromium)
    tab.open()
    for path, texts in PAGES.items():
        tab.follow(path)
        tab.assert_shows(texts)
        for size, theme in usual + others:
            tab.page.set_viewport_size(size)
            if tab.is_chromium:  # A stock Firefox cannot be told to change its theme.
                tab.page.emulate_media(color_scheme=theme)
            tab.assert_whole()
            if tab.is_chromium or THOROUGH:
                tab.assert_accessible()
    assert tab.fetched_elsewhere() == []


def test_the_checks_notice_a_broken_page(tab):
    tab.open("me", PHONE)
    tab.find("h1").evaluate("(h) => Object.assign(h.style, {color: '#888', minWidth: '40em'})")
    tab.find("body").evaluate("(body) => (body.style.background = '#999')")
    assert any(each.startswith("color-contrast") for each in tab.serious_findings())
    with pytest.raises(AssertionError, match="too far right"):
        tab.assert_whole()


@pytest.mark.parametrize(
    ("tab", "width"),
    sized([("chromium", "phone"), ("firefox", "desktop")], list(product(BROWSERS, SIZES))),
    indirect=["tab"],
)
def test_signing_in_and_every_action(tab, lab, pool, name, width):
    pool.submit(rackfit.task(name, user="ann", cpus=999))
    tab.open(f"tasks/{name}", SIZES[width])
    buttons, summary = tab.find("#actions > button"), tab.find("#summary")
    expect(buttons).to_have_text(["Sign in to change it"])
    buttons.click()
    tab.page.get_by_label("paste a token").fill(lab.key.token("ann", exp=1))
    tab.press("Enter")
    expect(tab.page.get_by_role("alert")).to_contain_text("expired")
    tab.assert_whole()
    if tab.is_chromium or THOROUGH:
        tab.assert_accessible()
    tab.page.get_by_role("button", name="Sign in at 127.0.0.1").click()  # The issuer's user is ann.
    expect(tab.find("header")).to_contain_text("ann")

    tab.button("Hold").click()
    expect(summary).to_contain_text("JobHeldUser")
    expect(tab.button("Release")).to_be_focused()
    tab.press("Enter")
    expect(summary).to_contain_text("NoNodeFits")
    tab.button("Cancel").click()
    tab.button("Leave it").click()
    assert pool.status(name).state == rackfit.State.QUEUED
    tab.button("Cancel").click()
    tab.assert_whole()
    tab.button("Cancel the task").click()
    expect(buttons).to_have_text(["Requeue"])
    expect(summary).to_contain_text("CANCELLED")
    buttons.click()
    tab.button("Requeue the task").click()
    expect(tab.find("#timeline tr")).to_have_text([re.compile("CANCELLED"), re.compile("QUEUED")])

    pool.cancel(name)
    tab.link("My tasks").click()
    tab.assert_shows({"h1": "User ann", "#tasks": "pretrain", "#ended-tasks": name})
    tab.button("Sign out").click()
    assert "ey" not in tab.page.evaluate("JSON.stringify(localStorage)")


def test_only_those_who_may_get_buttons_and_a_refusal_is_shown(tab, lab):
    tab.open("tasks/distil")
    tab.sign_in(lab.key.token("ann", exp=(expiry := time.time() + 2)))
    expect(tab.find("#actions > button")).to_have_text(["Hold", "Cancel"])
    time.sleep(max(expiry - time.time(), 0))
    tab.button("Hold").click()
    expect(tab.find("#actions")).to_contain_text("expired")
    tab.sign_in(lab.key.token("bob"))
    tab.follow("tasks/twice")
    tab.assert_shows({"#output": "'bob' may not read this task's output"})
    expect(tab.find("#actions > button")).to_have_count(0)


@only_thorough
def test_the_issuers_token_is_renewed(tab, lab, pool, name):
    pool.submit(rackfit.task(name, user="ann", cpus=999))
    lab.issuer.lasting_s = 2
    tab.open(f"tasks/{name}")
    tab.button("Sign in").click()
    tab.page.get_by_role("button", name="Sign in at").click()
    expect(tab.button("Hold")).to_be_visible()
    lab.issuer.lasting_s = 3600
    time.sleep(2)
    tab.button("Hold").click()
    tab.assert_shows({"#summary": "JobHeldUser"})
    pool.cancel(name)


def test_output_comes_as_it_is_printed(tab, lab, pool, name, open_folder):
    script = rf'printf "<b>1%%\r\033[31m99%%\n"; until [ -e {open_folder}/go ]; do sleep 0.05; done'
    pool.submit(rackfit.task(name, command=["sh", "-c", f"{script}; echo '<i>done'"], **ON_HOST))
    tab.open(f"tasks/{name}", PHONE)
    tab.sign_in(lab.key.token(RUNNER))
    expect(tab.find("pre")).to_have_text("99%")
    (open_folder / "go").touch()
    expect(tab.find("pre")).to_have_text("99% <i>done")
    tab.assert_shows({"#summary": "FINISHED"})
    tab.assert_whole()
    tab.page.set_viewport_size(DESKTOP)
    tab.follow("tasks/twice")
    expect(tab.find("pre")).to_have_text("try 2")
    tab.page.get_by_label("Attempt", exact=True).select_option("1")
    expect(tab.find("pre")).to_have_text("try 1")
    if tab.is_chromium or THOROUGH:
        tab.assert_accessible()


def test_a_view_has_an_address_and_back_closes_it(tab):
    tab.open()
    tab.press("/")
    tab.page.keyboard.type("tune")
    expect(tab.find("#tasks tr")).to_have_count(1)
    tab.link("fine-tune").click()
    expect(tab.page).to_have_url(f"{tab.url}/tasks/fine-tune")
    tab.page.reload()
    tab.assert_shows({"#summary": "QOSGrpGRES"})
    tab.page.evaluate("history.back()")
    expect(tab.page).to_have_url(f"{tab.url}/?search=tune")
    expect(tab.find("#task-search")).to_have_value("tune")
    expect(tab.find("#tasks tr")).to_have_count(1)
    expect(tab.link("fine-tune")).to_be_focused()


def test_why_follows_the_pool(tab, pool):
    tab.open("tasks/fine-tune")
    tab.assert_shows({".fixes": "(on a100-04)", "#ruled-out": "has room: a100-04"})
    send(pool, [Event(nodeControl={"name": "a100-04", "mode": "CORDON"})])
    try:
        tab.assert_shows({"#ruled-out": "cordoned", ".fixes": "and uncordon the node 'a100-04'"})
        expect(tab.find(".fixes li")).to_have_count(1)
    finally:
        send(pool, [Event(nodeControl={"name": "a100-04"})])


def test_cards_fill_as_they_are_booked(tab, pool, name):
    tab.open()
    cards = tab.find(".tile", has_text="h100-08").locator(".cards i")
    expect(cards).to_have_class(["free"] * 8)
    pool.submit(rackfit.task(name, node="h100-08", gpus=2))
    expect(cards).to_have_class(["used"] * 2 + ["free"] * 6)
    pool.cancel(name)


def test_a_server_that_hangs_is_noticed_wherever_one_has_scrolled(tab, lab):
    tab.open(size=PHONE)
    lab.server.process.send_signal(signal.SIGSTOP)
    try:
        tab.link("pretrain").scroll_into_view_if_needed()
        status = tab.find("#status")
        expect(status).to_have_text(
            re.compile(r"No answer from the server. What you see is \ds old")
        )
        expect(status).to_be_in_viewport(ratio=1)
        assert tab.page.evaluate("scrollY") > PHONE["height"]
        tab.link("distil").click()
        tab.assert_shows({"main": "Waiting for the server"})
    finally:
        lab.server.process.send_signal(signal.SIGCONT)
    tab.assert_shows({"#status": "Live", "#summary": "AssocGrpGRES"})


def test_a_node_that_is_tapped_is_in_view_with_its_tasks_whatever_was_searched(tab):
    tab.open("?search=asr&nodes=a100", PHONE)
    (tile := tab.find(".tile", has_text="a100-05")).click()
    tab.assert_shows({"#picked": "1.5 of 3 a100 in use, 1 unhealthy", "#picked-tasks": "notebook"})
    for each in tile, tab.find("#picked-tasks"):
        expect(each).to_be_in_viewport(ratio=0.99)
    expect(tile).to_have_css("outline-style", "solid")
    box = tile.bounding_box()
    assert box["y"] + box["height"] <= tab.find("#picked").bounding_box()["y"]
    tab.assert_whole()
    tab.assert_accessible()
    tab.press("Escape")
    expect(tab.find("#picked")).to_have_count(0)
    expect(tile).to_be_focused()


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("tab", ["chromium"], indirect=True)
def test_free_cards_stand_out(tab, theme):
    def luminance(colour):
        parts = (int(each) / 255 for each in re.findall(r"\d+", colour)[:3])
        linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts)
        return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    tab.page.emulate_media(color_scheme=theme)
    tab.open("fleet")
    rim = tab.find(".cards .free").first.evaluate("(card) => getComputedStyle(card).boxShadow")
    panel = tab.find("#fleet").evaluate("(section) => getComputedStyle(section).backgroundColor")
    dark, light = sorted(map(luminance, (rim, panel)))
    assert (light + 0.05) / (dark + 0.05) >= 3  # What WCAG asks of a part of a picture.


def test_odd_names_are_told_apart_and_stay_text(tab):
    def spelt(name):
        return name.replace("\u202e", r"\u202e").replace("\x1b", r"\u001b")

    tab.open(f"?nodes=rack=odd&user={quote(LONG_USER)}")
    expect(tab.find(".tile bdi")).to_have_text([spelt(name) for name in sorted(ODD_NODES)])
    quotas = [re.compile("^interactive"), re.compile("^<u>closed")]
    expect(tab.find("#quotas li:not(.full)")).to_have_text(quotas)
    expect(tab.find("#tasks .title")).to_have_text(list(map(spelt, ODD_TASKS)))
    for name in ODD_TASKS[: sized(2, 3)]:
        tab.find("#tasks").get_by_role("link", name=spelt(name), exact=True).click()
        tab.page.reload()
        tab.assert_shows({"h1": f"Task {spelt(name)}", "#summary": "NoNodeFits"})
        expect(tab.find("main img")).to_have_count(0)
        tab.press("Escape")
    tab.page.set_viewport_size(PHONE)
    for path in f"nodes/{ODD_NODES[0]}", f"users/{LONG_USER}", f"fleet?node={ODD_NODES[0]}":
        tab.follow(path)
        tab.assert_shows({"main": path[-41:]})
        tab.assert_whole()


def test_the_keyboard_stays_near_and_a_user_is_not_mistaken_for_another(tab, pool, name):
    names = [f"{name}-{number:02}" for number in range(60)]
    pool.submit_many(rackfit.task(each, user="al", cpus=999) for each in names)
    pool.submit(rackfit.task(f"{name}-eval", user="alice", cpus=999))
    count = tab.find("#queue .count")
    tab.open(f"tasks?search={name}")
    expect(count).to_have_text("1 to 50 of 61")
    tab.page.get_by_label("Only this user").fill("al")
    expect(count).to_have_text("1 to 50 of 60")

    for _ in range(5):  # The choice of tasks, one row's two links, Previous and Next.
        tab.press("Tab")
    tab.press("Enter")
    expect(count).to_have_text("51 to 60 of 60")
    expect(tab.link(names[50])).to_be_visible()
    expect(tab.button("Next")).to_be_focused()
    for key in "Shift+Tab", "Shift+Tab", "ArrowDown", "ArrowDown", "Enter":
        tab.press(key)
    expect(tab.find("h1")).to_have_text(f"Task {names[52]}")
    expect(tab.find("h1")).to_be_focused()
    pool.cancel(names[52])
    tab.assert_shows({"#summary": "CANCELLED"})
    tab.press("Escape")
    expect(tab.link(names[53])).to_be_focused()
    pool.cancel(names[53])
    expect(tab.link(names[54])).to_be_focused()

    tab.open("fleet")
    tab.page.get_by_label("Group nodes").focus()
    for key in "Tab", "ArrowDown", "ArrowRight", "Enter":
        tab.press(key)
    tab.assert_shows({"#picked h3": "h100-06"})
    send(pool, [Event(cancel={"task": each}) for each in (*names, f"{name}-eval")])


def test_a_what_if_report_is_whole_on_a_phone(tab, cli, tmp_path):
    (tmp_path / "change").write_text('{"removeNode": {"name": "big-1"}}\n')
    log, report = ROOT / "examples/small-cluster.jsonl", tmp_path / "report.html"
    assert cli("whatif", log, "--change", tmp_path / "change", "--html", report).exit_code == 0
    tab.page.goto(report.as_uri())
    for size in DESKTOP, PHONE:
        tab.page.set_viewport_size(size)
        expect(tab.find("td").last).to_be_visible()
        tab.assert_whole()
        tab.assert_accessible()


@pytest.mark.parametrize("tab", ["chromium"], indirect=True)
def test_a_pool_that_comes_grows_large_and_falls_silent(tab, cluster, later, tmp_path):
    tab.page.goto(later.url)
    status, flags = tab.find("#status"), ["--pool=later", "--remember-tasks=1"]
    expect(status).to_contain_text("no topic rackfit.later.state")
    placer = start_service("placer", cluster.bootstrap, tmp_path / "log", flags)
    try:
        expect(status).to_have_text("Live")
        tab.assert_shows({"#fleet": "No nodes yet", "#queue": "No task waits or runs."})
        with rackfit.Client("later", bootstrap=cluster.bootstrap) as client:
            client.set_topology("block", "rack")
            client.report_nodes(
                *(
                    rackfit.node(f"n{n}", cpus=8, memory="8Gi", labels=labels)
                    for n in range(300)
                    for labels in [{"block": str(n // 100), "rack": str(n // 10 % 10)}]
                )
            )
            client.submit_many(rackfit.task(f"t{n}", cpus=9, user="al") for n in range(2000))
            tab.assert_shows(
                {"#queue .count": "1 to 25 of 2,000", "#fleet .count": "1 to 24 of 30"}
            )
            tab.find(".tile", has_text="block 1 / rack 2").click()
            expect(tab.find(".tile bdi")).to_have_text([f"n{n}" for n in range(120, 130)])

            tab.link("t1").click()
            tab.button("Cancel").click()  # With no sign-in.
            tab.button("Cancel the task").click()
            tab.assert_shows({"#summary": "CANCELLED"})
            for forgetting in "t2", "t3":
                client.cancel(forgetting)
            tab.assert_shows({"#summary": "this is from the history"})
            tab.link("My tasks").click()
            tab.page.get_by_label("name on your tasks").fill("al")
            tab.press("Enter")
            tab.assert_shows({"#ended-tasks": "t1"})

            tab.link("t0").click()
            tab.button("Find what would start it").click()
            tab.assert_shows({".fixes": "ask for 8 CPUs"})
            client.cancel("t4")
            tab.assert_shows({"#outlook": "The pool has changed since."})
    finally:
        placer.kill()
    expect(status).to_contain_text(re.compile(r"Nothing from the placer.*What you see is \d+s old"))
