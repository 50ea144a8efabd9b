"""The times that a reader of output and an executor must agree on."""

from typing import Final

OUTPUT_GRANT_S: Final = 600  # A grant is good for so long.
OUTPUT_WAIT_S: Final = 4  # An executor answers within this, even with nothing new.
