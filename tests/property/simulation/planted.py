"""Faults to plant in the product's code, one at a time, to show that the simulator can fail.

`python -m tests.property.simulation.planted` says how many seeds each takes to be found.
"""

import inspect
import textwrap
from contextlib import contextmanager

from rackfit.agent.executor import Executor
from rackfit_bus.deciding.decider import Decider
from rackfit_bus.deciding.replica import Replica
from rackfit_placer import service as placer
from rackfit_placer.core.fleet.card_bookings import CardBookings
from rackfit_placer.core.handlers import task_events
from rackfit_placer.core.quota.scopes import Scope
from rackfit_placer.core.storage import task_records
from rackfit_qos.service import QosMachine
from tests.property.simulation.world import simulate

# Each is a function, some of its text, and what replaces that.
FAULTS = {
    "Leaders do not fence each other": (
        placer.placer_service,
        "transactional_id=pool.service_id",
        "transactional_id=object()",
    ),
    "A cut batch loses the rest of its requests": (
        Decider.decide,
        "for each in reversed(left)",
        "for each in ()",
    ),
    "A standby applies half of a transaction": (
        Replica.take_state,
        "self._unfinished[key] = record.value",
        "self._unfinished[key] = self.table[key] = record.value or b''",
    ),
    "A restore forgets which cards a task holds": (
        task_records._placement,
        "tuple(stored.cards[:])",
        "()",
    ),
    "A share of a card is booked at half": (
        CardBookings.book,
        "sign * need.milli",
        "sign * (need.milli // 2)",
    ),
    "A gang counts as half against the limits": (
        Scope.count,
        "sign * amount",
        "sign * (amount // charge.request.shape.members)",
    ),
    "A cancel needs no token": (
        task_events.answer_task_event,
        "denial(pool, kind, event)",
        "(kind != 'cancel' and denial(pool, kind, event))",
    ),
    "The pool's time follows a clock that jumps back": (
        placer.PlacerMachine._apply,
        "self._time.at(now_ns, self.placer.now_ns)",
        "now_ns",
    ),
    "The history drops every attempt but the first": (
        QosMachine._enter_attempt,
        "outbox.add(",
        "attempt.number > 1 or outbox.add(",
    ),
    "An agent launches beside processes that it has just killed": (
        Executor.save_and_launch,
        " and not self._dying",
        "",
    ),
}


@contextmanager
def planted(name):
    function, sound, faulty = FAULTS[name]
    source, code, made = textwrap.dedent(inspect.getsource(function)), function.__code__, {}
    assert sound in source, f"{function.__qualname__} no longer holds {sound!r}"
    exec(source.replace(sound, faulty), dict(function.__globals__), made)
    function.__code__ = made[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = code


def first_failure(name, seeds):
    """The first of the seeds that finds the fault, and what it said."""
    with planted(name):
        for seed in seeds:
            try:
                simulate(seed)
            except AssertionError as error:
                return seed, error
    return None


if __name__ == "__main__":
    for each in FAULTS:
        seed, error = first_failure(each, range(300)) or (-2, "not found")
        print(f"{seed + 1:3}  {each}: {str(error)[:70]}", flush=True)
