"""What executors and readers of output say, laid over other random traffic."""

from rackfit_proto import Event


def with_details(rng, events):
    for pause, event in events:
        if event.HasField("started") and rng.random() < 0.5:
            event.started.endpoint.host, event.started.endpoint.masterPort = "10.0.0.1", 20001
        elif event.HasField("finish") and rng.random() < 0.6:
            _add_exit(rng, event.finish)
        elif event.HasField("status") and rng.random() < 0.5:
            owner = rng.choice([{}, {}, {"user": "u1", "account": "cat"}])
            event = Event(readOutput={"task": event.status.task, "key": bytes(32), **owner})
        elif event.HasField("submit") and event.submit.spec.task.user == "u1":
            wanted = event.submit.spec.task
            wanted.env["SEED"], wanted.submitDir, wanted.port = "1", "/home/u1", True
        yield pause, event


def _add_exit(rng, report):
    if report.result == report.STOPPED and rng.random() < 0.5:
        report.result = report.EVICTED
    report.peakMemory, report.cpuMilliseconds = rng.randrange(1 << 30), rng.randrange(10**6)
    report.exit.member, report.exit.time.seconds = rng.randrange(3), rng.randrange(1, 9)
    if rng.random() < 0.3:
        report.exit.signal, report.exit.cause = 9, "out of memory"
    else:
        report.exit.code = 7 * (report.result != report.SUCCEEDED)
