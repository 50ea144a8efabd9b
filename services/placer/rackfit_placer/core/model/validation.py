"""The checks that tasks and nodes share."""

import math
from collections.abc import Mapping, Sized

from rackfit_proto import keys
from rackfit_proto.bounds import MAX_MAP_ENTRIES, MAX_TASK_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.scheduler_pb2 import AllocatableResource, RequestedResource
from rackfit_proto.units import MILLI, quantity, whole_quantity


def check_length(field: str, text: str, max_bytes: int) -> None:
    if len(text.encode()) > max_bytes:
        raise InvalidInputError(f"{field} is longer than the limit of {max_bytes} bytes.")


def check_name(field: str, name: str, max_bytes: int) -> None:
    if not name:
        raise InvalidInputError(f"{field} is missing.")
    check_length(field, name, max_bytes)


def check_task_size(size: int) -> None:
    if size > MAX_TASK_BYTES:
        raise InvalidInputError(f"task is {size} bytes; the limit is {MAX_TASK_BYTES}.")


def check_maps(**maps: Sized) -> None:
    for field, entries in maps.items():
        check_count(field, entries, MAX_MAP_ENTRIES)


def check_count(field: str, entries: Sized, most: int) -> None:
    if len(entries) > most:
        raise InvalidInputError(f"{field} has {len(entries)} entries; the limit is {most}.")


def amounts(field: str, given: AllocatableResource | RequestedResource) -> tuple[int, int, int]:
    values = given.milliCPU, given.memory, given.storage
    if (lowest := min(values)) < 0:
        name = ("milliCPU", "memory", "storage")[values.index(lowest)]
        raise InvalidInputError(f"{field}.{name} is {lowest}; it cannot be negative.")
    return values


def extended_resources(given: Mapping[str, str]) -> tuple[dict[str, int], dict[str, int]]:
    """The plain counters in thousandths, and the GPU keys in whole numbers. Zeros are left out."""
    counters: dict[str, int] = {}
    gpu: dict[str, int] = {}
    for key in sorted(given):
        field = f"extendedResources[{quoted(key)}]"
        if key in keys.GPU_RESOURCES:
            found, amount = gpu, whole_quantity(field, given[key])
        else:
            found, amount = counters, math.ceil(quantity(field, given[key]) * MILLI)
        if amount:
            found[key] = amount
    return counters, gpu
