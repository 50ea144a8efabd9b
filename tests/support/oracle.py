"""Every way to place a task, by brute force over what the auditor has seen. It shares no code with
the placer's search."""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, product

from harness.auditor import (
    MIG,
    accepts,
    held_of,
    is_offline,
    passes_filters,
    share_of,
    slices_asked,
)
from rackfit_proto.units import quantity

STRICT_POLICIES = "restricted", "single-numa-node"


def placements(auditor, wanted, closed):
    """Each is a node, a model and thousandths of a card for every member."""
    strict = wanted.annotations.get("volcano.sh/numa-topology-policy") in STRICT_POLICIES
    nodes = {
        name: node
        for name, node in auditor.nodes.items()
        if name not in closed and passes_filters(wanted, node) and not (strict and node.numa)
    }
    for names in combinations_with_replacement(nodes, wanted.members or 1):
        counts = Counter(names)
        values = {nodes[name].labels.get(wanted.sameLabel) for name in counts}
        if wanted.sameLabel and (len(values) > 1 or None in values):
            continue
        if not auditor.in_one_domain(wanted, counts):
            continue
        if wanted.distinctNodes and max(counts.values()) > 1:
            continue
        ways = [set(ways_on(auditor, wanted, nodes[name], n)) for name, n in counts.items()]
        yield from ([member for way in each for member in way] for each in product(*ways))


def ways_on(auditor, wanted, node, members):
    here, gpu = auditor.members_on(node.name), wanted.gpu
    lends = is_offline(wanted) and node.annotations.get("volcano.sh/oversubscription") == "true"
    for field, key in ("milliCPU", "cpu"), ("memory", "memory"), ("storage", "storage"):
        lent = sum(auditor.lent.get((*each, field), 0) for each in here)
        used = sum(getattr(task.requestedResource, field) for task, _ in here.values()) - lent
        own = getattr(node.allocatableResource, field) - getattr(node.requestedResource, field)
        offered = int(node.annotations.get(f"volcano.sh/oversubscription-{key}", 0)) * lends
        free = max(own - used, 0) + max(offered - lent, 0)
        if members * getattr(wanted.requestedResource, field) > free:
            return
    for key, ask in (each for each in wanted.extendedResources.items() if MIG not in each[0]):
        used = sum(quantity(key, t.extendedResources.get(key, "0")) for t, _ in here.values())
        if used + members * quantity(key, ask) > quantity(key, node.extendedResources[key]):
            return
    if slices_asked(wanted)[0]:
        yield from ways_on_slices(auditor, wanted, node, members)
        return
    count = gpu.count or int(bool(gpu.milli or gpu.memoryMiB))
    unhealthy = node.annotations.get("volcano.sh/gpu-unhealthy-ids", "").split(",")
    cards = {
        index: info
        for index, info in enumerate(node.gpu.info)
        if str(index) not in unhealthy and not info.slices and accepts(gpu, info)
    }
    used = Counter({use.index: Fraction(use.milli, 1000) for use in node.cardsInUse})
    for task, placement in here.values():
        used.update({i: held_of(task, cards[i]) for i in placement.gpus if i in cards})
    sets = [s for s in combinations(cards, count) if len({cards[i].name for i in s}) <= 1]
    for chosen in combinations_with_replacement(sets, members):
        taken = Counter(index for each in chosen for index in each)
        if all(used[i] + n * share_of(gpu, cards[i]) <= 1 for i, n in taken.items()):
            yield tuple(
                (node.name, cards[s[0]].name, math.ceil(1000 * share_of(gpu, cards[s[0]])) * count)
                if s
                else (node.name, "", 0)
                for s in chosen
            )


def ways_on_slices(auditor, wanted, node, members):
    profile, count = slices_asked(wanted)
    free = Counter(
        "" if card is None else node.gpu.info[card].name
        for card, its_profile, _ in auditor.free_slices(node)
        if its_profile == profile
        and (not wanted.gpu.models if card is None else accepts(wanted.gpu, node.gpu.info[card]))
    )
    for models in combinations_with_replacement(free, members):
        if all(count * times <= free[model] for model, times in Counter(models).items()):
            yield tuple((node.name, model, milli_of_slices(wanted)) for model in models)


def milli_of_slices(wanted):
    """The traffic has only cards that are divided in sevenths."""
    profile, count = slices_asked(wanted)
    return Fraction(1000 * count * int(profile[0]), 7)
