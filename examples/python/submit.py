"""Submit one task with plain confluent-kafka, and wait until it is placed.

python submit.py 127.0.0.1:9092 default my-task
"""

import sys
import time
import uuid

from confluent_kafka import Consumer, Producer, TopicPartition

from rackfit_proto import ServerReply, ServerRequest, State, Task

WAIT_S = 60


def submit(bootstrap, pool, task):
    """Its first reply that is not QUEUED."""
    kafka = {"bootstrap.servers": bootstrap}
    consumer = Consumer(
        {
            **kafka,
            "group.id": "rackfit-clients.example",  # The library needs one. It is never joined.
            "enable.auto.commit": False,
            "isolation.level": "read_committed",  # Or an aborted placement would be seen.
        }
    )
    # Find the end before sending, or the answer could come first.
    replies = TopicPartition(f"rackfit.{pool}.replies", 0)
    _, replies.offset = consumer.get_watermark_offsets(replies, WAIT_S)
    consumer.assign([replies])

    producer, correlation = Producer({**kafka, "enable.idempotence": True}), uuid.uuid4().bytes
    request = ServerRequest(spec={"task": task}).SerializeToString()
    producer.produce(
        f"rackfit.{pool}.requests", request, headers={"kafka_correlationId": correlation}
    )
    producer.flush(WAIT_S)

    answered, deadline = False, time.monotonic() + WAIT_S
    try:
        while time.monotonic() < deadline:
            record = consumer.poll(1)
            if record is None or record.error() or record.key() != task.name.encode():
                continue
            # The answer has our header. Later changes have only the task's name as their key.
            answered = answered or ("kafka_correlationId", correlation) in (record.headers() or ())
            reply = ServerReply.FromString(record.value())
            if answered and reply.state != State.QUEUED:
                return reply
            if answered:
                print(f"{reply.task} waits: {reply.error}", flush=True)
    finally:
        consumer.close()
    sys.exit("It is not placed yet. Running this again is safe: the task is booked only once.")


if __name__ == "__main__":
    bootstrap, pool, name = sys.argv[1:]
    wanted = Task(name=name, requestedResource={"milliCPU": 500}, gpu={"count": 1})
    reply = submit(bootstrap, pool, wanted)
    if not reply.placements:
        sys.exit(f"{name} is {State.Name(reply.state)}: {reply.error}")
    print(f"{name} is on {reply.name}, cards {list(reply.placements[0].gpus)}")
