"""How `Usage` records are stored."""

import json
from typing import Final

from rackfit_proto.usage_pb2 import Usage

USAGE_FORMAT: Final = 1


def usage_key(usage: Usage) -> bytes:
    return json.dumps([usage.pool, usage.qos, usage.user, usage.model, usage.day]).encode()
