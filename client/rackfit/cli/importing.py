"""`rackfit import`."""

from pathlib import Path
from typing import Annotated

import typer


def import_listing(
    file: Annotated[Path, typer.Argument(help="A listing; - is standard input.")],
) -> None:
    """Print `sacctmgr show qos` as an event log, and say what it could not carry over."""
    from rackfit.eventlog import json_line
    from rackfit.importers import import_file
    from rackfit.terminal import notice

    imported = import_file(file)
    for event in imported.events:
        print(json_line(event))
    notice(f"Read {imported.summary}.")
    for line in imported.left_out:
        notice(line)
