"""Applying a partial change to one QoS record."""

from typing import Final

from rackfit_proto import qos
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.qos import PreemptMode
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec

MAX_RECORD_BYTES: Final = 64 << 10
_ZERO_WHEN_CLEARED: Final = ("Grace_time", "priority", "preempt_mode", "preempt_exempt_time")
_WAYS_TO_PREEMPT: Final = PreemptMode.suspend | PreemptMode.requeue | PreemptMode.cancel


def blank(name: str, number: int) -> Slurmdb_qos_rec:
    """No limit is spelt INFINITE, since a reader of PCM's own proto takes absence for 0."""
    record = Slurmdb_qos_rec(Name=name, Id=number, Description=name, Flags=0, usage_factor=1)
    for field in qos.LIMIT_FIELDS:
        setattr(record, field, qos.infinite(field))
    for field in _ZERO_WHEN_CLEARED:
        setattr(record, field, 0)
    return record


def merged(record: Slurmdb_qos_rec, change: Slurmdb_qos_rec) -> Slurmdb_qos_rec:
    """Every field but the name, the id and `preempt_list`, which depend on other records."""
    qos.check_record(change)
    result = Slurmdb_qos_rec()
    result.CopyFrom(record)
    for descriptor, value in change.ListFields():
        field = descriptor.name
        if field in qos.MAP_FIELDS.values():
            _merge_map(result, field, value)
        elif field == "Description":
            result.Description = value
        elif field == "reset_usage":
            result.usage_resets = (result.usage_resets + 1) % qos.INFINITE
        elif value == qos.infinite(field) - 1:
            continue
        elif field in qos.LIMIT_FIELDS:
            setattr(result, field, value)
        elif field == "Flags":
            result.Flags = _flags(result.Flags, value)
        elif field in _ZERO_WHEN_CLEARED:
            if (field, value) != ("preempt_mode", qos.PREEMPT_MODE_NOT_SET):
                setattr(result, field, 0 if value == qos.INFINITE else value)
        elif field == "usage_factor":
            result.usage_factor = 1 if value == qos.INFINITE else value
        elif field == "usage_thres":
            result.usage_thres = value
            if value == qos.INFINITE:
                result.ClearField("usage_thres")
    _check_preempt_mode(result.preempt_mode)
    return result


def check_size(record: Slurmdb_qos_rec) -> None:
    if record.ByteSize() > MAX_RECORD_BYTES:
        raise InvalidInputError(
            f"The record would be {record.ByteSize()} bytes, with its Description, maps and "
            f"preempt_list; the limit is {MAX_RECORD_BYTES}."
        )


def _merge_map(record: Slurmdb_qos_rec, field: str, changes: dict[str, int]) -> None:
    limits = getattr(record, field)
    for key, value in changes.items():
        if value == qos.INFINITE64:
            limits.pop(key.lower(), None)
        elif value != qos.INFINITE64 - 1:
            limits[key.lower()] = value


def _flags(old: int, given: int) -> int:
    bits = given & ~(qos.FLAGS_NOT_SET | qos.FLAGS_ADD | qos.FLAGS_REMOVE)
    if given == qos.INFINITE:
        return 0
    if given & qos.FLAGS_NOT_SET:
        return old
    if given & qos.FLAGS_ADD and given & qos.FLAGS_REMOVE:
        raise InvalidInputError("Flags carries both the add bit and the remove bit.")
    if given & qos.FLAGS_ADD:
        return old | bits
    return old & ~bits if given & qos.FLAGS_REMOVE else bits


def _check_preempt_mode(mode: int) -> None:
    if mode & ~sum(PreemptMode) or (mode & _WAYS_TO_PREEMPT).bit_count() > 1:
        raise InvalidInputError(
            f"preempt_mode is {mode}; it must be 0, or one of 1 (suspend), 2 (requeue) and "
            "8 (cancel)."
        )
