"""A pool's settings, with their defaults."""

from typing import Final

from rackfit_placer.core.policies import pipego
from rackfit_placer.core.policies.names import LEAST_FRAGMENTED, POLICIES
from rackfit_placer.core.quota.budgets import PERIODS
from rackfit_proto.bounds import MAX_RESERVE_DEPTH
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.events_pb2 import Settings

MIN_HALF_LIFE_S: Final = 600
_ALWAYS_WRITTEN: Final = (
    "policy",
    "inlinePolicy",
    "pipego",
    "rememberTasks",
    "maxTasks",
    "cardWeight",
)
# How a placer behaved whose release did not have the setting yet.
_BEFORE_THEY_CAME: Final = Settings(reserveDepth=1, maxUserTasks=0)
DEFAULT_SETTINGS: Final = Settings(
    policy=LEAST_FRAGMENTED,
    inlinePolicy="least-allocated",
    rememberSeconds=3600,
    rememberTasks=200_000,
    maxTasks=2_000_000,
    maxUserTasks=500_000,
    pipego=pipego.STOCK,
    safe=False,
    fairShare=False,
    halfLifeSeconds=7 * 24 * 3600,
    cardWeight=10,
    nodeSilentSeconds=0,
    nodeLostSeconds=0,
    startSeconds=0,
    defaultLeases=True,
    requireAccount=False,
    budgetPeriod="",
    identity=False,
    reserveDepth=16,
    cancelNeverSatisfied=False,
    snapshotSeconds=3600,
)


def as_meant(change: Settings) -> Settings:
    """A placer writes its settings in full. So if those lack one, its release did not have it."""
    present = {field.name for field, _ in change.ListFields()}
    if not present.issuperset(_ALWAYS_WRITTEN):
        return change
    meant = Settings()
    meant.CopyFrom(_BEFORE_THEY_CAME)
    meant.MergeFrom(change)
    return meant


def settings_with(change: Settings, settings: Settings = DEFAULT_SETTINGS) -> Settings:
    """A checked copy of `settings`, with the fields that are present in `change` replaced."""
    result = Settings()
    result.CopyFrom(settings)
    if change.HasField("pipego"):
        result.ClearField("pipego")
    result.MergeFrom(as_meant(change))
    for policy in result.policy, result.inlinePolicy:
        if policy not in POLICIES:
            raise InvalidInputError(
                f"There is no policy {quoted(policy)}; choose from {', '.join(POLICIES)}."
            )
    if 0 < result.halfLifeSeconds < MIN_HALF_LIFE_S:
        raise InvalidInputError(f"The half-life must be 0, or at least {MIN_HALF_LIFE_S} seconds.")
    if result.budgetPeriod and result.budgetPeriod not in PERIODS:
        raise InvalidInputError(
            f"There is no budget period {quoted(result.budgetPeriod)}; "
            f"choose from {', '.join(PERIODS)}."
        )
    if not 1 <= result.reserveDepth <= MAX_RESERVE_DEPTH:
        raise InvalidInputError(f"The depth of reservations must be from 1 to {MAX_RESERVE_DEPTH}.")
    if result.nodeLostSeconds and not result.nodeSilentSeconds:
        raise InvalidInputError("A node is lost only after it is silent: set that lease too.")
    pipego.check_plugins(result.pipego)
    return result
