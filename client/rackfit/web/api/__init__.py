"""The public HTTP API. `models` holds its JSON, from which FastAPI writes the OpenAPI document."""

from fastapi import APIRouter

from rackfit.web.api import pool, streams, tasks
from rackfit.web.failures import failing_with

router = APIRouter(prefix="/api/v1", responses=failing_with(400, 503))
for part in tasks, streams, pool:
    router.include_router(part.router)
