"""A digest of all the bytes that a generated log leads to, by which two builds are compared.

`python -m tests.property.digests FIRST LAST` prints one line for each seed.
"""

import hashlib
import random
import sys

from harness.events import World
from tests.property import traffic

KINDS = (
    traffic.traffic,
    traffic.traffic,
    traffic.traffic_under_card_quotas,
    traffic.traffic_between_teams,
    traffic.traffic_between_racks,
)
EVENTS = 80


def digest(seed):
    """Of the replies, the usage and the stored state, with one restore from that state."""
    world, seen = World(), hashlib.sha256()
    events = list(KINDS[seed % len(KINDS)](random.Random(seed), EVENTS))
    for number, (pause, event) in enumerate(events, 1):
        world.seconds += min(pause, 500)
        for outcome in world.apply(event):
            seen.update(outcome.SerializeToString(deterministic=True))
        if number in (len(events) * 2 // 3, len(events)):
            for usage in world.engine.ledger():
                seen.update(usage.SerializeToString())
            seen.update(repr(sorted(world.save().items())).encode())
            world.crash_and_restore()
    return seen.hexdigest()


if __name__ == "__main__":
    for each in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        print(each, digest(each))
