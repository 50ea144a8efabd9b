"""The environment variables that tell a member who it is, and where the others are."""

import zlib
from typing import Final

from rackfit_proto import ServerReply

USUAL_PORTS: Final = range(20000, 30000)  # Below those that Linux gives to outgoing connections.
_MAX_LIST_BYTES: Final = 100_000  # Linux starts no program with a variable of over 128 KiB.


def member_variables(reply: ServerReply, rank: int) -> dict[str, str]:
    """The task's own `env` replaces any of the others."""
    places, endpoint = reply.placements, reply.endpoint
    nodes = list(dict.fromkeys(place.node for place in places))
    here = [other for other, place in enumerate(places) if place.node == places[rank].node]
    node_rank, node_count = nodes.index(places[rank].node), len(nodes)
    if cards := len(places[rank].gpus):
        # Programs choose a card by LOCAL_RANK, and a member sees only its own.
        here, node_rank, node_count = [rank], rank, len(places)
    address = endpoint.host or reply.name
    # Where the first member's executor named no port, all must still agree on one.
    shared = zlib.crc32(f"{reply.task} {reply.attempt}".encode())
    port = endpoint.masterPort or USUAL_PORTS[shared % len(USUAL_PORTS)]
    variables: dict[str, object] = {
        "RANK": rank,
        "WORLD_SIZE": len(places),
        "LOCAL_RANK": here.index(rank),
        "LOCAL_WORLD_SIZE": len(here),
        "NODE_RANK": node_rank,
        "NNODES": node_count,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        # These are torchrun's flags. Each member runs one, and so is a node to it.
        "PET_NNODES": len(places),
        "PET_NODE_RANK": rank,
        "PET_NPROC_PER_NODE": cards or 1,
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": port,
        "PYTHONUNBUFFERED": 1,  # Or what a program prints would reach its readers minutes later.
        "RACKFIT_TASK": reply.task.replace("\0", ""),
        "RACKFIT_ATTEMPT": reply.attempt,
    }
    if len((listed := ",".join(nodes)).encode()) <= _MAX_LIST_BYTES:
        variables["RACKFIT_NODES"] = listed
    if endpoint.port and rank == 0:
        variables["PORT"] = endpoint.port
    if reply.HasField("element"):
        variables["RACKFIT_ARRAY_NAME"] = reply.element.array
        variables["RACKFIT_ARRAY_INDEX"] = variables["SLURM_ARRAY_TASK_ID"] = reply.element.index
    return {name: str(value) for name, value in variables.items()} | dict(reply.request.env)


def interpreter_of(script: str) -> list[str]:
    """As Linux reads `#!`: a program, and at most one argument."""
    first = script.partition("\n")[0]
    return (first[2:].strip().split(None, 1) if first.startswith("#!") else []) or ["/bin/sh"]
