"""The files that describe rackfit to other programs agree with the code."""

import shutil
import subprocess

import pytest
import yaml
from google.protobuf import descriptor_pool

from harness.events import ROOT
from harness.tools import lacks
from rackfit_bus.topics import PoolTopics
from rackfit_placer.service import placer_service
from rackfit_proto import Settings
from rackfit_qos.service import qos_service

PRIVATE = "state", "usage", "ledger", "attempts"


def titles(value):
    if isinstance(value, dict):
        yield from [value["payload"]["title"]] if "payload" in value else ()
        for each in value.values():
            yield from titles(each)


def test_asyncapi_has_every_public_topic_and_only_messages_that_exist():
    described = yaml.safe_load((ROOT / "docs" / "asyncapi.yaml").read_text())
    pool = PoolTopics("p", "rackfit")
    topics = *placer_service(pool, Settings()).topics, *qos_service(pool.qos).topics
    assert {
        channel["address"].format(pool="p"): "bindings" in channel
        for channel in described["channels"].values()
    } == {topic.name: topic.compacted for topic in topics if not topic.name.endswith(PRIVATE)}
    found = set(map(descriptor_pool.Default().FindMessageTypeByName, titles(described)))
    assert len(found) == 11


@pytest.mark.parametrize("check", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_accepts_the_rules_and_they_fire_when_they_should(check):
    if not shutil.which("promtool"):
        lacks("promtool")
    command = ["promtool", *check.split()]
    run = subprocess.run(command, cwd=ROOT / "monitoring", capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
