"""The well-known keys of Kubernetes and Volcano."""

from typing import Final

NVIDIA_GPU: Final = "nvidia.com/gpu"
GPU_NUMBER: Final = "volcano.sh/gpu-number"
GPU_MEMORY: Final = "volcano.sh/gpu-memory"
GPU_RESOURCES: Final = (NVIDIA_GPU, GPU_NUMBER, GPU_MEMORY)

GPU_INDEX: Final = "volcano.sh/gpu-index"
GPU_UNHEALTHY_IDS: Final = "volcano.sh/gpu-unhealthy-ids"
PREDICATE_TIME: Final = "volcano.sh/predicate-time"
