"""The environment variables that must never reach a task."""

from typing import Final

SECRET_VARIABLES: Final = (
    "RACKFIT_SASL_PASSWORD",
    "RACKFIT_TLS_KEY_PASSWORD",
    "RACKFIT_TOKEN",
    "RACKFIT_TOKEN_FILE",
)
