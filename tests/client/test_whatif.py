"""What-ifs whose figures are worked out by hand."""

import json
from html.parser import HTMLParser

import pytest

from harness.events import ROOT, START_S, add_qos, card, modify_qos, node, request, task
from rackfit_proto import Event
from tests.support.replays import write_log

HOUR = 3600


def at(hours, event=None, **kind):
    event = event or Event(**kind)
    event.time.seconds = START_S + round(hours * HOUR)
    return event


def gpu_node(name="n1"):
    return Event(node=node(name, 64, cards=[card()] * 8))


def job(name, cards, submit, start=None, end=None, ending="finish", qos="vision", **more):
    wanted = task(name, qos=qos, user=more.pop("user", name), gpu={"count": cards}, **more)
    yield at(submit, submit=request(wanted))
    if start is not None:
        yield at(start, started={"task": name})
    if end is not None:
        yield at(end, **{ending: {"task": name}})


def cards_limit(cards, name="vision", **more):
    return modify_qos(name, Grp_tres={"gres/gpu": cards}, **more)


@pytest.fixture
def run(cli, tmp_path):
    def run(jobs, change, *flags):
        events = [gpu_node(), add_qos("vision"), add_qos("speech"), *(e for j in jobs for e in j)]
        log = write_log(tmp_path / "log", sorted(events, key=lambda event: event.time.seconds))
        return cli("whatif", log, "--change", write_log(tmp_path / "change", change), *flags)

    return run


@pytest.fixture
def figures(run):
    def figures(*arguments):
        found = json.loads(run(*arguments, "--json").stdout)
        return found | {row["name"]: row for row in found["qos"] + found["users"]}

    return figures


def both(row, field):
    return row["before"][field], row["after"][field]


def waits(row, side):
    return [row[side][f"{which}_wait_s"] / HOUR for which in ("median", "p95", "longest")]


def three_jobs():
    """a and b fill the node, and c follows b."""
    return [job("a", 4, 0, 0, 2), job("b", 4, 0, 0, 3), job("c", 4, 1, 2, 4, qos="speech")]


def test_a_task_that_starts_later_keeps_its_duration(figures):
    # b now follows a, from 2 to 5, and c starts at once beside a. The period ends at 4.
    found = figures(three_jobs(), [cards_limit(4)])

    assert (waits(found["vision"], "before"), waits(found["vision"], "after")) == (
        [0] * 3,
        [1, 2, 2],
    )
    assert both(found["c"], "longest_wait_s") == (HOUR, 0)
    assert both(found["vision"], "card_hours") == (4 * 2 + 4 * 3, 4 * 2 + 4 * 2)
    assert both(found["total"], "card_utilisation") == (28 / 32, 24 / 32)
    assert [found[name]["verdict"] for name in "abc"] == ["same", "loses", "gains"]
    assert (found["tasks_changed"], found["unknown_durations"]) == (2, 0)


def test_no_change_says_no_difference(run, figures):
    assert "No difference." in run(three_jobs(), []).stdout
    assert not figures(three_jobs(), [cards_limit(8)])["different"]


def test_a_wait_is_followed_past_the_end_of_the_period(figures):
    found = figures([job(name, 2, 0, 0, 1) for name in "abcd"], [cards_limit(2)])
    assert waits(found["vision"], "after") == [1.5, 3, 3]


def test_a_limit_that_denies_rejects(figures):
    found = figures(three_jobs(), [cards_limit(2, "speech", Flags=0x40)])
    assert (both(found["speech"], "rejected"), found["speech"]["verdict"]) == ((0, 1), "loses")


@pytest.mark.parametrize("start", [0, None], ids=["started", "only-placed"])
def test_a_victim_runs_its_whole_duration_again(figures, start):
    # b loses its first hour, waits for c from 1 to 2, and then runs from 2 to 5.
    jobs = [job("b", 8, 0, start, 3), job("c", 8, 1, 3, 4, qos="speech"), [at(6, tick={})]]
    change = [modify_qos("vision", preempt_mode=2), modify_qos("speech", preempt_list=["vision"])]
    found = figures(jobs, change)

    assert both(found["b"], "preempted") == (0, 1)
    assert both(found["b"], "card_hours") == (24, 32)
    assert both(found["b"], "longest_wait_s") == (0, HOUR)
    assert both(found["c"], "longest_wait_s") == (2 * HOUR, 0)


def test_a_victim_that_is_spared_takes_the_duration_of_its_last_attempt(figures):
    rules = [modify_qos("vision", preempt_mode=2), modify_qos("speech", preempt_list=["vision"])]
    stopped = at(1, finish={"task": "b", "result": "STOPPED"})
    again = [at(2, started={"task": "b"}), at(5, finish={"task": "b"})]
    jobs = [rules, job("b", 8, 0, 0), job("c", 8, 1, None, 2, qos="speech"), [stopped, *again]]
    found = figures(jobs, [gpu_node("n2")])

    assert (both(found["b"], "preempted"), both(found["b"], "card_hours")) == ((1, 0), (32, 24))
    assert both(found["total"], "card_utilisation") == (1, 32 / 80)


@pytest.mark.parametrize("hours", [0, 0.5], ids=["before-any-ran", "while-one-runs"])
def test_a_task_that_never_runs_gains_nothing_by_not_being_stopped(run, figures, hours):
    rules = [modify_qos("vision", preempt_mode=2), modify_qos("speech", preempt_list=["vision"])]
    stopped = at(1, finish={"task": "b", "result": "STOPPED"})
    again = [at(2, started={"task": "b"}), at(5, finish={"task": "b"})]
    jobs = [rules, job("b", 8, 0, 0), job("c", 8, 1, None, 2, qos="speech"), [stopped, *again]]
    jobs = [list(each) for each in (*jobs, job("d", 8, 5, timeLimitSeconds=HOUR), [at(8, tick={})])]
    change = [at(hours, removeNode={"name": "n1"}) if hours else Event(removeNode={"name": "n1"})]
    found = figures(jobs, change)

    assert (both(found["b"], "preempted"), both(found["d"], "timed_out")) == ((1, 0), (1, 0))
    assert {row["verdict"] for row in (found["total"], *found["qos"], *found["users"])} == {"loses"}
    assert "fewer" not in run(jobs, change).stdout


def test_a_task_that_only_now_runs_loses_nothing_by_timing_out(figures):
    jobs = [job("wide", 16, 0, timeLimitSeconds=HOUR), [at(3, tick={})]]
    found = figures(jobs, [Event(node=node("n2", 64, cards=[card()] * 16))])
    assert (both(found["wide"], "timed_out"), found["wide"]["verdict"]) == ((0, 1), "gains")


def test_a_cancel_moves_with_a_task_that_ran_and_stays_for_one_that_waited(figures):
    jobs = [
        job("a", 8, 0, 0, 2),
        job("b", 8, 0, None, 3, "cancel"),
        job("c", 8, 0, None, 1, "cancel"),
    ]
    found = figures(jobs, [gpu_node("n2"), gpu_node("n3")])
    assert (both(found["b"], "card_hours"), both(found["c"], "card_hours")) == ((8, 8), (0, 8))
    assert both(found["b"], "longest_wait_s") == (2 * HOUR, 0)


def test_a_task_of_unknown_duration_runs_to_its_time_limit_or_for_good(figures):
    jobs = [job("a", 8, 0, 0), job("b", 4, 0, timeLimitSeconds=HOUR), job("c", 4, 0)]
    found = figures([*jobs, [at(5, tick={})]], [gpu_node("n2")])

    assert [found[name]["after"]["card_hours"] for name in "abc"] == [40, 4, 20]
    assert (both(found["c"], "still_waiting"), found["unknown_durations"]) == ((1, 0), 3)


def test_the_change_outlasts_what_the_log_says_later(figures):
    later = [at(0.5, gpu_node()), at(0.5, cards_limit(8)), at(0.5, settings={"maxTasks": 9})]
    jobs = [*map(list, three_jobs()), later]

    assert both(figures(jobs, [cards_limit(4)])["b"], "longest_wait_s") == (0, 2 * HOUR)
    assert both(figures(jobs, [], "--max-tasks=2")["c"], "rejected") == (0, 1)
    assert figures(jobs, [Event(removeNode={"name": "n1"})])["total"]["after"]["still_waiting"] == 3


def test_an_added_node_keeps_its_lease(figures):
    reports = [at(tenth / 10, gpu_node()) for tenth in range(40)]
    jobs = [[Event(settings={"nodeSilentSeconds": 600})], reports, *three_jobs()]
    assert both(figures(jobs, [gpu_node("n2")])["c"], "longest_wait_s") == (HOUR, 0)


def test_a_period_begins_with_the_tasks_then_running(figures):
    # At 0:30 both run already, so the new limit stops neither.
    found = figures(
        three_jobs(), [cards_limit(4)], "--since=2026-01-01T00:30", "--until=2026-01-01T03:00"
    )
    assert (found["different"], found["vision"]["after"]["card_hours"]) == (
        False,
        4 * 1.5 + 4 * 2.5,
    )


def test_a_policy_is_a_change(figures):
    # Spread out, a and b leave no node whole for c.
    jobs = [[gpu_node("n2")], job("a", 4, 0, 0, 2), job("b", 4, 0, 0, 3), job("c", 8, 1, 1, 4)]
    assert both(figures(jobs, [], "--policy=least-allocated")["c"], "longest_wait_s") == (0, HOUR)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (cards_limit(4, "visoin"), "no QoS with the Name 'visoin'"),
        (Event(removeNode={"name": "n9"}), "the node 'n9'; the log has none"),
        (Event(finish={"task": "a"}), "line 1: A change holds the events"),
        (Event(settings={"policy": "best"}), "no policy 'best'"),
        (at(9, cards_limit(4)), "after the period's end"),
    ],
)
def test_a_change_that_cannot_be_made_is_an_error(run, change, fault):
    result = run(three_jobs(), [change])
    assert (result.exit_code, result.stdout) == (2, "")
    assert fault in result.stderr


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_the_report_and_it_needs_no_other_file(run, tmp_path):
    user = '</td><script>alert(1)</script><img src=x onerror="y">[red]{{ 7*7 }}'
    jobs = [job("a", 4, 0, 0, 2, user="\x1b[2J"), job("b", 4, 0, 0, 3, user=user)]
    result = run(jobs, [cards_limit(4)], "--html", tmp_path / "report.html")

    page = Page((tmp_path / "report.html").read_text())
    assert user in page.texts
    assert "polyline" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert user in result.stdout
    assert "\x1b" not in result.stdout


def test_the_manual_shows_what_its_example_prints(cli, tmp_path):
    folder, log = ROOT / "examples" / "history", tmp_path / "days.jsonl"
    log.write_text(cli("import", *sorted(folder.glob("*.txt"))).stdout)
    why = cli("why", "4012", "--log", log, "--at", "2026-03-02T11:10").stdout
    tables = cli("whatif", log, "--change", folder / "more-for-vision.jsonl").stdout

    manual = (ROOT / "docs" / "replay.md").read_text()
    assert why in manual
    assert tables.split("\n\n")[1] in manual


def test_a_guarantee_in_the_change_holds_against_the_logs_own_accounts(run):
    later = [at(0.5, account={"name": "ears"})]
    jobs = job("hog", 8, 0, 0, 4), later, job("small", 2, 1, 4, 5, account="ears")
    change = [Event(account={"name": "ears", "guarantee": "gres/gpu=2"})]
    rows = json.loads(run(jobs, change, "--json").stdout)["accounts"]
    assert [(row["name"], row["verdict"]) for row in rows] == [("", "loses"), ("ears", "gains")]
    assert rows[1]["added_wait_s"] == -3 * HOUR
    orphan = [Event(account={"name": "ears", "parent": "nobody"})]
    assert "'nobody' is no account" in run(jobs, orphan).stderr
