"""`rackfit examples`."""

import importlib
import shutil
from pathlib import Path
from typing import Annotated

import typer


def examples(
    folder: Annotated[Path, typer.Argument(help="It must not exist yet.")] = Path("examples"),
) -> None:
    """Copy the files that the README and the tutorial use into a new folder."""
    from rackfit.terminal import printable
    from rackfit_proto.errors import InvalidInputError

    (source,) = importlib.import_module("rackfit_examples").__path__
    try:
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__", "target"))
    except OSError as error:
        raise InvalidInputError(f"{folder} cannot be made: {error.strerror or error}.") from None
    print(f"The examples are in {printable(str(folder))}.")
