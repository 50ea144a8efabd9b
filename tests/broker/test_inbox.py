from rackfit_bus.kafka.admin import ensure_topics
from rackfit_bus.leading.inbox import open_inbox
from rackfit_bus.topics import PoolTopics
from rackfit_qos.service import qos_service


async def test_a_leaders_first_checkpoint_keeps_its_place_in_the_pools_topics(cluster, name):
    """It commits before it looks for them. A successor would else enter every attempt again."""
    pool = PoolTopics("default", name)
    service = qos_service(pool.qos)
    await ensure_topics(cluster, service.topics, service.transactional_id)
    async with open_inbox(cluster, service, {pool.attempts.name: 7}, skip_lost=False) as inbox:
        assert inbox.offsets().get(pool.attempts.name) == 7
