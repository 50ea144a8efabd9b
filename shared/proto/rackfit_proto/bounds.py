"""The largest tasks, nodes and pools that rackfit accepts."""

from typing import Final

# Together these keep the largest reply, and the largest state record, under Kafka's 1 MiB.
MAX_TASK_BYTES: Final = 128 << 10
MAX_TASK_NAME_BYTES: Final = 1024
MAX_NODE_NAME_BYTES: Final = 253
MAX_MODEL_BYTES: Final = 128
MAX_MEMBERS: Final = 1024
MAX_TASK_CARDS: Final = 8192
MAX_TASK_SLICES: Final = 2048
MAX_SLICE_NAME_BYTES: Final = 64  # Of a uuid, and of a profile.
MAX_TASK_ZONES: Final = 4096
MAX_ZONE_ID: Final = 1023
MAX_NODE_ZONES: Final = 16
MAX_NODE_CARDS: Final = 1024
MAX_NODE_SLICES: Final = 1024
# These bound a pool's memory, and the work that one request can cause.
MAX_NODE_BYTES: Final = 512 << 10
MAX_MAP_ENTRIES: Final = 1000
MAX_TAINTS: Final = 64  # Of a node, and as many tolerations of a task.
MAX_LEVELS: Final = 16
MAX_LABEL_KEY_BYTES: Final = 317  # As in Kubernetes.
MAX_INLINE_NODES: Final = 10_000
MAX_POOL_NODES: Final = 200_000
MAX_LIVE_TASK_BYTES: Final = 1 << 30
MAX_USER_TASK_BYTES: Final = MAX_LIVE_TASK_BYTES // 4
MEMBER_BYTES: Final = 256  # What each member counts as, beside the request itself.
MAX_ARRAY_ELEMENTS: Final = 100_000
MAX_ARRAY_REPLY_BYTES: Final = 256 << 20  # Of the elements that one event could place.
MAX_DEPENDENCIES: Final = 1000
MAX_RETRIES: Final = 1000
MAX_ENDED_TASK_BYTES: Final = 256 << 20  # Of the requests that are kept whole, for a requeue.
MAX_RESERVE_DEPTH: Final = 256
MAX_RESERVATIONS: Final = 1000
MAX_REASON_BYTES: Final = 1024
MAX_PATH_BYTES: Final = 4096
MAX_PORT: Final = 65535
OUTPUT_KEY_BYTES: Final = 32
