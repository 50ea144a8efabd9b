"""The order of quotas, the search for tasks, a task's story and the plots' series."""

from rackfit.testing import Simulation
from rackfit.views.quota import quota_rows
from rackfit.views.task_story import earlier_attempts, story
from rackfit.views.tasks import Selection, TaskList
from rackfit.views.trends import HOUR_NS, use_trends, wait_trend
from rackfit_proto import Attempt, Finish
from rackfit_qos.core.ledger import Used


def test_the_quota_that_is_furthest_over_comes_first_and_an_unused_zero_is_empty():
    pool = Simulation()
    pool.add_node("n", cpus=64)
    for name, cpus in ("closed", 0), ("full", 4), ("over", 12), ("shut", 1):
        pool.set_qos(name, GrpTRES=f"cpu={cpus}")
        pool.submit(name, qos=name, cpus=cpus)
    pool.set_qos("over", GrpTRES="cpu=4")
    pool.set_qos("shut", GrpTRES="cpu=0")
    assert [(row.qos, row.fraction) for row in quota_rows(pool._engine.view)] == [
        ("over", 3),
        ("shut", 2),
        ("full", 1),
        ("closed", 0),
    ]


def test_a_word_that_is_a_whole_user_or_qos_matches_no_longer_one():
    pool = Simulation()
    for name in "lab", "lab2":
        pool.set_qos(name)
    pool.submit("one", user="al", qos="lab")
    pool.submit("eval", user="alice", qos="lab2")
    pool.submit("for-al", user="bob")

    def found(**selection):
        return [row.task for row in TaskList(pool._engine.view).page(Selection(**selection)).rows]

    assert (found(search="AL"), found(user="al")) == (["one", "for-al"], ["one"])
    assert (found(search="lab"), found(search="la")) == (["one"], ["one", "eval"])
    assert found(search="ali") == ["eval"]


def test_a_story_tells_which_dependencies_are_met_and_outlasts_the_task():
    pool = Simulation()
    pool.add_node("n")
    for name in "good", "bad", "slow":
        pool.submit(name, cpus=1)
    pool.submit("last", after=["good", "bad", "slow"], command=["true"], user="ann")
    pool.finish("good")
    pool.finish("bad", Finish.FAILED)
    view = pool._engine.view
    assert [each["met"] for each in story(view, "last")["after"]] == [True, False, None]
    assert story(view, "slow")["dependants"] == ["last"]
    pool.cancel("last")
    ended = story(view, "last")
    assert (ended["command"], ended["user"], ended["state"]) == (["true"], "ann", "CANCELLED")
    assert (story(view, "slow")["dependants"], story(view, "none")) == ([], None)


def test_the_attempts_of_an_earlier_task_of_the_same_name_are_left_out():
    def users(present, *newest_first):
        attempts = (Attempt(number=number, user=user) for number, user in newest_first)
        return [(each["attempt"], each["user"]) for each in earlier_attempts(attempts, present)]

    history = (3, "new"), (2, "new"), (1, "new"), (2, "old"), (1, "old")
    assert users(3, *history) == [(1, "new"), (2, "new")]
    assert users(3, (2, "new"), (2, "old"), (1, "old")) == [(2, "new")]


def test_the_smallest_accounts_are_summed_and_each_keeps_its_place_in_both_plots():
    hour = 1000 * HOUR_NS
    totals = {(f"team-{n}", 11): Used(n * hour, 0, n * hour) for n in range(1, 8)}
    cards, cpus = use_trends(totals | {("cpu-only", 10): Used(100 * hour)}, range(10, 13))
    assert cards.times == [864000, 950400, 1036800]
    assert dict(cards.series) == {
        "cpu-only": [0, 0, 0],
        **{f"team-{n}": [0, n, 0] for n in range(4, 8)},
        None: [0, 1 + 2 + 3, 0],
    }
    assert cpus.series[0] == ("cpu-only", [100, 0, 0])


def test_waits_count_in_the_step_in_which_they_ended():
    def waited(seconds, until):
        return Attempt(queued={"seconds": until - seconds}, placed={"seconds": until})

    never_placed = Attempt(queued={"seconds": 3600})
    attempts = [*(waited(n, 3700) for n in range(1, 21)), waited(9000, 11000), never_placed]
    trend = wait_trend(attempts, HOUR_NS, 3 * HOUR_NS, HOUR_NS)
    assert dict(trend.series) == {"Median": [10.5, None, 9000], "95%": [19, None, 9000]}
