"""Dependencies, arrays, retries and reservations, laid over other random traffic."""

from harness.events import START_S
from rackfit_proto import Event
from rackfit_proto.arrays import element_names

_NODES = "n1", "n2", "n3", "n4"
_WINDOWS = "work", "class"


def in_workflows(rng, events):
    names, now_s = [], START_S
    for pause, event in events:
        now_s += pause
        kind = event.WhichOneof("kind")
        if kind == "submit" and not event.submit.spec.nodes:
            tie(rng, event.submit.spec.task, names, now_s)
        elif kind in ("started", "finish", "cancel", "hold", "release") and names:
            if rng.random() < 0.4:
                getattr(event, kind).task = rng.choice(names[-30:])
            if kind == "finish" and rng.random() < 0.25:
                event.finish.result = 1
        yield pause, event
        if names and rng.random() < 0.12:
            yield 0, workflow_event(rng, rng.choice(names[-30:]), now_s)


def tie(rng, wanted, names, now_s):
    """It adds the names that the task brings to `names`."""
    for _ in range(rng.choice([0, 0, 0, 1, 1, 2]) * bool(names)):
        wanted.after.add(task=rng.choice(names[-8:]), on=rng.choice([0, 1, 2, 2, 3, 3]))
    if rng.random() < 0.12:
        wanted.array.count, wanted.array.maxRunning = rng.choice([1, 3, 5]), rng.choice([0, 1, 2])
    if rng.random() < 0.08:
        wanted.notBefore.seconds = now_s + rng.choice([-5, 10, 100])
    if rng.random() < 0.2:
        wanted.retries, wanted.retryDelaySeconds = rng.choice([1, 2]), rng.choice([0, 20])
    wanted.nice = rng.choice([0, 0, 0, 0, 5, -1])
    wanted.reservation = "class" * (rng.random() < 0.06)
    names += [wanted.name, *element_names(wanted)]


def workflow_event(rng, name, now_s):
    start_s = now_s + rng.choice([-10, 30, 200, 900])
    window = {
        "name": (window_name := rng.choice(_WINDOWS)),
        "start": {"seconds": start_s},
        "end": {"seconds": start_s + rng.choice([40, 300])},
        "nodes": rng.sample(_NODES, rng.choice([1, 2])),
        "users": ["u1", "u2"] * (window_name == "class"),
    }
    settings = {"reserveDepth": rng.choice([1, 3, 16]), "cancelNeverSatisfied": rng.random() < 0.5}
    return rng.choice(
        [
            *[Event(requeue={"task": name})] * 3,
            Event(requeue={"task": name, "onlyOnNodes": True}),
            Event(update={"task": name, "nice": rng.choice([0, 3, 9])}),
            *[Event(update={"task": name, "timeLimitSeconds": rng.choice([0, 20, 200, 900])})] * 2,
            *[Event(reservation=window)] * 2,
            Event(removeReservation={"name": window_name}),
            Event(settings=settings),
        ]
    )
