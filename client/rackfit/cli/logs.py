"""The commands that run, send, print and check logs of events."""

import dataclasses
import importlib
import json
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from rackfit.cli.errors import Status, with_kafka
from rackfit.cli.options import (
    AsJson,
    Log,
    PoolName,
    PoolOptions,
    Since,
    Timeout,
    Until,
    moment,
    option,
    period,
    with_cluster,
    with_pool_options,
)
from rackfit.plumbing.phrases import counted
from rackfit.plumbing.terminal import notice, say
from rackfit_proto import Event, Outcome, TaskRef
from rackfit_proto.errors import InvalidInputError, RackfitError

if TYPE_CHECKING:
    from rackfit.operations.verifying import Verdict
    from rackfit_bus.kafka.clients import Cluster

_NOUNS: Final = {
    "node": "node",
    "submit": "task",
    "reservation": "reservation",
    **dict.fromkeys(("addQos", "modifyQos", "deleteQos"), "QoS change"),
}


@with_pool_options
def replay(options: PoolOptions, log: Log, as_json: AsJson = False) -> None:
    """Run an event log through both services' logic, with no broker."""
    from rackfit.formats.eventlog import json_line, play_log
    from rackfit.replay.engine import Engine

    engine = Engine(options.settings())

    def play(take: Callable[[Outcome], object]) -> None:
        play_log(log, lambda event: [take(outcome) for outcome in engine.apply(event)])

    if as_json:
        play(lambda outcome: print(json_line(outcome)))
        return

    from rackfit.views.report import Report

    report = Report()
    play(report.add)
    for name in report.waiting():
        report.add(engine.apply(Event(status=TaskRef(task=name)))[-1])
    report.show()


@with_cluster
def send(
    cluster: "Cluster",
    log: Log,
    pool: PoolName = "default",
    as_json: AsJson = False,
    strict: Annotated[
        bool, option("--strict", "Exit with 5 if any event is refused, or any task not accepted.")
    ] = False,
    timeout: Timeout = 60,
) -> None:
    """Produce an event log to a live stack, and show the answers."""
    from rackfit.cli.qos import warn_of_models
    from rackfit.formats.eventlog import json_line, read_log
    from rackfit.live.sender import Sender, route
    from rackfit.plumbing.files import at_line
    from rackfit.views.report import Report
    from rackfit_bus.records import check_input
    from rackfit_proto.states import NOT_ACCEPTED

    topics = cluster.pool(pool)
    # The whole log is read first, so that a bad line sends nothing.
    events, sent = [], Counter[str]()
    for line, event in read_log(log):
        events.append(event)
        try:
            if routed := route(topics, event):
                check_input(routed[1])
                sent[_NOUNS.get(event.WhichOneof("kind") or "", "other event")] += 1
            else:
                kind = event.WhichOneof("kind") or "an empty event"
                notice(f"Line {line} is not sent: only a replay takes {kind}.")
        except InvalidInputError as error:
            raise at_line(log, line, error) from None

    async def run() -> int:
        report, refusals = Report(), 0
        async with Sender(cluster, topics, timeout) as sender:
            async for outcome in sender.send(enumerate(events, 1)):
                turned_down = outcome.HasField("reply") and outcome.reply.state in NOT_ACCEPTED
                refusals += bool(turned_down or outcome.refused or outcome.qosResult.error)
                if as_json:
                    print(json_line(outcome))
                else:
                    report.add(outcome)
            statuses = [(0, Event(status=TaskRef(task=name))) for name in report.waiting()]
            async for outcome in sender.send(statuses):
                report.add(outcome)
        if not as_json:
            notice(f"Sent {', '.join(counted(n, noun) for noun, n in sent.items()) or 'nothing'}.")
            report.show(even_if_empty=False)
        return refusals

    refusals = with_kafka(cluster, run())
    changes = (each for event in events for each in (event.addQos, event.modifyQos))
    warn_of_models(cluster, (change.slurmdb_qos_rec for change in changes))
    if strict and refusals:
        notice(f"rackfit: the services refused {counted(refusals, 'event')}.")
        raise typer.Exit(Status.CHECK_FAILED)


@with_cluster
def journal(
    cluster: "Cluster",
    pool: PoolName = "default",
    since: Since = None,
    until: Until = None,
    follow: Annotated[bool, option("--follow", "Go on printing events as they come.")] = False,
) -> None:
    """Print a pool's journal as an event log."""
    from rackfit.formats.eventlog import json_line
    from rackfit.live.journal import log_from, read_journal

    since_ns, until_ns = period(since, until)

    async def run() -> None:
        events = read_journal(cluster, cluster.pool(pool), since_ns, until_ns, follow=follow)
        async for event in log_from(events, since_ns or 0):
            print(json_line(event), flush=follow)

    with_kafka(cluster, run())


@with_cluster
def verify(
    cluster: "Cluster",
    pool: PoolName = "default",
    since: Since = None,
    as_json: AsJson = False,
) -> None:
    """Replay the journal, and compare it with the replies that were published."""

    from rackfit.operations import verifying

    work = verifying.verify(cluster, cluster.pool(pool), moment("--since", since))
    verdict = with_kafka(cluster, work)
    print(json.dumps(dataclasses.asdict(verdict)) if as_json else _verdict_text(verdict))
    if verdict.difference:
        raise typer.Exit(Status.FAILURE)
    if verdict.replies_gone and not verdict.replies_equal:
        raise RackfitError("The replies topic holds none of these replies, so nothing is verified.")


def _verdict_text(verdict: "Verdict") -> str:

    lines = [
        f"Replayed {verdict.events} events from number {verdict.first_event}, with "
        f"{verdict.takeovers} takeovers. {verdict.replies_equal} replies are as published."
    ]
    if verdict.replies_gone:
        lines.append(f"{verdict.replies_gone} earlier replies are no longer in their topic.")
    if not (found := verdict.difference):
        return "\n".join([*lines, "No difference."])
    where = "" if found.offset is None else f", at offset {found.offset} of the replies"
    what = f", in {', '.join(found.fields)}" if found.published and found.replayed else ""
    lines.append(f"The first difference is at event {found.event_number}{where}{what}:")
    for name in "event", "published", "replayed":
        fields = getattr(found, name)
        lines.append(f"  {name:<10} {'nothing' if fields is None else json.dumps(fields)}")
    return "\n".join(lines)


def examples(
    folder: Annotated[Path, typer.Argument(help="It must not exist yet.")] = Path("examples"),
) -> None:
    """Copy the files that the README and the tutorial use into a new folder."""

    (source,) = importlib.import_module("rackfit_examples").__path__
    try:
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__", "target"))
    except OSError as error:
        raise InvalidInputError(f"{folder} cannot be made: {error.strerror or error}.") from None
    say(f"The examples are in {folder}.")
