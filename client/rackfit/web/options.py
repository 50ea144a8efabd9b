"""What an operator chooses for the web server."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class WebOptions:
    allowed_hosts: Sequence[str] = ()
    allow_writes: bool = False  # Even with identity off.
    issuer: str | None = None
    audience: str = "rackfit"
    client_id: str = "rackfit"
    timeout_s: float = 30

    def __post_init__(self) -> None:
        if self.issuer:
            from rackfit_bus.identity.oidc import checked_url

            checked_url(self.issuer)
