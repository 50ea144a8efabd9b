"""The API's JSON. Tasks, nodes and usage have the keys that the commands print with `--json`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Moment = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Amounts = Annotated[dict[str, float], Field(description="By resource: CPUs, MiB and cards.")]
Number = int | float


class _Row(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Attempt(_Row):
    """One attempt of a task. Amounts are for each member."""

    task: str
    array: str = Field(description="Of an element.")
    attempt: int
    user: str
    account: str
    qos: str
    state: str = Field(examples=["QUEUED", "RUNNING", "FINISHED", "REQUEUED"])
    reason: str
    message: str
    members: int
    cpus: Number
    memory_bytes: int
    cards: Number
    nodes: list[str]
    card_indexes: list[list[int]]
    address: str | None
    queued_at: Moment | None
    placed_at: Moment | None
    ended_at: Moment | None
    wait_seconds: Number | None
    run_seconds: Number | None
    exit_code: int | None
    signal: int | None
    exit_member: int | None
    exit_node: str | None
    peak_memory_bytes: int | None
    cpu_seconds: Number | None


class Task(Attempt):
    """A task, with its present attempt."""

    position: int | None = Field(description="In the queue, from 1.")
    where: str
    asks: str = Field("", description="In words, until it ends.")
    elements: dict[str, int] = Field(description="Of an array: its elements, by state.")


class Prerequisite(_Row):
    task: str
    on: Literal["succeeded", "failed", "ended", "started"]
    state: str
    met: bool | None = Field(description="Null: not yet. False: it never will be.")


class TaskStory(Task):
    """All that is known of a task. Of one that the pool has forgotten, only its attempts are."""

    remembered: bool = True
    expected_start: Moment | None = Field(None, description="If room is kept for it.")
    command: list[str] = []
    image: str = ""
    time_limit_seconds: int | None = None
    after: list[Prerequisite] = []
    dependants: list[str] = Field([], description="The first 100 that still wait for it.")
    earlier_attempts: list[Attempt]


class Change(_Row):
    """The data of one event in the stream of changes."""

    task: str
    state: str
    reason: str
    message: str
    attempt: int
    revision: int
    nodes: list[str]
    time: Moment


class Node(_Row):
    name: str
    state: str
    reason: str
    milli_cpu: int
    milli_cpu_used: int
    memory: int
    memory_used: int
    card_models: list[str]
    card_milli_used: list[int | None] = Field(description="Null: the card is unhealthy.")
    slices: dict[str, list[int]] = Field(description="By MIG profile: those taken, and all.")
    tasks: int
    labels: dict[str, str]
    taints: list[str]


class Reservation(_Row):
    """With no users and no accounts, it is maintenance."""

    name: str
    start: Moment
    end: Moment
    nodes: list[str]
    users: list[str]
    accounts: list[str]
    reason: str


class Limit(_Row):
    limit: str
    resource: str
    value: int
    used: float | None = Field(description="Null: nothing adds up against it.")


class Budget(_Row):
    resource: str
    minutes: int
    left: float
    spent_ns: int | None = Field(description="When its pace would spend it, in Unix nanoseconds.")


class Member(_Row):
    user: str
    shares: int
    usage: float
    fair_share: float


class Account(_Row):
    """Its amounts include those of all accounts beneath it."""

    name: str
    parent: str
    depth: int
    guaranteed: Amounts
    used: Amounts
    borrowed: Amounts
    lent: Amounts
    limits: list[Limit]
    budgets: list[Budget]
    shares: int
    usage: float
    members: list[Member]
    waiting: int


class Usage(_Row):
    """It has only the dimensions that were asked for."""

    pool: str = ""
    qos: str = ""
    account: str = ""
    user: str = ""
    model: str = ""
    day: str = ""
    cpu_hours: float
    memory_gib_hours: float
    card_hours: float


class Principal(_Row):
    identity: bool = Field(description="If it is off, the pool reads no token.")
    user: str
    roles: list[str]


_Size = Annotated[str, Field(examples=["16Gi"])]
_Length = Annotated[str, Field(examples=["2h"])]


class NewTask(BaseModel):
    """The fields are the flags of `rackfit submit`."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        json_schema_extra={
            "examples": [{"name": "train", "cpus": 8, "memory": "64Gi", "gpus": 1}],
        },
    )

    name: str = Field(min_length=1, description="Its identity: sending it again is safe.")
    user: str | None = Field(None, description="With identity on, the token's by default.")
    qos: str | None = None
    account: str | None = None
    never_borrow: bool | None = None
    cpus: Number | str | None = Field(None, examples=[8, "500m"])
    memory: _Size | None = None
    storage: _Size | None = None
    gpus: Number | str | None = Field(None, examples=[2, 0.5])
    gpu_memory: _Size | None = None
    gpu_models: list[str] | None = None
    gpu_profile: str | None = None
    min_card_memory: _Size | None = None
    time_limit: _Length | None = None
    max_wait: _Length | None = None
    members: int | None = None
    distinct_nodes: bool | None = None
    same_label: str | None = None
    required_topology: str | None = None
    preferred_topology: str | None = None
    tolerations: list[str] | None = None
    node: str | None = None
    labels: dict[str, str] | None = None
    resources: dict[str, int | str] | None = None
    annotations: dict[str, str] | None = None
    no_queue: bool | None = None
    after: list[str] | dict[str, str] | None = Field(None, examples=[["train:ended"]])
    array: str | None = Field(None, examples=["0-19%4"])
    begin: str | None = None
    retries: int | None = None
    retry_delay: _Length | None = None
    nice: int | None = None
    reservation: str | None = None
    # The command would take these three from its own host, which here is the server.
    env: dict[str, str] | None = None
    chdir: str | None = Field(None, pattern="^/", description="An absolute path.")
    script: str | None = Field(None, description="A program's text. `command` is its arguments.")
    image: str | None = None
    port: bool | None = None
    command: list[str] | None = None

    @field_validator("script")
    @classmethod
    def _with_interpreter(cls, script: str | None) -> str | None:
        return script if not script or script.startswith("#!") else f"#!/bin/sh\n{script}"
