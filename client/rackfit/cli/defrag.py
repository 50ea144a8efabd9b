"""`rackfit defrag`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.errors import with_kafka
from rackfit.cli.options import AsJson, PoolName, Timeout, option, with_cluster
from rackfit.plumbing.periods import length_text
from rackfit.plumbing.phrases import counted, some_of
from rackfit.plumbing.terminal import notice, print_table, say
from rackfit_proto.errors import InvalidInputError

if TYPE_CHECKING:
    from rackfit.defrag.planning import Step
    from rackfit_bus.kafka.clients import Cluster


@with_cluster
def defrag(
    cluster: "Cluster",
    tasks: Annotated[
        list[str] | None, typer.Argument(help="Waiting tasks; by default the first that lack room.")
    ] = None,
    apply: Annotated[bool, option("--apply", "Requeue them. Without it, nothing changes.")] = False,
    limit: Annotated[int, option("--limit", "Look at so many waiting tasks.", min=1)] = 10,
    log: Annotated[Path | None, option("--log", "Ask of an event log.", metavar="LOG")] = None,
    pool: PoolName = "default",
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Propose the cheapest requeues that would start waiting tasks, with the work that is lost."""
    from rackfit.cli.looking import view_of
    from rackfit.defrag.applying import apply_steps
    from rackfit.defrag.planning import plan
    from rackfit.formats.eventlog import play_log
    from rackfit.live.sender import Sender
    from rackfit.replay.engine import Engine

    if log and apply:
        raise InvalidInputError("--apply changes a live pool, so it does not go with --log.")
    if log:
        play_log(log, (engine := Engine()).apply)
    view = engine.view if log else view_of(cluster, pool)
    steps, not_helped = plan(view, tasks or (), limit)
    for step in steps:
        _print_step(step, as_json)
    notice(*(f"{name}: {why}" for name, why in not_helped.items()))
    if not_helped and not any(map(view.may_move, view.tasks_on_nodes())):
        notice("No task on the nodes may be moved. That needs a QoS with PreemptMode=REQUEUE.")
    elif not (steps or not_helped):
        notice("No task waits for room.")

    async def carry_out() -> None:
        async with Sender(cluster, cluster.pool(pool), timeout) as sender:
            async for step in apply_steps(sender, view, steps):
                notice(f"Moved {counted(len(step.moves), 'task')}, and {step.task} is placed.")

    if steps and apply:
        with_kafka(cluster, carry_out())
    elif steps:
        notice("Nothing was changed; --apply does this.")


def _print_step(step: "Step", as_json: bool) -> None:
    if as_json:
        print(json.dumps({**step._asdict(), "moves": [move._asdict() for move in step.moves]}))
        return
    cards = sum(move.lost_card_hours for move in step.moves)
    cpus = sum(move.lost_cpu_hours for move in step.moves)
    say(
        f"{step.task} would start on {some_of(step.nodes)}, "
        f"for {cards:.1f} card-hours and {cpus:.1f} CPU-hours of work lost:"
    )
    rows = (
        (m.task, m.user, some_of(m.nodes), some_of(m.new_nodes), length_text(int(m.lost_seconds)))
        for m in step.moves
    )
    print_table(("Requeue", "User", "From", "To", "Has run"), rows)
