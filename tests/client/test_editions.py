"""How often open pages are told to read their data again."""

from types import SimpleNamespace

from rackfit.web import editions


def ages(monkeypatch, work_s, writes_at=None, still_from=60):
    """Each second for a minute, of a pool that keeps changing. Each edition takes so much work."""
    follower, clock = SimpleNamespace(changed_ns=0, looked_s=0.0), SimpleNamespace()
    backend = SimpleNamespace(follower=follower, history=SimpleNamespace(end=0), writes=0)
    monkeypatch.setattr(editions, "time", clock)
    paced, found = editions.Editions(backend), []
    for second in range(60):
        clock.monotonic, follower.changed_ns = (
            lambda now=1000 + second: now,
            min(second, still_from),
        )
        backend.writes += second == writes_at
        found.append(paced.renew())
        follower.looked_s += work_s * (found[-1] == 0)
    return found


def test_a_pool_that_is_cheap_to_look_at_is_always_live(monkeypatch):
    assert set(ages(monkeypatch, 0.04)) == {0}


def test_a_costly_one_gets_its_share_of_the_time_and_never_grows_very_old(monkeypatch):
    paced = ages(monkeypatch, 0.25)
    assert paced[:8] == [0] * 8
    assert paced[20:].count(0) == 40 * 0.05 / 0.25
    assert max(ages(monkeypatch, 10)) <= 15


def test_a_change_through_the_server_shows_at_once(monkeypatch):
    assert (ages(monkeypatch, 10)[5], ages(monkeypatch, 10, writes_at=5)[5]) == (5, 0)


def test_a_pool_that_has_come_to_rest_is_shown_whatever_it_costs(monkeypatch):
    assert ages(monkeypatch, 10, still_from=3)[:6] == [0, 1, 2, 3, 0, 0]
