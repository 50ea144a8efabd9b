"""A long log is parsed in a second process, which must make no difference."""

import pytest

from rackfit.formats import eventlog
from rackfit_proto.errors import InvalidInputError

LINES = [b'{"status": {"task": "t%d"}}' % number for number in range(60)]


def taken_from(path):
    taken = []
    try:
        eventlog.play_log(path, taken.append)
    except InvalidInputError as error:
        taken.append(str(error))
    return taken


@pytest.mark.parametrize(("odd_line", "count"), [(b"", 120), (b'{"status": 1}', 61), (b"\xff", 61)])
def test_the_events_and_any_fault_come_as_from_one_process(odd_line, count, tmp_path, monkeypatch):
    log, chunks, mapped_ahead = tmp_path / "log.jsonl", [], eventlog.mapped_ahead
    log.write_bytes(b"\r\n".join([*LINES, odd_line, *LINES]))
    alone = taken_from(log)
    monkeypatch.setattr(eventlog, "LONG_LOG_BYTES", 0)
    monkeypatch.setattr(eventlog, "_CHUNK_CHARS", 150)
    monkeypatch.setattr(eventlog, "pace_the_collector", lambda: None)
    monkeypatch.setattr(eventlog.os, "cpu_count", lambda: 2)
    monkeypatch.setattr(
        eventlog,
        "mapped_ahead",
        lambda work, items: (chunks.append(each) or each for each in mapped_ahead(work, items)),
    )
    assert taken_from(log) == alone
    assert len(alone) == count
    assert len(chunks) > 5
