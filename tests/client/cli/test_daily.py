"""What the daily commands do before they reach Kafka."""

import re
import shlex

import pytest
import typer

from harness.events import ROOT
from rackfit.cli import GROUPS, app
from rackfit.cli.submit import TaskOptions, _tasks
from rackfit.live.connection import find_cluster
from rackfit.specs import TaskFields, task
from rackfit_proto.errors import InvalidInputError
from tests.support.commands import parse

EXAMPLES = {name: lines for group in GROUPS.values() for name, (_, *lines) in group.items()}


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_the_help_shows_examples_that_parse(cli, name):
    shown = re.sub(r"\s+", " ", cli(*name.split(), "--help").stdout)
    assert "<bool" not in shown
    for line in EXAMPLES[name]:
        assert f"rackfit {line}" in shown
        parse(shlex.split(line))


def test_the_shell_completes_commands_and_flags(cli):
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return cli(env={"_RACKFIT_COMPLETE": "complete_bash", **words}, prog_name="rackfit").stdout

    assert completions("rackfit doc").split() == ["doctor"]
    assert completions("rackfit submit t --gpu-m").split() == ["--gpu-memory", "--gpu-model"]


def test_python_and_the_command_have_the_same_fields():
    def plain(names):
        return {name.removesuffix("s") for name in names}

    assert plain(TaskFields.__annotations__) == plain([*TaskOptions.__annotations__, "command"])
    assert (
        task("t", gpus=2, gpu_models=["a100"], time_limit="1h", labels={"rack": "a"})
        == (
            _tasks(
                "t",
                None,
                {
                    "gpus": "2",
                    "gpu_model": ["a100"],
                    "time_limit": "60",
                    "label": ["rack=a"],
                    "user": "",
                    "script": None,
                    "command": None,
                },
            )[0]
        )
    )


def test_a_task_file_reads_alike_as_people_save_it(tmp_path):
    clean, saved = ROOT / "examples/tasks.yaml", tmp_path / "tasks.yaml"
    text = clean.read_text().replace("time-limit", "Time_Limit").replace("tasks:", "---\nTasks:")
    saved.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    tasks = _tasks(None, saved, {"qos": "low"})
    assert tasks == _tasks(None, clean, {"qos": "low"})
    assert [(each.qos, each.timeLimitSeconds) for each in tasks] == [
        ("low", 1800),
        ("low", 0),
        ("low", 172800),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must hold a task's fields"),
        ("- name: a\n- cpus: 1", "task 2: It needs a name"),
        ("name: a\n---\n- name: a", "task 2: An earlier one"),
        ("name: a\ngpu_count: 1", "no field 'gpu_count'"),
        ("name: a\nmemory: 512", "memory: '512' needs a unit"),
        ("name: a\nnode: h100-[01-04]", "names 4 nodes"),
        ("name: a\n\tcpus: 1", "line 2"),
    ],
)
def test_a_bad_task_file_is_named(tmp_path, text, cause):
    (tmp_path / "tasks.yaml").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        _tasks(None, tmp_path / "tasks.yaml", {})


def test_a_flag_completes_a_files_task(tmp_path):
    (tmp_path / "tasks.yaml").write_text("name: a\ngpus: 1")
    (read,) = _tasks(None, tmp_path / "tasks.yaml", {"gpu_model": ["t4"]})
    assert (read.gpu.count, read.gpu.models) == (1, ["t4"])


def test_usage_takes_a_day_a_moment_or_a_time_ago(cli):
    def hours(*flags):
        result = cli("usage", "--log", ROOT / "examples/small-cluster.jsonl", "--csv", *flags)
        assert result.exit_code == 0, result.output
        return result.stdout.splitlines()[1:]

    assert (
        hours() == hours("--since=5000w") == hours("--since=1970-1-1", "--until=9999-12-31") != []
    )
    assert hours("--until=5000w") == hours("--since=2099-01-01T09:00Z") == []


def test_a_file_is_not_taken_for_a_name():
    with pytest.raises(InvalidInputError, match="put -f before it"):
        _tasks("tasks.yaml", None, {})


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "config.yaml"
    config.write_bytes(b"\xef\xbb\xbfBootstrap: file:1\r\n\r\ntopic-prefix: file\r\nTLS: yes\r\n")
    monkeypatch.setenv("RACKFIT_BOOTSTRAP", "variable:1")
    monkeypatch.setenv("RACKFIT_TOPIC_PREFIX", "variable")
    found = find_cluster(config, bootstrap="flag:1")
    assert (found.bootstrap, found.topic_prefix, found.tls) == ("flag:1", "variable", True)
