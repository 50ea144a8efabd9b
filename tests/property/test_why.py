"""Every fix is carried out here as a person would, on a pool replayed from its first event."""

import random
from collections import Counter

from harness.events import add_qos, request
from rackfit.formats import taint_words
from rackfit.sacctmgr import fields
from rackfit.why import explain, explain_unsent, explanation_text
from rackfit_proto import Event, State, Task
from tests.property.traffic import random_task, traffic_between_teams
from tests.support.replays import replayed, timed_traffic
from tests.support.sizes import sized

SEEDS = *range(9), 14, 17
TASKS_EACH = 4


def change_task(task, step, value):
    owner = task.gpu if step.field.startswith("gpu.") else task
    field = step.field.removeprefix("gpu.")
    if field in ("milliCPU", "memory", "storage"):
        setattr(task.requestedResource, field, value)
    elif field == "extendedResources":
        task.extendedResources[step.key] = f"{value}m"
    elif field == "models":
        task.gpu.models.append(step.key)
    elif field == "profile":
        task.gpu.profile = step.key
    elif field == "topology.required" and step.key:
        task.topology.required = step.key
    elif field == "tolerations":
        (taint,) = taint_words.taints([step.key])
        task.tolerations.add(key=taint.key, value=taint.value, effect=taint.effect)
    elif step.key:
        del getattr(task, field)[step.key]
    elif value is None:
        owner.ClearField(field)
    else:
        if field == "milli":
            task.gpu.count = 0
        setattr(owner, field, value)


def qos_event(name, changes):
    if changes[0][0].field == "Name":
        return add_qos(name)
    words = []
    for step, value in changes:
        if step.field == "UsageThreshold":
            value /= 1000
        words.append(
            (step.field, "=", f"{step.key}={value}" if "TRES" in step.field else f"{value}")
        )
    change = fields.change_from(name, words)
    fields.override_maps(change)
    return Event(modifyQos={"slurmdb_qos_rec": change})


def account_event(engine, user, step, value):
    name, setting = step.field.split(":")
    event = Event(accountPublished=engine.view.accounts.path(name)[0])
    account = event.accountPublished

    def changed(text):
        others = [each for each in text.split(",") if each and not each.startswith(f"{step.key}=")]
        return str(value) if step.key == "job" else ",".join([*others, f"{step.key}={value}"])

    if setting == "guarantee":
        account.guarantee = changed(account.guarantee)
    else:
        own = (m for m in account.members if m.user == user and setting in m.limits)
        owner = next(own, account)
        owner.limits[setting] = changed(owner.limits[setting])
    return event


def is_placed(events, original, changes, *, sent):
    engine, task = replayed(events), Task.FromString(original.SerializeToString())
    engine.apply(Event(settings={"identity": False}))
    task.ClearField("after")  # What it waited for has come, and may be forgotten.
    task.ClearField("array")
    by_target = {"task": [], "qos": [], "account": [], "pool": []}
    for step, value in changes:
        by_target[step.target].append((step, value))
    for step, value in by_target["task"]:
        change_task(task, step, value)
    if resent := by_target["task"] or not sent:
        engine.apply(Event(cancel={"task": task.name}))
        task.name = "again"
    outcomes = []
    for step, _ in by_target["pool"]:
        about = {"release": {"task": step.key}, "update": {"task": step.key, "nice": 0}}
        outcomes += engine.apply(Event(**{step.field: about.get(step.field, {"name": step.key})}))
    if by_target["qos"]:
        outcomes += engine.apply(qos_event(task.qos, by_target["qos"]))
        assert not any(outcome.qosResult.error for outcome in outcomes)
    for step, value in by_target["account"]:
        outcomes += engine.apply(account_event(engine, task.user, step, value))
    if resent:
        outcomes += engine.apply(Event(submit=request(task)))
    for reply in (each.reply for each in outcomes):
        if reply.state == State.STOPPING and reply.reason == "Reclaimed":
            engine.apply(Event(finish={"task": reply.task, "result": "STOPPED"}))
    return engine.apply(Event(status={"task": task.name}))[-1].reply.state == State.PLACED


def check(events, task, told):
    assert sum(group.count for group in told.nodes) == told.fleet_size
    assert task.name in explanation_text(told)
    for fix in told.fixes or ():
        changes = [(step, step.value) for step in fix.steps]
        assert is_placed(events, task, changes, sent=told.sent), fix
        for index, step in enumerate(fix.steps):
            less = [] if step.value is None else [(step, step.one_less)]
            nearly = [*changes[:index], *less, *changes[index + 1 :]]
            assert not is_placed(events, task, nearly, sent=told.sent), (fix, step)
            yield step.field


def test_every_fix_places_the_task_and_one_unit_less_does_not():
    fixed = Counter()
    for seed in SEEDS:
        rng = random.Random(seed)
        events = timed_traffic(rng, 70)
        pool = replayed(events).view
        before = pool.records()
        waiting = [pool.task(name) for name in sorted(pool.waiting_tasks())]
        print(f"seed {seed}")
        for each in rng.sample(waiting, min(len(waiting), TASKS_EACH)):
            fixed.update(check(events, Task.FromString(each.message), explain(pool, each.name)))
        unsent = random_task(rng, "unsent")
        fixed.update(check(events, unsent, explain_unsent(pool, unsent)))
        assert pool.records() == before
    print(fixed)
    assert fixed.total() > 30
    assert {"milliCPU", "members", "timeLimitSeconds", "GrpTRES"} <= fixed.keys()


def test_so_it_is_with_guarantees_and_the_limits_of_accounts():
    fixed = Counter()
    for seed in sized(SEEDS[4:8], SEEDS):
        rng = random.Random(seed)
        events = timed_traffic(rng, 80, traffic_between_teams)
        pool = replayed(events).view
        for each in map(pool.task, pool.waiting_tasks()[:TASKS_EACH]):
            fixed.update(check(events, Task.FromString(each.message), explain(pool, each.name)))
    assert {"guarantee", "GrpTRES"} <= {field.partition(":")[2] for field in fixed}
