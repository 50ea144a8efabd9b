"""Which build of the placer is running. Both come from one source, and decide alike."""

from typing import Final

COMPILED: Final = not __file__.endswith(".py")
