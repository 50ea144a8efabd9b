"""Mutated records, log lines, quantities and listings, under a cap on memory and on time.

Each may be refused with `InvalidInputError`. Anything else that it raises is a fault.
"""

import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from google.protobuf.descriptor import FieldDescriptor

from harness.events import START_S
from rackfit.formats.eventlog import json_line, read_log
from rackfit.importers import import_files
from rackfit.importers.listing import Options
from rackfit.replay.engine import Engine
from rackfit_bus.deciding.decider import Decider
from rackfit_bus.records import EVENT_HEADERS, Record
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.placer import TASK_EVENTS
from rackfit_placer.service import placer_service
from rackfit_proto import Settings
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.event_kinds import RESERVATION_EVENTS
from rackfit_proto.state_pb2 import Checkpoint
from rackfit_proto.units import SECOND_NS, quantity, whole_quantity
from rackfit_qos.service import qos_service
from tests.property.traffic import traffic
from tests.support import listings

MEMORY_BYTES = 2 << 30
CASE_CPU_S = 5
ROUND = 250  # Cases, after which the cores start again.
POOL = PoolTopics("default", "rackfit")
NUMBERS = (
    0,
    1,
    -1,
    1000,
    1025,
    2**31 - 1,
    2**32 - 2,
    2**32 - 1,
    2**53,
    2**63 - 1,
    -(2**63),
    2**64 - 1,
)
WORDS = (
    *("", " ", "-1", "1e999999999", "1e-999999999", "9" * 5000, "NaN", "inf", "1/0", "0x10", "١٢"),
    *("²", "1Ei", "9999999Ei", ".5m", "\0", "\u202e", "x" * 1100, "[" * 300, "{" * 300, "*a", "&a"),
    *('"', "'", "\\ud800", "null", "true", ",", "|", ":", "=", "\n", "\r", "\t", "n1", "normal"),
    *("nvidia.com/gpu", "volcano.sh/gpu-memory", "volcano.sh/gpu-number", "gres/gpu:t4", "- "),
)


def mutated_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, span = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 3, 20, len(data)])
        other = rng.randrange(len(data) + 1)
        new = rng.choice(
            [
                b"",
                rng.randbytes(1),
                rng.choice(WORDS).encode(),
                b"%d" % rng.choice(NUMBERS),
                data[other : other + 40],
            ]
        )
        data = data[:at] + new + data[at + span :]
    return data


def mutate_fields(rng, message):
    """Random bytes seldom parse, so most mutations keep the message's structure."""
    present = [field for field, _ in message.ListFields()]
    fields = present if present and rng.random() < 0.7 else message.DESCRIPTOR.fields
    if not fields:
        return
    field = rng.choice(list(fields))
    value, inner = getattr(message, field.name), field.message_type
    try:
        if inner and inner.GetOptions().map_entry:
            key = rng.choice([*sorted(value), rng.choice(WORDS)])
            value[key] = scalar(rng, inner.fields_by_name["value"])
        elif inner and field.is_repeated:
            mutate_fields(rng, rng.choice(value) if value and rng.random() < 0.7 else value.add())
        elif inner:
            mutate_fields(rng, value)
        elif field.is_repeated:
            value.append(scalar(rng, field))
        else:
            setattr(message, field.name, scalar(rng, field))
    except (ValueError, TypeError):
        pass  # The field's type cannot hold it.


def scalar(rng, field):
    if field.type == FieldDescriptor.TYPE_STRING:
        return rng.choice(WORDS)
    if field.type == FieldDescriptor.TYPE_DOUBLE:
        return rng.choice([float("nan"), float("inf"), -1.0, 1e308, 5e-324])
    return True if field.type == FieldDescriptor.TYPE_BOOL else rng.choice(NUMBERS)


def records(rng, _path):
    now_ns = START_S * SECOND_NS
    chosen = Settings(inlinePolicy=rng.choice(["pipego", "least-allocated"]), fairShare=True)
    placer, qos = (
        Decider(service, service.restore({}), Checkpoint(), lambda: now_ns, {})
        for service in (placer_service(POOL, chosen), qos_service(POOL.qos))
    )

    def decide(decider, topic, key, value, headers=()):
        record = Record(key, value, headers, topic.name, 0, 0)
        outbox, _ = decider.decide([record], {}, unheard=False)
        for published in outbox.records.get(POOL.qos.catalogue.name, ()):
            decide(placer, POOL.qos.catalogue, *published)
        if any("dead-letters" in name for name in outbox.records):
            raise InvalidInputError

    for number, (pause, event) in enumerate(traffic(rng, ROUND)):
        now_ns += min(pause, 100) * SECOND_NS
        kind = event.WhichOneof("kind")
        part = getattr(event, kind)
        if kind in TASK_EVENTS:
            route, message = (placer, POOL.requests, None), event
        elif kind in ("node", "nodeControl"):
            topic = POOL.nodes if kind == "node" else POOL.controls
            route, message = (placer, topic, part.name.encode()), part
        elif kind in RESERVATION_EVENTS:
            route, message = (placer, POOL.reservations, None), event
        else:
            route, message = (qos, POOL.qos.changes, None), event
        if (
            number < 7 and kind != "settings"
        ):  # The fleet and the catalogue, so that there is something to upset.
            decide(*route, message.SerializeToString(), EVENT_HEADERS)
        if by_field := rng.random() < 0.7:
            for _ in range(rng.choice([1, 2, 4])):
                mutate_fields(rng, event if isinstance(part, str) else part)
        value = message.SerializeToString(deterministic=True)
        value = value if by_field else mutated_bytes(rng, value)
        yield value, lambda route=route, value=value: decide(*route, value, EVENT_HEADERS)


def log_lines(rng, path):
    engine = Engine()
    for _, event in traffic(rng, ROUND):
        event.time.seconds = START_S
        path.write_bytes(line := mutated_bytes(rng, json_line(event).encode()))
        yield line, lambda: [engine.apply(each) for _, each in read_log(path)]


def quantities(rng, _path):
    for _ in range(ROUND):
        sample = rng.choice([b"500m", b"16Gi", b"1.5e3", b"+0.001k", b"12"])
        text = mutated_bytes(rng, sample).decode(errors="replace")
        yield text, lambda text=text: rng.choice([quantity, whole_quantity])("amount", text)


def listings_of_all_kinds(rng, path):
    for _ in range(ROUND):
        path.write_bytes(text := mutated_bytes(rng, rng.choice(listings.ALL).encode()))
        yield (
            text,
            lambda text=text: import_files(
                [path], Options("n", "8", "1Gi") if b"Tesla T4" in text else Options()
            ),
        )


def hang(*_):
    raise TimeoutError(f"one case took over {CASE_CPU_S} seconds of CPU")


def fuzz(count, seed):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, hang)
    rng, tally = random.Random(seed), Counter()
    kinds = records, records, log_lines, log_lines, quantities, quantities, listings_of_all_kinds
    with tempfile.TemporaryDirectory() as folder:
        while tally.total() < count:
            kind = rng.choice(kinds)
            for case, run in kind(rng, Path(folder, "case")):
                signal.setitimer(signal.ITIMER_PROF, CASE_CPU_S)
                try:
                    run()
                    tally[kind.__name__, "taken"] += 1
                except InvalidInputError:
                    tally[kind.__name__, "refused"] += 1
                except BaseException as error:
                    error.add_note(f"The case: {case[:3000]!r}")
                    error.add_note(f"To repeat it: python -m tests.property.fuzz {count} {seed}")
                    raise
    signal.setitimer(signal.ITIMER_PROF, 0)
    for (kind, outcome), number in sorted(tally.items()):
        print(number, kind, outcome)


if __name__ == "__main__":
    fuzz(*map(int, sys.argv[1:]))
