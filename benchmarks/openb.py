"""The openb traces, read by rackfit's own importer."""

import csv
from pathlib import Path

from rackfit.importers import import_files

TRACES = "default", "gpushare100", "gpuspec33", "multigpu50", "cpu250"


def nodes_in(folder: Path):
    return import_files([folder / "openb_node_list_gpu_node.csv"]).events


def tasks_in(folder: Path, trace: str):
    events = import_files([folder / f"openb_pod_list_{trace}.csv"]).events
    return sorted((event.submit.spec.task for event in events), key=lambda task: task.name)


def demand(task):
    """In thousandths of a card."""
    return task.gpu.count * 1000 or task.gpu.milli


def capacity(node_events):
    return 1000 * sum(len(event.node.gpu.info) for event in node_events)


def published_fgd(folder: Path):
    """By trace, at 100% and 130%; empty where the folder has no published.csv."""
    if not (folder / "published.csv").exists():
        return {}
    with (folder / "published.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["policy"] == "FGD"]
    return {row["trace"]: (float(row["alloc_at_100"]), float(row["alloc_at_130"])) for row in rows}
