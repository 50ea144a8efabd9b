"""What the fields of a QoS record mean: its limits, its flags and its special values."""

import enum
import math
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.units import MIB, MILLI

NORMAL: Final = "normal"
INFINITE: Final = 2**32 - 1
INFINITE64: Final = 2**64 - 1
NO_VAL: Final = INFINITE - 1
MAX_NAME_BYTES: Final = 256
MAX_USAGE_FACTOR: Final = 1e6

# Resources, in Slurm's spelling. A task is one JOB, so wall time is job time.
JOB: Final = "job"
CPU: Final = "cpu"
MEMORY: Final = "mem"
NODE: Final = "node"
CARDS: Final = "gres/gpu"
RESOURCES: Final = (JOB, CPU, MEMORY, NODE, CARDS)
# Cards are counted in 7000ths, so that a thousandth and a MIG slice's seventh are both exact.
PARTS_A_MILLI: Final = 7
CARD_PARTS: Final = PARTS_A_MILLI * MILLI
# How many of the amounts that rackfit counts make one unit of a limit.
UNITS: Final = {JOB: 1, CPU: MILLI, MEMORY: MIB, NODE: 1, CARDS: CARD_PARTS}


class Flag(enum.IntFlag):
    PartitionMinNodes = 0x1
    PartitionMaxNodes = 0x2
    PartitionTimeLimit = 0x4
    EnforceUsageThreshold = 0x8
    NoReserve = 0x10
    RequiresReservation = 0x20
    DenyOnLimit = 0x40
    OverPartQOS = 0x80
    NoDecay = 0x100
    UsageFactorSafe = 0x200
    Relative = 0x400


FLAGS_NOT_SET: Final = 0x10000000
FLAGS_ADD: Final = 0x20000000
FLAGS_REMOVE: Final = 0x40000000


class PreemptMode(enum.IntFlag):
    suspend = 0x1
    requeue = 0x2
    cancel = 0x8
    cond_off = 0x10
    priority = 0x2000
    within = 0x4000
    gang = 0x8000


PREEMPT_MODE_NOT_SET: Final = 0xFFFE


class Limit(NamedTuple):
    name: str  # sacctmgr's.
    resource: str
    field: str | None  # Its own field of the record, if it has one.
    reason: str


LIMITS: Final = (
    Limit("GrpJobs", JOB, "Grp_jobs", "QOSGrpJobsLimit"),
    Limit("GrpSubmitJobs", JOB, "Grp_submit_jobs", "QOSGrpSubmitJobsLimit"),
    Limit("GrpWall", JOB, "Grp_wall", "QOSGrpWallLimit"),
    Limit("GrpTRES", CPU, "Grp_cpus", "QOSGrpCpuLimit"),
    Limit("GrpTRES", MEMORY, "Grp_mem", "QOSGrpMemLimit"),
    Limit("GrpTRES", NODE, "Grp_nodes", "QOSGrpNodeLimit"),
    Limit("GrpTRES", CARDS, None, "QOSGrpGRES"),
    Limit("GrpTRESMins", CPU, "Grp_cpu_mins", "QOSGrpCPUMinutesLimit"),
    Limit("GrpTRESMins", MEMORY, None, "QOSGrpMemoryMinutes"),
    Limit("GrpTRESMins", NODE, None, "QOSGrpNodeMinutes"),
    Limit("GrpTRESMins", CARDS, None, "QOSGrpGRESMinutes"),
    Limit("GrpTRESRunMins", CPU, "Grp_cpu_run_mins", "QOSGrpCPURunMinutesLimit"),
    Limit("MaxWall", JOB, "Max_wall_pj", "QOSMaxWallDurationPerJobLimit"),
    Limit("MaxTRESPerJob", CPU, "Max_cpus_pj", "QOSMaxCpuPerJobLimit"),
    Limit("MaxTRESPerJob", MEMORY, None, "QOSMaxMemoryPerJob"),
    Limit("MaxTRESPerJob", NODE, "Max_nodes_pj", "QOSMaxNodePerJobLimit"),
    Limit("MaxTRESPerJob", CARDS, None, "QOSMaxGRESPerJob"),
    Limit("MaxTRESMinsPerJob", CPU, "Max_cpu_mins_pj", "QOSMaxCpuMinutesPerJobLimit"),
    Limit("MaxJobsPerUser", JOB, "Max_jobs_pu", "QOSMaxJobsPerUserLimit"),
    Limit("MaxSubmitJobsPerUser", JOB, "Max_submit_jobs_pu", "QOSMaxSubmitJobPerUserLimit"),
    Limit("MaxTRESPerUser", CPU, "Max_cpus_pu", "QOSMaxCpuPerUserLimit"),
    Limit("MaxTRESPerUser", MEMORY, None, "QOSMaxMemoryPerUser"),
    Limit("MaxTRESPerUser", NODE, "Max_nodes_pu", "QOSMaxNodePerUserLimit"),
    Limit("MaxTRESPerUser", CARDS, None, "QOSMaxGRESPerUser"),
    Limit("MaxTRESRunMinsPerUser", CPU, "Max_cpu_run_mins_pu", "MaxCpuRunMinsPerUser"),
)
LIMIT_FIELDS: Final = tuple(limit.field for limit in LIMITS if limit.field)
# The maps hold the limits that have no field, and may hold those that have one.
MAP_FIELDS: Final = {
    "GrpTRES": "Grp_tres",
    "GrpTRESMins": "Grp_tres_mins",
    "MaxTRESPerJob": "Max_tres_pj",
    "MaxTRESPerUser": "Max_tres_pu",
}
_WIDE_FIELDS: Final = frozenset(
    field.name
    for field in Slurmdb_qos_rec.DESCRIPTOR.fields
    if field.type == FieldDescriptor.TYPE_UINT64
)


def infinite(field: str) -> int:
    """The field's "no limit". One less is NO_VAL, "not given"."""
    return INFINITE64 if field in _WIDE_FIELDS else INFINITE


def model_resource(model: str) -> str:
    return f"{CARDS}:{model}"


def family(resource: str) -> str:
    """`gres/gpu` for any model's cards."""
    return resource.partition(":")[0]


def limits_of(record: Slurmdb_qos_rec) -> Iterator[tuple[Limit, str, int]]:
    """Each limit that is set, with its resource and value. Of a field and a map, the lower wins."""
    for limit in LIMITS:
        values: dict[str, int] = {}
        if limit.name in MAP_FIELDS:
            for key, value in getattr(record, MAP_FIELDS[limit.name]).items():
                if family(key.lower()) == limit.resource and value < INFINITE64 - 1:
                    values[key.lower()] = value
        if limit.field and record.HasField(limit.field):  # type: ignore[arg-type]
            value = getattr(record, limit.field)
            if value < infinite(limit.field) - 1:
                values[limit.resource] = min(value, values.get(limit.resource, value))
        for resource in sorted(values):
            yield limit, resource, values[resource]


def real_number(record: Slurmdb_qos_rec, field: str) -> float | None:
    """`usage_factor` or `usage_thres`, unless it is absent or cleared."""
    value: float = getattr(record, field)
    given = record.HasField(field) and value not in (INFINITE, NO_VAL)  # type: ignore[arg-type]
    return value if given else None


def check_record(record: Slurmdb_qos_rec) -> None:
    """The rules that need no other record."""
    name = record.Name
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise InvalidInputError(f"Name must have 1 to {MAX_NAME_BYTES} bytes.")
    if name != name.strip() or re.search(r"[,\x00-\x1f\x7f-\x9f]", name):
        raise InvalidInputError(
            f"Name {quoted(name)} has a comma, a control character or a space at one end."
        )
    for field in "usage_factor", "usage_thres":
        value = real_number(record, field) or 0
        if not (math.isfinite(value) and 0 <= value <= MAX_USAGE_FACTOR):
            raise InvalidInputError(f"{field} is {value}, outside 0 to {MAX_USAGE_FACTOR:.0f}.")
    for field in MAP_FIELDS.values():
        _check_keys(field, sorted(getattr(record, field)))


def _check_keys(field: str, keys: list[str]) -> None:
    seen = set()
    for key in keys:
        resource, _, model = key.lower().partition(":")
        known = resource == CARDS if model else key.lower() in RESOURCES[1:]
        if not known or len(key.encode()) > MAX_NAME_BYTES:
            raise InvalidInputError(
                f"{field} has the key {quoted(key)}; rackfit counts cpu, mem, node, gres/gpu "
                "and gres/gpu:MODEL."
            )
        if key.lower() in seen:
            raise InvalidInputError(f"{field} has the key {quoted(key)} in two letter cases.")
        seen.add(key.lower())
