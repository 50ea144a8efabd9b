import asyncio
import os
import shutil
import uuid
from contextlib import contextmanager

import pytest

from harness.processes import serving
from harness.released import unpack
from rackfit.local.broker import Broker, free_port
from rackfit.local.jars import MissingToolError, find_jars, find_java

EAGER_CLEANER = {"log.cleaner.backoff.ms": "500", "log.initial.task.delay.ms": "0"}


@pytest.fixture(scope="session", autouse=True)
def java(pytestconfig, tmp_path_factory):
    try:
        find_java()
        find_jars()
    except MissingToolError as error:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must run the broker's tests. {error}", pytrace=False)
        pytest.skip(str(error))
    archive = pytestconfig.cache.mkdir("kafka") / "classes.jsa"
    if not archive.exists():
        written = archive_classes(tmp_path_factory.mktemp("archive"))
        shutil.move(written, archive.with_name(str(os.getpid()))).replace(archive)
    os.environ["JAVA_TOOL_OPTIONS"] = f"-XX:SharedArchiveFile={archive} -Xlog:disable"


def archive_classes(folder):
    """The tests start dozens of brokers, and with its classes ready one takes half as long."""
    os.environ["JAVA_TOOL_OPTIONS"] = f"-XX:ArchiveClassesAtExit={folder / 'classes.jsa'}"
    with running_broker(folder) as broker:
        broker.process.terminate()
        broker.process.wait(120)  # It writes them as it exits.
    return folder / "classes.jsa"


@contextmanager
def running_broker(folder):
    broker = Broker(folder, settings=EAGER_CLEANER)
    try:
        asyncio.run(broker.wait_until_ready())
        yield broker
    finally:
        broker.kill()


@pytest.fixture(scope="module")
def cluster(java, tmp_path_factory):
    """A new one for each file, since every pool that a test leaves slows the later tests."""
    with running_broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker.cluster


@pytest.fixture
def own_broker(tmp_path):
    """For a test that stops the broker, or that spoils the QoS topics."""
    with running_broker(tmp_path / "broker") as broker:
        yield broker


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Before a command of Python's, it makes that run the first release's code."""
    try:
        return "env", f"PYTHONPATH={unpack(tmp_path_factory.mktemp('released'))}"
    except LookupError as error:
        pytest.skip(str(error))


@pytest.fixture
def name():
    """A topic, pool or QoS name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def qos_service(cluster, tmp_path_factory):
    grpc = f"127.0.0.1:{free_port()}"
    with serving(
        "qos", cluster.bootstrap, tmp_path_factory.mktemp("qos"), "--grpc", grpc
    ) as service:
        service.grpc = grpc
        yield service


@pytest.fixture
def placer(cluster, qos_service, name, tmp_path):
    """Of the pool `name`."""
    grpc = f"127.0.0.1:{free_port()}"
    with serving("placer", cluster.bootstrap, tmp_path, "--pool", name, "--grpc", grpc) as service:
        service.grpc = grpc
        yield service
