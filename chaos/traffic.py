"""Submitters, executors and an operator, as one client that reacts to the replies.

Tasks with a command run on the hosts. It plays the executor of the others, on listed nodes.
"""

import time

from chaos.hosts import USERS
from harness.events import add_qos, card, modify_qos, node, request, task
from rackfit_proto import Event, ServerReply, State

CORRELATION_ID = "kafka_correlationId"
# How many changes had been answered when a request was sent. It must see all of those.
CHANGES_SEEN = "chaos-changes-seen"
FORGED = "chaos-forged"
QOS_NAMES = "low", "middle", "high"
ACCOUNTS = "ant", "bee"
HOSTS_QOS = "spot", "urgent"  # Their limits are wide, so that the hosts are kept busy.
ACCOUNT_TASKS = 80  # The most that each may have on nodes.
HOLDING = State.PLACED, State.RUNNING, State.STOPPING
MOST_LIVE, MOST_ON_HOSTS, MOST_UNANSWERED = 150, 30, 400
PATIENCE_S = 180


def fleet():
    def cards(number):
        slices = [{"profile": "1g.10gb", "uuid": f"MIG-n{number}-{each}"} for each in range(3)]
        first = card("a100", "80Gi", slices=slices if number % 4 == 1 else [])
        return [first, *[card("a100", "80Gi")] * 3] if number % 2 else [card("t4")] * 4

    labels = ({"kind": "listed", "rack": f"r{number // 6}"} for number in range(24))
    return [node(f"n{n}", 32, 256, cards(n), labels=each) for n, each in enumerate(labels)]


class Traffic:
    def __init__(self, client, rng, keys, hosts):
        self.requests = self.changes = self.heard_at = 0
        self._client, self._rng, self._keys, self._hosts = client, rng, keys, hosts
        self._results = client.reader(f"{client.topic_prefix}.qos-results")
        self._unanswered, self._changes_seen, self._reported_at = set(), 0, 0
        self._live, self._on_hosts, self._recent = {}, {}, []  # Of names.
        self._holding = {}  # By task on listed nodes: its latest reply, until that is acted on.
        self._fleet = fleet()
        self._report_nodes()
        for priority, name in enumerate(QOS_NAMES):
            victims = QOS_NAMES[:1] if name == "high" else ()
            terms = {"priority": priority, "Grace_time": 2 * (name == "middle")}
            self._change(add_qos(name, preempt_list=victims, **terms, **self._limits()))
        for priority, name in enumerate(HOSTS_QOS):
            wide = self._limits() | {"Grp_cpus": 99, "Max_jobs_pu": 99}
            terms = {
                "priority": 5 + priority,
                "Grace_time": 1,
                "preempt_list": HOSTS_QOS[:priority],
            }
            self._change(add_qos(name, **terms, **wide))
        for name in ACCOUNTS:
            limits = {"GrpJobs": str(ACCOUNT_TASKS)}
            self._change(
                Event(account={"name": name, "guarantee": "gres/gpu=45", "limits": limits})
            )
        self._produce(f"{client.prefix}.reservations", Event(topology={"levels": ["rack"]}), {})
        self.wait_for_answers()

    def send(self, count, rate):
        started = time.monotonic()
        for number in range(count):
            if number % 10 == 0:
                self._listen(max(started + (number + 10) / rate - time.monotonic(), 0))
            if len(self._unanswered) < MOST_UNANSWERED:
                self._send_one()

    def wait_for_answers(self):
        deadline = time.monotonic() + PATIENCE_S
        while self._unanswered or self._changes_seen < self.changes:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{len(self._unanswered)} requests got no answer")
            self._listen(0.05)

    def wait_for_all_before(self):
        """The agents' requests too."""
        self._request(Event(status={"task": ""}), "olga")
        self.wait_for_answers()

    def end_all_tasks(self):
        deadline = time.monotonic() + PATIENCE_S
        self.wait_for_answers()
        while self._live:
            assert time.monotonic() < deadline, f"{list(self._live)[:5]} do not end"
            for name in list(self._live):
                self._request(Event(cancel={"task": name}), "olga")
                if name in self._holding:
                    self._request(Event(finish={"task": name}), "agent")
            self.wait_for_answers()
            self._listen(1)

    def _send_one(self):
        rng, roll = self._rng, self._rng.random()
        if roll < 0.005:
            self._change(modify_qos(rng.choice(QOS_NAMES), **self._limits()))
        elif roll < 0.007:
            self._reserve()
        elif not self._live or (roll < 0.35 and len(self._live) < MOST_LIVE):
            self._submit()
        elif roll < 0.9 and self._holding:
            reply = self._holding.pop(rng.choice(list(self._holding)))
            report = {"task": reply.task, "attempt": reply.attempt}
            if reply.state == State.PLACED and roll < 0.8:
                self._request(Event(started=report), "agent")
            else:
                self._request(Event(finish={**report, "result": int(rng.random() < 0.15)}), "agent")
        elif roll > 0.995:
            self._request(Event(cancel={"task": rng.choice(list(self._live))}), FORGED)
        else:
            kind = rng.choice(["cancel", "cancel", "requeue", "hold", "release", *["status"] * 5])
            kind = kind if roll > 0.9 else "status"
            self._request(Event(**{kind: {"task": rng.choice(list(self._live))}}), "olga")

    def _submit(self):
        rng, name = self._rng, f"task-{self.requests}"
        asks = None, {"count": 1}, {"count": 2}, {"milli": 300}, {"milli": 600}
        wanted = task(
            name,
            rng.choice([1, 2, 6]),
            rng.choice([2, 16]),
            qos=rng.choice(QOS_NAMES),
            user=f"user-{rng.randrange(10)}",
            # One team after the other is busy, so each borrows, and then has to give back.
            account=ACCOUNTS[(self.requests // 1500 + (rng.random() < 0.1)) % 2],
            gpu=rng.choice([*asks, {"count": 1, "profile": "1g.10gb"}]),
            members=rng.choice([1, 1, 1, 2]),
            timeLimitSeconds=rng.choice([0, 0, 3, 30]),
            retries=rng.choice([0, 0, 1]),
            matchLabels={"kind": "listed"},
        )
        if rng.random() < 0.4 and len(self._on_hosts) < MOST_ON_HOSTS:
            self._send_to_hosts(wanted)
        elif wanted.members > 1 and rng.random() < 0.5:
            wanted.topology.required = "rack"
        elif rng.random() < 0.1:
            wanted.gpu.CopyFrom(type(wanted.gpu)(count=4))
        if rng.random() < 0.05:
            wanted.array.count, wanted.array.maxRunning = 4, rng.choice([0, 2])
        if self._recent and rng.random() < 0.1:
            wanted.after.add(task=rng.choice(self._recent), on=rng.randrange(4))
        self._live[name], self._recent = None, [*self._recent[-20:], name]
        self._request(Event(submit=request(wanted)), "portal")

    def _send_to_hosts(self, wanted):
        rng = self._rng
        wanted.user, wanted.matchLabels["kind"] = rng.choice(USERS), "host"
        wanted.qos = rng.choices(HOSTS_QOS, [4, 1])[0]
        wanted.requestedResource.milliCPU, self._on_hosts[wanted.name] = 1000, None
        wanted.command[:] = self._hosts.command(
            shares_card=bool(wanted.gpu.milli),
            seconds=rng.choice([0, 0.2, 0.2, 0.5, 0.5, 1, 2, 12]),
            status=rng.choice([0, 0, 0, 3]),
            stubborn=rng.random() < 0.2,
        )

    def _reserve(self):
        rng, now_s = self._rng, int(time.time())
        window = {"start": {"seconds": now_s + 2}, "end": {"seconds": now_s + rng.choice([5, 60])}}
        nodes = [each.name for each in rng.sample(self._fleet, 2)]
        event = Event(reservation={"name": rng.choice(["one", "other"]), "nodes": nodes, **window})
        self._produce(f"{self._client.prefix}.reservations", event, {})

    def _limits(self):
        """The description numbers the change, so the checker knows it in the journal."""
        rng = self._rng
        return {
            "Description": str(self.changes + 1),
            "Grp_cpus": rng.randrange(60, 300),
            "Max_jobs_pu": rng.randrange(3, 12),
            "Grp_tres": {"gres/gpu": rng.randrange(25, 70)},
        }

    def _request(self, event, sender):
        correlation_id = b"%d" % self.requests
        self.requests += 1
        self._unanswered.add(correlation_id)
        headers = {
            CORRELATION_ID: correlation_id,
            CHANGES_SEEN: str(self._changes_seen),
            "rackfit-type": "event",
            "authorization": f"Bearer {self._keys.tokens.get(sender, self._keys.forged)}",
        }
        headers |= {FORGED: "yes"} if sender == FORGED else {}
        self._produce(f"{self._client.prefix}.requests", event, headers)

    def _change(self, event):
        self.changes += 1
        topic = f"{self._client.topic_prefix}.qos-changes"
        self._produce(topic, event, {CORRELATION_ID: str(self.changes)})

    def _report_nodes(self):
        self._reported_at = time.monotonic()
        for each in self._fleet:
            self._produce(f"{self._client.prefix}.nodes", each, {}, each.name)

    def _produce(self, topic, message, headers, key=None):
        def check_delivery(error, _record):
            assert error is None, error

        value = message.SerializeToString()
        self._client.producer.produce(
            topic, value, key, headers=headers, on_delivery=check_delivery
        )

    def _listen(self, wait_s):
        if time.monotonic() > self._reported_at + 2:
            self._report_nodes()
        self._client.producer.poll(0)
        self._changes_seen += len(self._results.poll(0))
        for record in self._client.replies.poll(wait_s):
            self.heard_at = time.monotonic()
            self._unanswered.discard(dict(record.headers() or ()).get(CORRELATION_ID))
            self._see(ServerReply.FromString(record.value()))

    def _see(self, reply):
        if reply.state == State.DENIED:  # If it was a submit, a later answer says it is unknown.
            return
        self._holding.pop(reply.task, None)
        if reply.state in HOLDING and reply.placements and not reply.request.command:
            self._holding[reply.task] = reply
        if reply.state in (*HOLDING, State.QUEUED):
            self._live[reply.task] = None
        else:
            self._live.pop(reply.task, None)
            self._on_hosts.pop(reply.task, None)
