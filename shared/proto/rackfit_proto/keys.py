"""The well-known keys of Kubernetes and Volcano."""

import re
from fractions import Fraction
from typing import Final

from rackfit_proto.units import INT64_MAX

NVIDIA_GPU: Final = "nvidia.com/gpu"
GPU_NUMBER: Final = "volcano.sh/gpu-number"
GPU_MEMORY: Final = "volcano.sh/gpu-memory"
GPU_RESOURCES: Final = (NVIDIA_GPU, GPU_NUMBER, GPU_MEMORY)

GPU_INDEX: Final = "volcano.sh/gpu-index"
GPU_UNHEALTHY_IDS: Final = "volcano.sh/gpu-unhealthy-ids"
PREDICATE_TIME: Final = "volcano.sh/predicate-time"

OVERSUBSCRIPTION: Final = "volcano.sh/oversubscription"
LENT_CPU: Final = "volcano.sh/oversubscription-cpu"
LENT_MEMORY: Final = "volcano.sh/oversubscription-memory"
EVICTING: Final = "volcano.sh/offline-job-evicting"
QOS_LEVEL: Final = "volcano.sh/qos-level"
OFFLINE_LEVELS: Final = ("BE", "-1")

TOPOLOGY_POLICY: Final = "volcano.sh/numa-topology-policy"
TOPOLOGY_DECISION: Final = "volcano.sh/topology-decision"

# Labels. Slurm numbers the levels of switches from 0, and no gang spans two clusters.
LEAF_SWITCH: Final = "switch-0"
CLUSTER: Final = "rackfit/cluster"

# On a node: why it, or some of its cards, is out of use.
HEALTH: Final = "rackfit/health"


def lent_amount(text: str) -> int | None:
    """Volcano's plain number. None for a quantity such as `8Gi`, or for a negative one."""
    plain = re.fullmatch(r"[0-9]{1,19}(\.[0-9]{0,19})?([eE][+-]?[0-9]{1,2})?", text)
    return min(int(Fraction(text)), INT64_MAX) if plain else None
