"""Which state records have changed since they were last taken."""

import enum


class Kind(enum.StrEnum):
    """In the order that a restore must load them. A record's key is its kind and its names."""

    POOL = "pool"
    QOS = "qos"
    STATUS = "status"
    NODE = "node"
    TASK = "task"
    MIX = "mix"
    PRICES = "prices"
    SPENT = "spent"
    SHARE = "share"
    RANK = "rank"
    USE = "use"


Key = tuple[Kind, *tuple[str, ...]]
Changes = dict[Key, None]  # A set that keeps its order.
