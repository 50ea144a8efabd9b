"""Keeping a task's output within bounds, showing it safely, and deleting old folders."""

import os
import sys
import time

import pytest

from rackfit.agent.launching import Means
from rackfit.executing.output_files import OutputWriter, read_output
from rackfit.executing.output_server import Owner
from rackfit.plumbing.task_output import OutputPrinter
from rackfit_bus.sealing import ReadersKey, seal
from rackfit_proto import Finish, State
from rackfit_proto.errors import RackfitError
from rackfit_proto.output_pb2 import OutputPart
from tests.support.agent import Task


def pieces(folder, offset=0):
    while (piece := read_output(folder, offset, 1 << 20)).data:
        yield piece.offset, piece.data
        offset = piece.offset + len(piece.data)


def test_endless_output_keeps_its_beginning_and_its_end_within_the_limit(tmp_path):
    script = "echo first; head -c 50000000 /dev/zero; echo last"
    task = Task(tmp_path, "sh", "-c", script, means=Means(max_output=1 << 20))
    assert task.run().result == Finish.SUCCEEDED
    kept = b"".join(data for _, data in pieces(task.folder))
    assert (kept[:6], kept[-5:], 3 << 18 <= len(kept) <= 1 << 20) == (b"first\n", b"last\n", True)
    assert task.part(-5) == OutputPart(offset=50000006, data=b"last\n", size=50000011, ended=True)


def test_what_a_full_disk_refuses_leaves_a_gap_and_no_more(tmp_path):
    writer = OutputWriter(tmp_path, 400)
    writer.write(b"a" * 100)
    for offset in 100, 110, 120, 130:
        (tmp_path / f"output.{offset}").symlink_to("/dev/full")
        writer.write(b"lost" + bytes(6))
    writer.write(b"after")
    assert list(pieces(tmp_path)) == [(0, b"a" * 100), (140, b"after")]


def test_a_task_goes_on_when_its_output_cannot_be_kept(tmp_path):
    task = Task(tmp_path, "seq", "100000")
    task.folder.mkdir(parents=True)
    (task.folder / "output").symlink_to("/dev/full")
    assert task.run().result == Finish.SUCCEEDED
    assert task.part().offset > 0


def test_a_grant_for_one_owner_opens_no_other_task_of_the_name(tmp_path):
    task = Task(tmp_path, "echo", "secret", user="ann")
    task.run()
    for state in State.RUNNING, State.QUEUED:
        task.become(state)
        assert task.printed() == "secret\n"
        for other in Owner("bob", ""), Owner("ann", "lab"):
            assert not task.part(owner=other).data


def test_only_its_reader_can_open_a_part():
    key, part = ReadersKey(), OutputPart(data=bytes(range(256)))
    sealed = seal(part, key.public)
    assert key.open(sealed) == part
    with pytest.raises(RackfitError):
        ReadersKey().open(sealed)


HOSTILE = "\x1b[31mré\x1b[0m\x1b]52;c;eA==\x07\x1b[2J\x9b\u202e\t50%\r".encode() + b"\xff\0"


@pytest.mark.parametrize("size", [1, 100])
def test_a_terminal_gets_text_however_the_output_is_cut(capsys, monkeypatch, size):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printer = OutputPrinter(raw=False)
    for start in range(0, len(HOSTILE), size):
        printer.write(HOSTILE[start : start + size])
    printer.end_line()
    shown = r"ré\x1b]52;c;eA==\x07\x1b[2J\x9b\u202e" + "\t50%\r" + r"\xff\x00" + "\n"
    assert capsys.readouterr().out == shown


def test_a_pipe_gets_the_bytes(capsysbinary):
    printer = OutputPrinter(raw=False)
    printer.write(HOSTILE)
    printer.end_line()
    assert capsysbinary.readouterr().out == HOSTILE


def test_folders_go_by_age_and_size_but_never_one_in_use_or_of_the_first_release(tmp_path):
    folders, now = Task(tmp_path, "true").executor.folders, time.time()
    ages = {"1-released": 999, "2-runs": 999, "3-old": 500, "4-large": 50, "5-new": 10}
    for name, age_s in ages.items():
        (work := folders.root / name / "member-0" / "work").mkdir(parents=True)
        (work / "data").write_bytes(b"x" * 100_000)
        (work / "link").symlink_to(tmp_path)
        work.chmod(0o500)
        if "released" not in name:
            (folders.root / name / "attempt.json").touch()
        for each in (folders.root / name).iterdir():
            os.utime(each, (now - age_s, now - age_s))

    def left_after(keep_bytes):
        folders.sweep({"2-runs"}, now, 100, keep_bytes)
        return sorted(each.name[0] for each in folders.root.iterdir())

    assert (left_after(10**9), left_after(150_000)) == (list("1245"), list("125"))
    assert (tmp_path / "runs.json").exists()
