"""Turning a cluster's or a catalogue's own listing into events."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final

from rackfit.files import numbered_lines
from rackfit.importers import (
    akash,
    history,
    kubernetes,
    nvidia_smi,
    openb,
    pods,
    sacct,
    sacctmgr,
    scontrol,
)
from rackfit.importers.documents import read_documents
from rackfit.importers.listing import Imported, Listing, Options
from rackfit_placer.core.inventory import describe
from rackfit_proto.errors import InvalidInputError, quoted

MAX_LISTING_CHARS: Final = 256 << 20
_NO_OPTIONS: Final = Options()
_KINDS: Final = (
    "`kubectl get nodes` or `pods` with -o json or -o yaml, an Akash provider's inventory or "
    "status, `nvidia-smi --query-gpu` as CSV, `scontrol show nodes`, `sacctmgr show qos` with its "
    "headings, `sacct -P`, and the openb CSV files"
)


def import_files(paths: Sequence[Path], options: Options = _NO_OPTIONS) -> Imported:
    parts = [_import_file(path, options) for path in paths]
    whole = Imported(
        " and ".join(part.summary for part in parts),
        [event for part in parts for event in part.events],
        [line for part in parts for line in part.left_out],
        [pod for part in parts for pod in part.pods],
        [job for part in parts for job in part.jobs],
    )
    pods.account_for(whole)
    history.add_jobs(whole)
    _rename_models(whole, options)
    _check_nodes(whole)
    return whole


def _import_file(path: Path, options: Options) -> Imported:
    lines, size = [], 0
    for line in numbered_lines(path):
        size += len(line[1])
        if size > MAX_LISTING_CHARS:
            raise InvalidInputError(f"{path} is longer than {MAX_LISTING_CHARS} characters.")
        lines.append(line)
    if not lines:
        raise InvalidInputError(f"{path} is empty.")
    listing = Listing(path, lines, options)
    if documents := read_documents(listing):
        imported = kubernetes.read(listing, documents) or akash.read(listing, documents)
    else:
        readers = scontrol.read, sacct.read, sacctmgr.read, openb.read, nvidia_smi.read
        imported = next(filter(None, (read(listing) for read in readers)), None)
    if imported is None:
        raise InvalidInputError(f"{path} is not a listing that rackfit reads. It reads {_KINDS}.")
    return imported


def _rename_models(imported: Imported, options: Options) -> None:
    if not options.models:
        return
    for event in imported.events:
        for info in event.node.gpu.info:
            info.name = options.models.get(info.name.lower(), info.name)
        if models := event.submit.spec.task.gpu.models:
            models[:] = [options.models.get(model.lower(), model) for model in models]


def _check_nodes(imported: Imported) -> None:
    seen = set()
    for node in (event.node for event in imported.events if event.HasField("node")):
        try:
            if node.name in seen:
                raise InvalidInputError("It is listed twice.")
            seen.add(describe(node).name)
        except InvalidInputError as error:
            raise InvalidInputError(f"The node {quoted(node.name)}: {error}") from None
