"""This host, described as a node."""

import math
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import psutil
import structlog

from rackfit.importers import nvidia_smi
from rackfit.importers.listing import Listing, Options
from rackfit_placer.core.inventory import describe
from rackfit_proto import Node
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import INT64_MAX, MILLI, quantity

_QUERY: Final = ("--query-gpu=index,name,memory.total", "--format=csv")
_QUERY_TIMEOUT_S: Final = 20


class Host:
    def __init__(
        self, name: str, labels: Mapping[str, str], cpus: str | None, memory: str | None
    ) -> None:
        self.name = name
        self._node = Node(name=name, host=socket.gethostname(), labels=labels)
        offered = self._node.allocatableResource
        cores = quantity("--cpus", cpus) if cpus else psutil.cpu_count() or 1
        offered.milliCPU = min(math.floor(cores * MILLI), INT64_MAX)
        offered.memory = (
            math.floor(quantity("--memory", memory)) if memory else psutil.virtual_memory().total
        )
        describe(self._node)

    def describe(self) -> Node:
        """Cards that cannot be read are not offered. Tasks that hold them keep them."""
        node = Node()
        node.CopyFrom(self._node)
        if program := shutil.which("nvidia-smi"):
            try:
                output = subprocess.check_output(
                    [program, *_QUERY], text=True, timeout=_QUERY_TIMEOUT_S
                )
                lines = [(n, line) for n, line in enumerate(output.splitlines(), 1) if line.strip()]
                if cards := nvidia_smi.read(Listing(Path(program), lines, Options(self.name))):
                    node.gpu.CopyFrom(cards.events[0].node.gpu)
                    node.annotations.update(cards.events[0].node.annotations)
            except (subprocess.SubprocessError, OSError, InvalidInputError) as error:
                structlog.get_logger().warning("nvidia-smi failed", error=str(error))
        return node
