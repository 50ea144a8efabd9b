"""The limits of a task's account and membership, merged into its QoS's in Slurm's order."""

from collections.abc import Mapping
from itertools import chain
from typing import Final

from rackfit_placer.core.quota.accounts import AccountScope
from rackfit_placer.core.quota.rules import Cap, Level, Measure, Rules, cap_for
from rackfit_proto import accounts
from rackfit_proto.accounts import REPLACED_BY

# These are checked before the QoS's limits on resources, and the rest after them.
_COUNTS: Final = "GrpJobs", "GrpWall", "MaxJobs", "MaxWall"
_AT_SUBMIT: Final = (
    "GrpTRES",
    "GrpSubmitJobs",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "GrpWall",
    "MaxTRESMins",
    "MaxTRES",
    "MaxSubmitJobs",
    "MaxWall",
)
_FIRST_ACCOUNT: Final = 3  # In a task's scopes, after its QoS, its user there, and its membership.


def own_caps(limits: Mapping[str, str], account: str, depth: int | None = None) -> list[Cap]:
    """Those that an account sets, so far above the task's own; or with no depth, a member."""
    caps = []
    for limit, resource, value in accounts.limits_of(limits):
        cap = cap_for(limit, resource, value, REPLACED_BY[limit.name])._replace(account=account)
        if cap.level is Level.QOS and depth is not None:
            cap = cap._replace(level=Level.ACCOUNT, index=_FIRST_ACCOUNT + depth)
        elif cap.level is not Level.TASK:
            cap = cap._replace(level=Level.MEMBER, index=_FIRST_ACCOUNT - 1)
        caps.append(cap)
    return caps


def with_account(rules: Rules, account: AccountScope, user: str) -> Rules:
    """A Grp limit holds at every level. Of a Max limit, only the nearest setting does."""
    member = account.listed.get(user)
    nearest = {_kind(c): c for c in own_caps(member.limits, account.shown_name)} if member else {}
    above: list[list[Cap]] = []
    for depth, each in enumerate(account.path):
        caps = own_caps(each.record.limits, each.shown_name, depth) if each.record else []
        above.append([cap for cap in caps if cap.level is Level.ACCOUNT])
        for cap in caps:
            if cap.level is not Level.ACCOUNT:
                nearest.setdefault(_kind(cap), cap._replace(account=account.shown_name))
    own = sorted(nearest.values(), key=lambda cap: (accounts.LIMITS.index(cap.limit), cap.resource))
    replaced = {(cap.limit.name, cap.resource) for cap in rules.caps}
    levels = [[cap for cap in caps if _kind(cap) not in replaced] for caps in (own, *above)]
    added = list(chain(*levels))
    if not added:
        return rules
    starting = [cap for cap in added if cap.measure is not Measure.SUBMITTED]
    merged = Rules(rules.record)
    merged.set_checks(
        [*rules.caps, *added],
        [
            *rules.at_start[: rules.count_checks],
            *(cap for cap in starting if cap.limit.name in _COUNTS),
            *rules.at_start[rules.count_checks :],
            *(cap for cap in starting if cap.limit.name not in _COUNTS),
        ],
        [
            *rules.submit_order,
            *(c for caps in levels for name in _AT_SUBMIT for c in caps if c.limit.name == name),
        ],
    )
    return merged


def _kind(cap: Cap) -> tuple[str, str]:
    """As the QoS limit that would replace it."""
    return REPLACED_BY[cap.limit.name], cap.resource
