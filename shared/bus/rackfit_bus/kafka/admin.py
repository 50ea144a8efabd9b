"""Creating missing topics, and checking the ones that exist."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rackfit_bus.kafka.clients import REQUEST_TIMEOUT_S, Cluster
from rackfit_bus.kafka.topic_rules import MAX_REPLICAS, Described, settings_for
from rackfit_bus.topics import Topic
from rackfit_proto.errors import RackfitError

_BROKERS_DEFAULT: Final = -1  # As a replication factor.
_FOR_TRANSACTIONS: Final = 1  # As a kind of coordinator.
_SET_ON_THE_TOPIC: Final = 1  # As the source of a setting.
_COORDINATOR_TRIES: Final = 100
_SETTING_REFUSED: Final = errors.PolicyViolationError, errors.InvalidConfigurationError


class UnsafeTopicError(RackfitError):
    pass


async def ensure_topics(
    cluster: Cluster, topics: Sequence[Topic], transactional_id: str = "rackfit"
) -> list[Described]:
    """Create those that are missing, and refuse any that could lose or reorder records."""
    names = [topic.name for topic in topics]
    async with cluster.admin() as admin, asyncio.timeout(REQUEST_TIMEOUT_S):
        # Describing a missing topic can create it with the broker's defaults, so list first.
        present = set(await admin.list_topics())
        if missing := [topic for topic in topics if topic.name not in present]:
            await _require_whole_cluster(admin, missing[0], transactional_id)
            for topic in missing:
                await _create_with_most_replicas(admin, topic)
            while not set(names) <= set(await admin.list_topics()):
                await asyncio.sleep(0.02)
        for topic in topics:
            if topic.chosen:
                await _apply_choices(admin, topic)
        described = await _describe(admin, topics)
    if faults := [fault for each in described for fault in each.faults()]:
        raise UnsafeTopicError(f"Unsafe topic settings: {'; '.join(faults)}.")
    return described


async def describe_topics(cluster: Cluster, topics: Sequence[Topic]) -> list[Described]:
    """Those that exist. It creates nothing."""
    async with cluster.admin() as admin, asyncio.timeout(REQUEST_TIMEOUT_S):
        present = set(await admin.list_topics())
        return await _describe(admin, [topic for topic in topics if topic.name in present])


async def check_reply_topics(cluster: Cluster, names: Sequence[str]) -> dict[str, int]:
    """Gives the number of partitions of each."""
    described = await describe_topics(cluster, list(map(Topic, names))) if names else []
    for name in set(names) - {each.topic.name for each in described}:
        raise UnsafeTopicError(f"The reply topic {name} does not exist, or may not be seen.")
    if faults := [fault for each in described for fault in each.faults_for_writing()]:
        raise UnsafeTopicError(f"The reply topic {'; '.join(faults)}.")
    return {each.topic.name: len(each.partitions) for each in described}


async def has_topic(cluster: Cluster, topic: Topic) -> bool:
    async with cluster.consumer() as consumer:
        return topic.name in await consumer.topics()


async def require_topic(cluster: Cluster, topic: Topic) -> None:
    """For clients, which create nothing: a missing topic is most likely a misspelt pool."""
    if not await has_topic(cluster, topic):
        raise RackfitError(
            f"There is no topic {topic.name} at {cluster.bootstrap}. "
            "The service that owns it creates it when it first starts."
        )


async def _require_whole_cluster(
    admin: AIOKafkaAdminClient, topic: Topic, transactional_id: str
) -> None:
    """A topic keeps its number of replicas, so none is created while brokers have yet to join.

    No client can see brokers that never started, but two of the cluster's settings tell of them.
    Until there are enough, Kafka has no transaction coordinator and refuses its own default.
    """
    for _ in range(_COORDINATOR_TRIES):
        with suppress(errors.CoordinatorNotAvailableError):
            await admin.find_coordinator(transactional_id, _FOR_TRANSACTIONS)
            break
        await asyncio.sleep(0.1)
    else:
        raise _too_few_brokers("transaction.state.log.replication.factor")
    try:
        with suppress(*_SETTING_REFUSED):
            await _create(admin, topic, _BROKERS_DEFAULT, {}, dry_run=True)
    except errors.InvalidReplicationFactorError:
        raise _too_few_brokers("default.replication.factor") from None


def _too_few_brokers(setting: str) -> Any:
    return errors.NotEnoughReplicasError(f"fewer brokers have joined than the cluster's {setting}")


async def _create_with_most_replicas(admin: AIOKafkaAdminClient, topic: Topic) -> None:
    """Kafka places replicas on brokers that are down too, though it does not list those brokers."""
    for replicas in range(MAX_REPLICAS, 0, -1):
        try:
            return await _create_as_allowed(admin, topic, replicas)
        except errors.InvalidReplicationFactorError as error:
            refusal = error
        except _SETTING_REFUSED as error:
            refusal = error
            break
    raise RackfitError(f"Kafka refused to create the topic {topic.name}: {refusal}")


async def _create_as_allowed(admin: AIOKafkaAdminClient, topic: Topic, replicas: int) -> None:
    """Hosted brokers forbid some settings. Those are left at defaults, which are checked later."""
    wanted, allowed = settings_for(topic, replicas), {}
    with suppress(*_SETTING_REFUSED):
        await _create(admin, topic, replicas, wanted)
        return
    for key, value in wanted.items():
        with suppress(*_SETTING_REFUSED):
            await _create(admin, topic, replicas, {key: value}, dry_run=True)
            allowed[key] = value
    await _create(admin, topic, replicas, allowed)


async def _create(
    admin: AIOKafkaAdminClient,
    topic: Topic,
    replicas: int,
    settings: Mapping[str, str],
    *,
    dry_run: bool = False,
) -> None:
    new = NewTopic(topic.name, 1, 1, topic_configs={"cleanup.policy": topic.policy, **settings})
    new.replication_factor = replicas  # The constructor does not take -1.
    ((_, code, message),) = (await admin.create_topics([new], validate_only=dry_run)).topic_errors
    if code != errors.TopicAlreadyExistsError.errno:
        _raise_for(code, f"create the topic {topic.name}", message)


async def _apply_choices(admin: AIOKafkaAdminClient, topic: Topic) -> None:
    """Kafka replaces all of a topic's own settings at once, so the others are sent again."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic.name)
    (described,) = await admin.describe_configs([resource])
    ((code, message, _, _, entries),) = described.resources
    _raise_for(code, f"describe the topic {topic.name}", message)
    own = {key: value for key, value, _, source, *_ in entries if source == _SET_ON_THE_TOPIC}
    if not topic.chosen.items() <= own.items():
        resource.configs = {**own, **topic.chosen}
        (altered,) = await admin.alter_configs([resource])
        ((code, message, _, _),) = altered.resources
        _raise_for(code, f"change the settings of the topic {topic.name}", message)


async def _describe(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> list[Described]:
    if not (names := [topic.name for topic in topics]):
        return []
    partitions = {each["topic"]: each["partitions"] for each in await admin.describe_topics(names)}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    settings = {}
    for response in await admin.describe_configs(resources):
        for code, message, _, name, entries in response.resources:
            _raise_for(code, f"describe the topic {name}", message)
            if not partitions[name]:
                raise errors.LeaderNotAvailableError(name)  # It is still being created.
            settings[name] = {key: value for key, value, *_ in entries if value}
    brokers = len((await admin.describe_cluster())["brokers"])
    return [Described(t, partitions[t.name], settings[t.name], brokers) for t in topics]


def _raise_for(code: int, action: str, message: str | None) -> None:
    """What a caller can wait out or work round keeps its type. The rest is for the operator."""
    error = errors.for_code(code)
    if error.retriable or error in (*_SETTING_REFUSED, errors.InvalidReplicationFactorError):
        raise error(message)
    if error is not errors.NoError:
        raise RackfitError(f"Kafka refused to {action}: {message or error.__name__}")
