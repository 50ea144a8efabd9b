"""Opening the files that users name."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import yaml

from rackfit_proto.errors import InvalidInputError

MAX_LINE_CHARS: Final = 16 << 20
MAX_DOCUMENT_CHARS: Final = 4 << 20


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """`-` is standard input. Blank lines are left out."""
    return ((number, line) for number, line in _all_lines(path) if line.strip())


def _all_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        source = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}.") from None
    # Bad bytes are let through as far as their line, so that the error can name it.
    with io.TextIOWrapper(source, "utf-8-sig", "surrogateescape") as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARS:
                raise at_line(path, number, f"It is longer than {MAX_LINE_CHARS} characters.")
            try:
                line.encode()
            except UnicodeEncodeError:
                raise at_line(path, number, "It is not UTF-8 text; save it as that.") from None
            yield number, line.removesuffix("\n")


def at_line(path: Path, number: int, fault: object) -> InvalidInputError:
    return InvalidInputError(
        f"{'Standard input' if str(path) == '-' else path}, line {number}: {fault}"
    )


class _TextLoader(yaml.BaseLoader):
    """Every scalar stays text: YAML's own guesses would read the time `30:00` as 1800."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, "this key is given twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """A file of settings, which holds one document."""
    text = io.StringIO()
    for _, line in _all_lines(path):
        if text.tell() + len(line) > MAX_DOCUMENT_CHARS:
            raise InvalidInputError(f"{path} is longer than {MAX_DOCUMENT_CHARS} characters.")
        print(line, file=text)
    documents = list(filter(None, load_yaml(path, text.getvalue())))
    if len(documents) > 1:
        raise InvalidInputError(f"{path} holds {len(documents)} YAML documents, not one.")
    return documents[0] if documents else None


def load_yaml(path: Path, text: str) -> list[Any]:
    try:
        return list(yaml.load_all(text, _TextLoader))
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise at_line(path, number, f"It is not YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not YAML: {error}") from None
