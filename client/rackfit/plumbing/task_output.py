"""Printing a task's output. A pipe or a file gets its bytes, and a terminal only its text."""

import codecs
import os
import re
import sys
from typing import Final

from rackfit.plumbing.terminal import printable

_COLOUR: Final = re.compile(r"\x1b\[[0-9;:]{0,60}m")
_COLOUR_CUT_SHORT: Final = re.compile(r"\x1b(\[[0-9;:]{0,60})?\Z")
_NOT_PLAIN: Final = re.compile(r"[^\t\n\r -~]+")


class OutputPrinter:
    def __init__(self, *, raw: bool) -> None:
        self._raw = raw or not sys.stdout.isatty()
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""
        self._mid_line = False

    def write(self, data: bytes, *, final: bool = False) -> None:
        if self._raw:
            sys.stdout.buffer.write(data)
        else:
            text = self._held + self._decoder.decode(data, final)
            cut = None if final else _COLOUR_CUT_SHORT.search(text)
            text, self._held = (text[: cut.start()], cut[0]) if cut else (text, "")
            text = _NOT_PLAIN.sub(lambda found: printable(found[0]), _COLOUR.sub("", text))
            sys.stdout.write(text)
            self._mid_line = not text.endswith("\n") if text else self._mid_line
        sys.stdout.flush()

    def discard(self) -> None:
        """Its reader has gone, so whatever else is printed goes nowhere."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def end_line(self) -> None:
        """On a terminal, so that what is said next is not taken for the task's own words."""
        self.write(b"", final=True)
        self.write(b"\n" * self._mid_line)
