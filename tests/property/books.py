"""Who holds what, counted afresh from the replies, and whether that is within the limits."""

import math
from collections import Counter, defaultdict

from harness.auditor import Auditor, share_of, slices_asked
from harness.events import card
from rackfit_proto import qos
from rackfit_proto.units import MINUTE_NS, to_ns
from tests.property.traffic import PRODUCTS, SIZES
from tests.support import oracle

UNITS = {"cpu": 1000, "mem": 1 << 20, "node": 1, "job": 1, "gres/gpu": 7000}
TIMED = "MaxWall", "MaxTRESMinsPerJob", "MaxTRESRunMinsPerUser", "GrpTRESRunMins"
COUNTING = {"GrpJobs": "group", "GrpTRES": "group", "MaxTRESPerJob": "task"}
COUNTING |= {"MaxJobsPerUser": "user", "MaxTRESPerUser": "user"}
COUNTING |= {"GrpSubmitJobs": None, "MaxSubmitJobsPerUser": None}
SCALES_REQUESTS = qos.Flag.UsageFactorSafe


def members_of(reply, auditor):
    """Each member's node, model and thousandths of a card."""
    for placement in reply.placements:
        model, milli = "", 0
        if placement.gpus:
            model = auditor.node_named(placement.node).gpu.info[placement.gpus[0]].name
            info = type("Info", (), card(model, SIZES[model]))
            milli = math.ceil(1000 * share_of(reply.request.gpu, info)) * len(placement.gpus)
        if slices_asked(reply.request)[0]:
            milli = oracle.milli_of_slices(reply.request)
        yield placement.node, model, milli


def recount(held):
    """`held` is pairs of a reply and its members."""
    amounts = Counter(
        job=len(held), node=len({node for _, members in held for node, _, _ in members})
    )
    for reply, members in held:
        for _, model, milli in members:
            amounts["cpu"] += reply.request.requestedResource.milliCPU
            amounts["mem"] += reply.request.requestedResource.memory
            profile, slices = slices_asked(reply.request)
            amounts.update({"gres/gpu": 7 * milli, f"gres/gpu:{model}": 7 * milli})
            amounts[f"gres/gpu:{profile}"] += 7000 * slices
            if product := PRODUCTS.get(model):
                amounts[f"gres/gpu:{product.lower()}"] += 7 * milli
    return +amounts


class Books:
    """Follows the replies, and knows who holds what."""

    def __init__(self):
        self.auditor = Auditor()
        self.held = {}
        self.ended = []
        self.pauses = defaultdict(list)  # By placement: when it was suspended and resumed.

    def see(self, event, replies):
        """Gives each new placement as it is made."""
        if event:
            self.auditor.see_event(event)
        for reply in replies:
            was_suspended = reply.task in self.auditor.suspended
            placed = self.auditor.see_reply(reply)
            if was_suspended != (reply.task in self.auditor.suspended):
                self.pauses[id(self.held[reply.task][0])].append(to_ns(reply.time))
            if reply.task in self.held and (placed or reply.task not in self.auditor.holding):
                self.ended.append((*self.held.pop(reply.task), to_ns(reply.time)))
            if placed:
                self.held[reply.task] = reply, list(members_of(reply, self.auditor))
                yield reply

    def of(self, name, user=None):
        return [
            (reply, members)
            for reply, members in self.held.values()
            if reply.request.qos == name and user in (None, reply.request.user)
        ]

    def check_limits(self, reply, record):
        """Of a new placement. Gives how many limits on amounts it met."""
        name, met = reply.request.qos, 0
        own, group = recount([self.held[reply.task]]), recount(self.of(name))
        counted = {"task": own, "group": group, "user": recount(self.of(name, reply.request.user))}
        lasts_ns = (
            to_ns(reply.deadline) - to_ns(reply.time) if reply.HasField("deadline") else math.inf
        )
        for limit, resource, value in qos.limits_of(record):
            allowed = value * UNITS[limit.resource]
            if COUNTING.get(limit.name) and own[resource]:
                assert counted[COUNTING[limit.name]][resource] <= allowed, limit
                met += 1
            elif limit.name in TIMED and own[resource] and not record.Flags & SCALES_REQUESTS:
                assert own[resource] * lasts_ns <= allowed * MINUTE_NS, limit
        return met
