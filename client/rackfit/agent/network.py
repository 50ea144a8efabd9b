"""Where a task's first member can be reached: this host's address, and its free ports."""

import ipaddress
import random
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain


def own_address(bootstrap: str) -> str:
    """A node's name need not resolve. The address by which the host reaches Kafka is the likeliest.

    Where Kafka is on this very host, others may still know it by its name.
    """
    host, _, port = bootstrap.split(",")[0].strip().rpartition(":")
    with suppress(OSError):
        family, kind, _, _, broker = socket.getaddrinfo(
            host.strip("[]"), port, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(broker)  # It only chooses a route, and sends nothing.
            address: str = probe.getsockname()[0]
        if ipaddress.ip_address(address).is_loopback:
            with suppress(OSError):
                return socket.gethostbyname(socket.gethostname())
        return address
    return socket.gethostname()


def free_ports(ports: range, promised: Collection[int]) -> Iterator[int]:
    """From a random one on, since two agents may share a host."""
    first = random.randrange(len(ports))
    for port in chain(ports[first:], ports[:first]):
        if port not in promised:
            try:
                with socket.socket() as probe:
                    probe.bind(("", port))
            except OSError:
                continue
            yield port
