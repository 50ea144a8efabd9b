"""What earlier releases stored still opens. A sample is never changed: a new format adds one."""

import shutil
from pathlib import Path

import pytest
from google.protobuf import json_format

from rackfit.agent.executor import Executor
from rackfit.operations.backup import read_backup
from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.records import CHECKPOINT_KEY, NewerFormatError, Record
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.model.changes import RecordKind
from rackfit_placer.service import placer_service
from rackfit_proto import Event, ServerReply, Settings, Slurmdb_qos_rec
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core.catalogue import Catalogue
from rackfit_qos.service import qos_service

SAMPLES = sorted(each.parent for each in Path(__file__).parent.glob("*/backup.jsonl.gz"))
POOL = PoolTopics("default", "rackfit")
PLACER, QOS = placer_service(POOL, Settings()), qos_service(POOL.qos)
NEWER = [("rackfit-format", b"99")]


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.name)
def sample(request):
    return request.param


def records(sample, topic):
    stored = read_backup(sample / "backup.jsonl.gz")[1][topic.name.removeprefix("rackfit.")]
    return [Record(*each, topic.name, offset, 0) for offset, each in enumerate(stored)]


def state(sample, topic):
    latest = {each.key.decode(): each.value for each in records(sample, topic)}
    del latest[CHECKPOINT_KEY]
    return latest


def assert_answers_as_it_did(sample, placer):
    lines = (sample / "statuses.jsonl").read_text().splitlines()
    assert lines
    for then in (json_format.Parse(line, ServerReply()) for line in lines):
        now = placer.apply(Event(status={"task": then.task})).answer
        # The wording may change, and the first release left held tasks out of a queue position.
        assert now.queuePosition - then.queuePosition in (0, 1)
        now.error, now.queuePosition = then.error, then.queuePosition
        if not then.HasField("record"):  # Replies have had one since format 4.
            now.ClearField("record")
        now.record.message = then.record.message
        now.record.runMilliseconds = then.record.runMilliseconds
        then.record.SetInParent()
        assert now == then


def test_a_pools_state_restores(sample):
    assert_answers_as_it_did(sample, PLACER.restore(state(sample, POOL.state)).placer)


def test_the_latest_sample_has_every_kind_of_state_record():
    assert {key.split('"')[1] for key in state(SAMPLES[-1], POOL.state)} >= set(RecordKind)


def test_the_journal_replays(sample):
    machine = PLACER.restore({})
    for record in records(sample, POOL.journal):
        machine.replay(record)
    assert_answers_as_it_did(sample, machine.placer)


def test_the_catalogue_restores(sample):
    published = {
        each.key.decode(): each.parse(Slurmdb_qos_rec)
        for each in records(sample, POOL.qos.catalogue)
    }
    assert Catalogue(state(sample, POOL.qos.state)).records == published


def test_the_usage_gives_the_ledger(sample):
    machine, outbox = QOS.restore(state(sample, POOL.qos.state)), Outbox(QOS.dead_letters)
    for record in records(sample, POOL.usage):
        machine.handle(record, 0, outbox)
    rebuilt = {key: Usage.FromString(value) for key, value, _ in outbox.records["rackfit.ledger"]}
    assert rebuilt == {each.key: each.parse(Usage) for each in records(sample, POOL.qos.ledger)}


def test_the_agent_finds_its_runs(sample, tmp_path):
    shutil.copy(sample / "runs.json", tmp_path)
    executor = Executor("gpu", tmp_path, "default")
    assert executor.busy
    assert executor.offset


def test_a_journal_or_usage_record_of_a_newer_format_is_refused(sample):
    with pytest.raises(NewerFormatError, match="format '99'"):
        PLACER.restore({}).replay(records(sample, POOL.journal)[0]._replace(headers=NEWER))
    usage = records(sample, POOL.usage)[0]._replace(headers=NEWER)
    with pytest.raises(NewerFormatError, match="format '99'"):
        QOS.restore({}).handle(usage, 0, Outbox(QOS.dead_letters))
