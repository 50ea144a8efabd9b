"""The token that a client sends: one that it was given, a file's, or that of `rackfit login`."""

import re
from contextlib import closing
from itertools import islice
from pathlib import Path

import platformdirs

from rackfit.plumbing.files import numbered_lines
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.records import MAX_TOKEN_BYTES
from rackfit_proto.errors import InvalidInputError


def login_token_file() -> Path:
    return platformdirs.user_config_path("rackfit") / "token"


def current_token(cluster: Cluster) -> str | None:
    """A file is read at each call, so that whatever renews it needs to tell nobody.

    It may wait for an issuer, so call it in a thread.
    """
    if cluster.token and not cluster.token_file:
        return checked_token(cluster.token, "The token that was given")
    path = cluster.token_file or login_token_file()
    if not cluster.token_file and not path.exists():
        return None
    from rackfit.live.login import renew_if_due  # It takes a fifth of a command's start to load.

    renew_if_due(path)
    with closing(numbered_lines(path)) as lines:
        text = "\n".join(line for _, line in islice(lines, 2))
    return checked_token(text, f"The token in {path}")


def checked_token(text: str, source: str) -> str:
    """No error quotes it."""
    if len(text) > MAX_TOKEN_BYTES:
        raise InvalidInputError(f"{source} is longer than the limit of {MAX_TOKEN_BYTES} bytes.")
    if not (found := re.fullmatch(r"(?i:bearer +)?([!-~]+)", text.strip(), re.ASCII)):
        raise InvalidInputError(
            f"{source} must be one word on one line, as `rackfit token` prints."
        )
    return found[1]
