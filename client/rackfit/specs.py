"""Tasks, nodes and QoS for Python callers, with amounts such as "500m" and "16Gi"."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypedDict, Unpack

from rackfit.formats import taint_words, task_fields
from rackfit.formats.workflow_fields import future_moment
from rackfit.sacctmgr import fields as qos_fields
from rackfit_proto import Node, Reservation, Slurmdb_qos_rec, Task, Update
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.slurm_values import duration_s


class TaskFields(TypedDict, total=False):
    user: str
    qos: str
    account: str
    never_borrow: bool
    cpus: float | str
    memory: str
    storage: str
    gpus: float | str
    gpu_memory: str
    gpu_models: str | Sequence[str]
    gpu_profile: str
    min_card_memory: str
    time_limit: str
    max_wait: str
    members: int
    distinct_nodes: bool
    same_label: str
    required_topology: str
    preferred_topology: str
    tolerations: str | Sequence[str]
    node: str
    labels: Mapping[str, str]
    resources: Mapping[str, int | str]
    annotations: Mapping[str, str]
    no_queue: bool
    after: str | Sequence[str] | Mapping[str, str]
    array: str
    begin: str | datetime
    retries: int
    retry_delay: str
    nice: int
    reservation: str
    env: Mapping[str, str] | Sequence[str]
    chdir: str | Path
    image: str
    port: bool
    script: str | Path
    command: str | Sequence[str]


def task(name: str, **fields: Unpack[TaskFields]) -> Task:
    """The fields are the flags of `rackfit submit`. Set any other on the `Task` itself."""
    return task_fields.task_from({"name": name, **fields})


def node(
    name: str,
    *,
    cpus: float | str,
    memory: str,
    storage: str = "0",
    gpus: int = 0,
    gpu_model: str = "",
    gpu_memory: str = "",
    labels: Mapping[str, str] = {},
    taints: Sequence[str] = (),
    gpu_slices: Sequence[str] = (),
) -> Node:
    """One whose cards are alike, each of `gpu_memory` and divided into any `gpu_slices`.

    Set anything else on the `Node` itself.
    """
    amounts = task(name, cpus=cpus, memory=memory, storage=storage).requestedResource
    if (gpu_model or gpu_memory or gpu_slices) and not gpus:
        raise InvalidInputError("gpu_model, gpu_memory and gpu_slices need gpus, a count.")
    made = Node(name=name, labels=labels, taints=taint_words.taints(task_fields.texts(taints)))
    slices = [{"profile": each} for each in task_fields.texts(gpu_slices)]
    made.allocatableResource.MergeFromString(amounts.SerializeToString())  # The same fields.
    for _ in range(gpus):
        made.gpu.info.add(name=gpu_model, memory_size=gpu_memory, slices=slices)
    return made


def update(name: str, nice: int | str | None, time_limit: str | None) -> Update:
    if nice is None and time_limit is None:
        raise InvalidInputError("Say what to change: the nice, the time limit, or both.")
    read = task_fields.task_from({"nice": nice, "time-limit": time_limit})
    return Update(
        task=name,
        nice=None if nice is None else read.nice,
        timeLimitSeconds=None if time_limit is None else read.timeLimitSeconds,
    )


class ReservationFields(TypedDict, total=False):
    start: str | datetime | None
    end: str | datetime | None
    duration: str | None
    users: Sequence[str]
    accounts: Sequence[str]
    reason: str


def reservation(
    name: str,
    nodes: Sequence[str],
    now_ns: int | None = None,
    /,
    **given: Unpack[ReservationFields],
) -> Reservation:
    start, end, duration = (given.get(key) for key in ("start", "end", "duration"))
    if bool(end) == bool(duration):
        raise InvalidInputError("Give a reservation either its end or its length.")
    made = Reservation(
        name=name,
        nodes=[each for text in _listed(nodes) for each in task_fields.names_in(text)],
        users=_listed(given.get("users")),
        accounts=_listed(given.get("accounts")),
        reason=given.get("reason", ""),
        start=future_moment("The start", start or "now", now_ns),
        end=future_moment("The end", end or start or "now", now_ns),
    )
    if duration:
        made.end.seconds += math.ceil(duration_s(str(duration)))
    return made


def _listed(names: str | Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def qos_change(name: str, settings: Mapping[str, object]) -> Slurmdb_qos_rec:
    change = qos_fields.change_from(name, [(key, "=", str(each)) for key, each in settings.items()])
    qos_fields.override_maps(change)
    return change
