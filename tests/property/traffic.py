"""Random traffic for a small, crowded pool."""

import random

from harness.events import GIB, add_qos, card, modify_qos, node, request, task
from rackfit_proto import Event, qos
from rackfit_proto.accounts import PARENT_SHARES
from tests.property.executor_traffic import with_details
from tests.property.topology_traffic import with_topology
from tests.property.workflow_traffic import in_workflows

QOS_NAMES = "normal", "a", "b"
NODE_NAMES = "n1", "n2", "n3", "n4"
SIZES = {"t4": "16Gi", "a100": "40Gi"}
PRODUCTS = {"t4": "Tesla T4", "a100": ""}
ACCOUNT_NAMES = "lab", "ant", "bee", "cat", "dog"
GUARANTEES = (
    "",
    "gres/gpu=2",
    "gres/gpu=4",
    "gres/gpu:t4=2",
    "gres/gpu:a100=1,cpu=4",
    "cpu=6,mem=16G",
)
ACCOUNT_LIMITS = {
    "GrpTRES": ("cpu=8", "gres/gpu=3", "gres/gpu=5", "node=2", "gres/gpu:t4=2"),
    "GrpJobs": ("3", "6"),
    "GrpSubmitJobs": ("20",),
    "GrpTRESMins": ("cpu=100", "gres/gpu=30"),
    "GrpTRESRunMins": ("cpu=40",),
    "MaxJobs": ("2",),
    "MaxTRES": ("cpu=4", "gres/gpu=2"),
    "MaxWall": ("5", "10"),
}
LIMIT_VALUES = {
    "Grp_jobs": (0, 2, 5),
    "Grp_submit_jobs": (6, 20),
    "Grp_wall": (3, 30),
    "Grp_cpus": (3, 8),
    "Grp_mem": (8192, 30000),
    "Grp_nodes": (1, 2),
    "Grp_cpu_mins": (10, 100),
    "Grp_cpu_run_mins": (8, 30),
    "Max_wall_pj": (2, 10),
    "Max_cpus_pj": (2, 6),
    "Max_nodes_pj": (1, 2),
    "Max_cpu_mins_pj": (5, 30),
    "Max_jobs_pu": (1, 3),
    "Max_submit_jobs_pu": (3, 8),
    "Max_cpus_pu": (2, 5),
    "Max_nodes_pu": (1, 2),
    "Max_cpu_run_mins_pu": (6, 20),
}


def random_node(rng, name):
    # The model follows the index, so that what a running task is charged for stays known.
    models = {"n1": ["t4"] * 4, "n2": ["a100"] * 2, "n3": ["t4", "a100"] * 2, "n4": []}[name]
    models = models[: rng.choice([1, 4, 4])]
    return node(
        name,
        rng.choice([4, 8, 12]),
        rng.choice([16, 64]),
        [card(model, SIZES[model]) | {"product": PRODUCTS[model]} for model in models],
        requestedResource={"milliCPU": rng.choice([0, 0, 1500])},
        unschedulable=rng.random() < 0.1,
        labels={"rack": rng.choice("xy")},
        extendedResources={"licence": rng.choice(["0", "2"])},
        annotations={
            "volcano.sh/gpu-unhealthy-ids": rng.choice(["", "", "1"]),
            "volcano.sh/oversubscription": rng.choice(["true", "false"]),
            "volcano.sh/oversubscription-cpu": rng.choice(["1000", "3000"]),
            "volcano.sh/oversubscription-memory": str(4 * GIB),
            "volcano.sh/offline-job-evicting": rng.choice(["false", "false", "true"]),
        },
        numa=[
            {
                "id": zone,
                "milliCPU": rng.choice([2000, 4000]),
                "memory": 12 * GIB,
                "gpus": [2 * zone, 2 * zone + 1],
            }
            for zone in range(rng.choice([0, 2, 3]))
        ],
        reportSeconds=rng.choice([0] * 7 + [150]),
        cardsInUse=[{"index": 0, "milli": 250}] * (rng.random() < 0.2),
    )


def random_task(rng, name):
    def maybe(chance, *values):
        return rng.choice(values) if rng.random() < chance else None

    gpu = maybe(
        0.5, {"count": 1}, {"count": 2}, {"milli": 300}, {"milli": 700}, {"memoryMiB": 5000}
    )
    return task(
        name,
        rng.choice([0, 0.5, 1, 2, 4]),
        rng.choice([0, 2, 8]),
        user=rng.choice(["", "u1", "u2"]),
        qos=rng.choice(QOS_NAMES),
        timeLimitSeconds=rng.choice([0, 45, 120, 600]),
        gpu=gpu and {**gpu, "models": maybe(0.3, ["T4"], ["tesla t4"], ["a100"], ["t4", "a100"])},
        members=maybe(0.25, 2, 3),
        distinctNodes=maybe(0.3, True),
        sameLabel=maybe(0.1, "rack"),
        nodeName=maybe(0.05, *NODE_NAMES),
        matchLabels=maybe(0.1, {"rack": "x"}),
        extendedResources=maybe(0.1, {"licence": "1"}, {"licence": "500m"}),
        maxWaitSeconds=maybe(0.1, 20, 300),
        noWait=maybe(0.1, True),
        annotations={
            "volcano.sh/qos-level": maybe(0.25, "BE", "-1") or "LS",
            "volcano.sh/numa-topology-policy": maybe(
                0.3, "best-effort", "restricted", "single-numa-node"
            )
            or "none",
        },
    )


def random_limits(rng):
    fields = {
        field: rng.choice([*LIMIT_VALUES[field], qos.infinite(field), qos.infinite(field)])
        for field in rng.sample(sorted(LIMIT_VALUES), 2)
    }
    field = rng.choice(sorted(qos.MAP_FIELDS.values()))
    key = rng.choice(["gres/gpu", "gres/gpu:t4", "gres/gpu:a100"] * 2 + ["gres/gpu:tesla t4"])
    fields[field] = {key: rng.choice([1, 2, 9, qos.INFINITE64])}
    extras = {
        "priority": rng.randrange(3),
        "usage_factor": rng.choice([0, 0.5, 1, 2]),
        "usage_thres": rng.choice([0.2, 0.5, 0.7]),
        "Flags": rng.choice([0, 0x8, 0x40, 0x100, 0x200, 0x10]),
        "preempt_mode": rng.choice([0, 1, 2, 8]),
        "Grace_time": rng.choice([0, 0, 15]),
        "preempt_exempt_time": rng.choice([0, 0, 20]),
        "reset_usage": True,
    }
    return fields | {key: value for key, value in extras.items() if rng.random() < 0.25}


def random_account(rng, name):
    """Its parent comes before it in `ACCOUNT_NAMES`, mostly."""

    def limits(chance):
        return {k: rng.choice(each) for k, each in ACCOUNT_LIMITS.items() if rng.random() < chance}

    members = [
        {"user": user, "shares": rng.choice([1, 5, PARENT_SHARES]), "limits": limits(0.04)}
        for user in rng.sample(["u1", "u2"], rng.choice([0, 0, 0, 1, 2]))
    ]
    return {
        "name": name,
        "parent": rng.choice(
            ["", *ACCOUNT_NAMES[: ACCOUNT_NAMES.index(name) + (rng.random() < 0.1) * 2]]
        ),
        "limits": limits(0.07),
        "members": members,
        "coordinators": ["u3"] * (name in ("lab", "cat")),
        "shares": rng.choice([1, 1, 3, 0, PARENT_SHARES]),
        "qos": rng.choice([[]] * 7 + [["normal", "a"]]),
        "guarantee": rng.choice(GUARANTEES),
    }


def account_event(rng):
    name = rng.choice(ACCOUNT_NAMES)
    return rng.choice(
        [
            *[Event(account=random_account(rng, name))] * 8,
            Event(removeAccount={"name": name}),
            Event(accountPublished=random_account(rng, "lab")),
            Event(accountWithdrawn=ACCOUNT_NAMES[-1]),
        ]
    )


def into_an_account(rng, event):
    for wanted in event.submit.spec.task, event.adopt.task:
        if wanted.name and wanted.qos:
            wanted.account = rng.choice(["", *ACCOUNT_NAMES])
            wanted.neverBorrow = rng.random() < 0.08
    return event


def auditable(event):
    """Less what replies do not show: which seat a lease lost, and whose lent CPU a victim gave."""
    if event.HasField("settings"):
        event.settings.nodeLostSeconds = 0
    if event.HasField("node"):
        event.node.reportSeconds = 0
    for wanted in event.submit.spec.task, event.adopt.task:
        if wanted.name and wanted.qos != "normal":
            wanted.annotations.pop("volcano.sh/qos-level")
    return event


def rare_event(rng, name):
    wanted, record = random_task(rng, name), {"Name": "b", "Id": 9, "Grp_cpus": rng.choice([4, 9])}
    placements = [{"node": rng.choice(NODE_NAMES)} for _ in range(wanted.members or 1)]
    inline_nodes = [random_node(rng, each) for each in ("n1", "n3")]
    for each in inline_nodes:
        each.name = f"inline-{each.name}"
    unbooked = random_task(rng, name)
    unbooked.qos = ""
    return rng.choice(
        [
            *[Event(adopt={"task": wanted, "placements": placements})] * 5,
            *[Event(submit=request(wanted, inline_nodes))] * 4,
            Event(submit=request(unbooked, inline_nodes)),
            *[Event(tick={}), Event(activated={}), Event(qosPublished=record)] * 2,
            Event(qosWithdrawn="b"),
        ]
    )


def traffic(rng, length, accounts=None):
    """Pairs of the seconds that pass first, and an event. Pools differ in their features."""
    # These have a generator of their own, so that a seed gives the same other events either way.
    senders = random.Random(str(rng.getstate()))
    identity = senders.random() < 0.3
    yield from [(0, Event(settings={"identity": True}))] * identity
    events = _maybe_in_accounts(rng, length, accounts)
    layouts = random.Random(f"layouts {rng.getstate()}")
    events = with_topology(layouts, events) if layouts.random() < 0.4 else events
    backlogs = random.Random(f"backlogs {rng.getstate()}")
    events = with_details(random.Random(str(senders.getstate())), events)
    for pause, event in in_workflows(senders, events) if senders.random() < 0.5 else events:
        if backlogs.random() < 0.1:
            event.backlogSeconds = backlogs.choice([1, 20, 100])
        yield pause, with_sender(senders, event) if identity else event


def with_sender(rng, event):
    """Most often one who may send it."""
    if rng.random() < 0.75:
        event.by.user, event.by.roles[:] = rng.choice(["u1", "u2"]), ["operator"]
    elif rng.random() < 0.9:
        event.by.user = rng.choice(["u1", "u2", "u3"])
        event.by.roles[:] = rng.choice([[], [], ["frontend"], ["executor"]])
        event.by.nodes[:] = rng.sample(NODE_NAMES, rng.choice([0, 2]))
    return event


def _maybe_in_accounts(rng, length, accounts):
    if not (rng.random() < 0.5 if accounts is None else accounts):
        yield from _traffic(rng, length)
        return
    yield from ((0, Event(account=random_account(rng, name))) for name in ACCOUNT_NAMES)
    for pause, event in _traffic(rng, length):
        yield pause, into_an_account(rng, event)
        if rng.random() < 0.03:
            yield 0, account_event(rng)


def _traffic(rng, length):
    for name in NODE_NAMES:
        yield 0, Event(node=random_node(rng, name))
    for name, victims in ("a", ["normal"]), ("b", ["a", "normal"]):
        yield 0, add_qos(name, **random_limits(rng), preempt_list=victims[: rng.randrange(3)])
    yield (
        0,
        modify_qos("normal", preempt_mode=rng.choice([1, 2, 8]), Grace_time=rng.choice([0, 15])),
    )
    names, restarts_often = ["t0"], False
    for number in range(length):
        pause = rng.choice([0, 0, 0, 1, 7, 40]) if rng.random() < 0.995 else 50_000
        # Nobody starts most placements, so a long pause would take each back hundreds of times.
        pause = min(pause, 500) if restarts_often else pause
        roll, known = rng.random(), rng.choice(names[-25:])
        if rng.random() < 0.06:
            event = rare_event(rng, f"t{number}")
            names += [f"t{number}"] * (event.WhichOneof("kind") in ("adopt", "submit"))
        elif roll < 0.42:
            names.append(known if roll < 0.02 else f"t{number}")
            event = Event(submit=request(random_task(rng, names[-1])))
        elif roll < 0.44:
            event = Event(**{rng.choice(["hold", "release", "release"]): {"task": known}})
        elif roll < 0.45:
            mode = rng.choice(["OPEN", "OPEN", "OPEN", "CORDON", "DRAIN"])
            event = Event(nodeControl={"name": rng.choice(NODE_NAMES), "mode": mode})
        elif roll < 0.48:
            event = Event(
                finish={"task": known, "node": rng.choice(NODE_NAMES), "result": rng.randrange(3)}
            )
        elif roll < 0.83:
            kind = rng.choice(
                ["started", "started", "finish", "finish", "finish", "cancel", "status"]
            )
            event = Event(**{kind: {"task": known}})
        elif roll < 0.88:
            event = Event(node=random_node(rng, rng.choice(NODE_NAMES)))
        elif roll < 0.89:
            event = Event(removeNode={"name": rng.choice(NODE_NAMES)})
        elif roll < 0.96:
            change = rng.choice([modify_qos, modify_qos, add_qos])
            event = change(rng.choice(QOS_NAMES), **random_limits(rng))
        elif roll < 0.965:
            event = Event(deleteQos={"names": "b"})
        else:
            event = Event(settings=random_settings(rng))
            restarts_often = bool(event.settings.startSeconds)
        yield pause, event


def traffic_under_card_quotas(rng, length):
    """Few shapes and many users, under quotas of about what the cards could give."""

    def quotas():
        models = "gres/gpu:t4", "gres/gpu:a100"
        return {
            "Grp_tres": {"gres/gpu": rng.choice([4, 5, 6, 99])}
            | {key: rng.choice([1, 4, 99, 99]) for key in models},
            "Max_tres_pu": {key: rng.choice([1, 2, *[99] * 5]) for key in ("gres/gpu", *models)},
            "Grp_nodes": rng.choice([1, 2, 99, 99, 99]),
            "priority": rng.randrange(2),
        }

    def some_node(name):
        kinds = [card("t4", "16Gi"), card("a100", "40Gi"), card("a100", "80Gi")]
        cards = rng.choices(rng.sample(kinds, rng.choice([1, 1, 2])), k=rng.choice([2, 4]))
        return Event(node=node(name, 8, 64, cards))

    asks = None, {"count": 1}, {"count": 2}, {"milli": 300}, {"memoryMiB": 9000}
    asks += {"count": 2, "models": ["a100"]}, {"count": 4}
    yield from ((0, some_node(name)) for name in NODE_NAMES[:3])
    yield from ((0, add_qos(name, **quotas())) for name in "ab")
    yield 0, Event(settings={"fairShare": rng.random() < 0.5})
    names = []
    for number in range(length):
        roll = rng.random()
        if roll < 0.45 or not names:
            names.append(f"t{number}")
            wanted = task(names[-1], rng.choice([1, 3]), 2, gpu=rng.choice(asks))
            wanted.qos, wanted.user = rng.choice("aab"), f"u{rng.randrange(5)}"
            wanted.timeLimitSeconds = rng.choice([0, 60, 300])
            wanted.members = rng.choice([1, 1, 1, 1, 2, 3])
            event = Event(submit=request(wanted))
        elif roll < 0.96:
            event = Event(finish={"task": rng.choice(names[-40:])})
        elif roll < 0.98:
            event = some_node(rng.choice(NODE_NAMES))
        else:
            event = modify_qos(rng.choice("ab"), **quotas())
        yield rng.choice([0, 0, 3, 20]), event


def traffic_between_racks(rng, length):
    """Gangs and slices on a fleet of a few racks, with preemption, reclaim and a limit or two."""

    def some_node(number):
        labels = {"rack": f"r{number % 3}"}
        return Event(node=node(f"n{number}", 8, 64, [card("a100", "40Gi")] * 2, labels=labels))

    def events():
        yield from ((0, some_node(number)) for number in range(9))
        for name in ("ant", "bee") * (rng.random() < 0.5):
            yield 0, Event(account={"name": name, "guarantee": "gres/gpu=4"})
            accounts.append(name)
        yield 0, modify_qos("normal", preempt_mode=2, Grace_time=rng.choice([0, 15]))
        yield 0, add_qos("a", priority=1, preempt_list=["normal"])
        yield 0, add_qos("b", Max_nodes_pj=2, Grp_tres={"gres/gpu": rng.choice([2, 4])})
        for number in range(length):
            roll = rng.random()
            if roll < 0.4:
                wanted = task(
                    f"t{number}", rng.choice([1, 4]), gpu={"count": rng.choice([1, 1, 2])}
                )
                wanted.qos = rng.choice(["normal", "normal", "normal", "a", "b"])
                wanted.account, wanted.members = rng.choice(accounts), rng.choice([1, 1, 2, 3, 4])
                wanted.timeLimitSeconds = rng.choice([0, 60, 300])
                event = Event(submit=request(wanted))
            elif roll < 0.96:
                kind = rng.choice(["started", "finish", "finish", "finish", "cancel"])
                event = Event(**{kind: {"task": f"t{max(number - rng.randrange(30), 0)}"}})
            else:
                event = some_node(rng.randrange(9))
            yield rng.choice([0, 0, 3, 20]), event

    accounts = [""]
    return with_topology(rng, events())


def random_tree(rng):
    """Up to eight accounts, with guarantees of about what twelve cards could give."""
    guarantees = "", "gres/gpu=2", "gres/gpu=4", "gres/gpu:t4=2", "gres/gpu:a100=2,cpu=6", "cpu=8"
    limits = {"GrpTRES": "gres/gpu=6"}, {"GrpTRES": "cpu=14,gres/gpu:t4=4"}, {"GrpJobs": "5"}
    names = [f"team{number}" for number in range(rng.randint(2, 8))]
    return [
        {
            "name": name,
            "parent": rng.choice(["", *names[: min(index, 3)]]),
            "guarantee": rng.choice(guarantees),
            "limits": rng.choice([*limits, *[{}] * 5]),
            "shares": rng.choice([1, 1, 4]),
        }
        for index, name in enumerate(names)
    ]


def traffic_between_teams(rng, length):
    """A fixed tree on a full fleet, where one team after another wants its cards back."""
    tree = random_tree(rng)
    yield from ((0, Event(account=each)) for each in tree)
    for name, model in ("n1", "t4"), ("n2", "t4"), ("n3", "a100"):
        yield 0, Event(node=node(name, 12, 64, [card(model, SIZES[model])] * 4))
    # With these the pool is so large that it no longer searches before each borrowing.
    yield from ((0, Event(node=node(f"empty{n}", 0, 0))) for n in range(rng.choice([0, 0, 0, 130])))
    yield 0, modify_qos("normal", Grace_time=rng.choice([0, 15]))
    yield 0, add_qos("a", priority=1, preempt_list=["normal"] * (rng.random() < 0.3))
    yield 0, add_qos("b", usage_thres=0.6, Flags=qos.Flag.EnforceUsageThreshold)
    yield 0, Event(settings={"fairShare": rng.random() < 0.5})
    asks = None, {"count": 1}, {"count": 1}, {"count": 2}, {"milli": 500}, {"count": 4}
    asks += {"count": 1, "models": ["a100"]}, {"count": 2, "models": ["t4"]}
    names, busy = [], ""
    for number in range(length):
        roll = rng.random()
        if number % 12 == 0:
            busy = rng.choice(["", *(each["name"] for each in tree)])
        if roll < 0.35 or not names:
            names.append(f"t{number}")
            wanted = task(names[-1], rng.choice([1, 1, 3]), 2, gpu=rng.choice(asks))
            wanted.account = busy if rng.random() < 0.7 else rng.choice(tree)["name"]
            wanted.qos, wanted.user = rng.choice([*["normal"] * 8, "a", "b"]), rng.choice("uv")
            wanted.members, wanted.neverBorrow = rng.choice([1] * 6 + [2]), rng.random() < 0.05
            wanted.timeLimitSeconds = rng.choice([0, 0, 600])
            event = Event(submit=request(wanted))
        elif roll < 0.7:
            event = Event(started={"task": rng.choice(names[-10:])})
        else:
            event = Event(finish={"task": rng.choice(names[-30:]), "result": rng.choice([0, 2])})
        yield rng.choice([0, 0, 3, 20]), event


def random_settings(rng):
    return {
        "policy": rng.choice(
            ["least-fragmented", "least-fragmented", "least-allocated", "most-allocated", "pipego"]
        ),
        "safe": rng.random() < 0.3,
        "fairShare": rng.random() < 0.5,
        "halfLifeSeconds": rng.choice([0, 7200, 86400]),
        "cardWeight": rng.choice([1, 10]),
        "startSeconds": rng.choice([0, 0, 90]),
        "nodeSilentSeconds": (silent := rng.choice([0, 0, 0, 400])),
        "nodeLostSeconds": silent // 2,
        "defaultLeases": rng.random() < 0.7,
        "budgetPeriod": rng.choice(["", "", "daily"]),
        "requireAccount": rng.random() < 0.03,
        "rememberTasks": (remembered := rng.choice([5, 1000])),
        "maxUserTasks": 25 if remembered == 5 and silent else 0,
    }
