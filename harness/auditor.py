"""A second opinion on placements, from the inputs and the replies alone."""

import json
from collections import Counter, defaultdict
from fractions import Fraction

from rackfit_proto import State
from rackfit_proto.units import quantity

DECISION = "volcano.sh/topology-decision"
MIG = "nvidia.com/mig-"


class Auditor:
    def __init__(self):
        self.nodes = {}
        self.levels = []
        self._inline_nodes = {}
        self._card_of = {}  # By the uuid of each slice that was ever listed.
        self.holding = {}  # By task: its last reply, while that has placements.
        self._seats = defaultdict(dict)  # By node, then by task and member.
        self._most_cpu = defaultdict(int)
        self.suspended = set()
        self.lent = {}  # By task, member and resource.

    def see_event(self, event):
        self._inline_nodes.update((node.name, node) for node in event.submit.spec.nodes)
        if event.HasField("node"):
            self.nodes[event.node.name] = event.node
            for index, info in enumerate(event.node.gpu.info):
                self._card_of |= dict.fromkeys((each.uuid for each in info.slices), index)
            lent = int(event.node.annotations.get("volcano.sh/oversubscription-cpu", 0))
            cpu = event.node.allocatableResource.milliCPU + lent
            self._most_cpu[event.node.name] = max(self._most_cpu[event.node.name], cpu)
        elif event.HasField("topology"):
            self.levels = list(event.topology.levels)
        elif event.HasField("removeNode"):
            self.nodes.pop(event.removeNode.name, None)
            self._seats.pop(event.removeNode.name, None)

    def members_on(self, name):
        return self._seats[name]

    def node_named(self, name):
        return self.nodes.get(name) or self._inline_nodes[name]

    def see_reply(self, reply):
        """True if it is news of a placement, which is then checked."""
        old = self.holding.get(reply.task)
        if reply.state == State.SUSPENDED:
            self.suspended.add(reply.task)
        elif reply.revision and reply.task in self.suspended:
            self.suspended.remove(reply.task)
            if reply.state in (State.PLACED, State.RUNNING):
                self._check_resumption(reply)
        if not reply.revision or (old and reply.placements and old.attempt == reply.attempt):
            return False
        for member, placement in enumerate(old.placements if old else ()):
            self._seats[placement.node].pop((reply.task, member), None)
        self.holding.pop(reply.task, None)
        if not reply.placements:
            return False
        assert reply.state in (State.PLACED, State.RUNNING)
        self.holding[reply.task] = reply
        if reply.name not in self.nodes:  # It brought its own, which nothing else is booked on.
            return True
        wanted = reply.request
        assert len(reply.placements) == (wanted.members or 1)
        for member, placement in enumerate(reply.placements):
            self._lend(reply.task, member, wanted, self.nodes[placement.node])
            self._seats[placement.node][reply.task, member] = wanted, placement
        if reply.state == State.RUNNING:  # An adopted task may overdraw all but the cards.
            for placement in reply.placements:
                self._most_cpu[placement.node] += wanted.requestedResource.milliCPU
                self._check_cards(reply.task, wanted, placement, self.nodes[placement.node])
            return True
        names = [placement.node for placement in reply.placements]
        assert not wanted.distinctNodes or len(set(names)) == len(names)
        if wanted.sameLabel:
            assert (
                len({self.nodes[name].labels.get(wanted.sameLabel) for name in names} - {None}) == 1
            )
        assert self.in_one_domain(wanted, names)
        if levels := self.levels_of(wanted):
            paths = [(*path_of(self.nodes[name], levels), name) for name in names]
            assert paths == sorted(paths)
        for placement in reply.placements:
            assert passes_filters(wanted, self.nodes[placement.node])
            self._check_amounts(reply.task, wanted, self.nodes[placement.node])
            self._check_cards(reply.task, wanted, placement, self.nodes[placement.node])
            self._check_zones(wanted, placement, self.nodes[placement.node])
        return True

    def levels_of(self, wanted):
        label = wanted.topology.required or wanted.topology.preferred
        return self.levels if label in self.levels else [label] * bool(label)

    def in_one_domain(self, wanted, names):
        if len({self.nodes[name].labels.get("rackfit/cluster", "") for name in names}) > 1:
            return False
        if not (required := wanted.topology.required):
            return True
        levels = self.levels_of(wanted)
        paths = {path_of(self.nodes[name], levels[: levels.index(required) + 1]) for name in names}
        return len(paths) == 1 and paths.pop()[-1] != ""

    def free_slices(self, node, but=None):
        """Triples of a card's index or None, a profile and a uuid. `but` is a task to leave out."""
        listed, held, unsliced = Counter(slices_of(node)), Counter(), set()
        for (name, _), (wanted, placement) in self._seats[node.name].items():
            if name != but:
                held.update(self._slices_held(name, wanted, placement))
                unsliced.update(() if slices_asked(wanted)[0] else placement.gpus)
        old = {card for card, _, _ in held.keys() - listed.keys()}
        closed = old | unsliced | ({None} if old else set())
        free = () if None in old else (listed - held).elements()
        return [each for each in free if each[0] not in closed]

    def _slices_held(self, name, wanted, placement):
        profile, count = slices_asked(wanted)
        if not placement.gpuSlices:
            return [(None, profile, "")] * count
        return [(self._card_of[uuid], profile, uuid) for uuid in placement.gpuSlices]

    def _check_slices(self, task, wanted, placement, node):
        profile, count = slices_asked(wanted)
        mine = self._slices_held(task, wanted, placement)
        assert len(mine) == count
        assert list(placement.gpus) == sorted({card for card, _, _ in mine} - {None})
        assert all(accepts(wanted.gpu, node.gpu.info[index]) for index in placement.gpus)
        members = (at for (name, _), (_, at) in self._seats[node.name].items() if name == task)
        taken = Counter(each for at in members for each in self._slices_held(task, wanted, at))
        assert taken <= Counter(self.free_slices(node, but=task)), profile

    def _check_resumption(self, reply):
        """Those that run together need no more CPU than the node has ever had."""
        for placement in reply.placements:
            seats = self._seats[placement.node].items()
            active = [each for (name, _), (each, _) in seats if name not in self.suspended]
            assert (
                sum(each.requestedResource.milliCPU for each in active)
                <= self._most_cpu[placement.node]
            )

    def _lend(self, task, member, wanted, node):
        """An offline task takes what is lent first, and no more than is left of it."""
        lends = is_offline(wanted) and node.annotations.get("volcano.sh/oversubscription") == "true"
        for field, key in ("milliCPU", "cpu"), ("memory", "memory"):
            offered = int(node.annotations.get(f"volcano.sh/oversubscription-{key}", 0)) * lends
            left = lends and max(
                offered - sum(self.lent[*each, field] for each in self._seats[node.name]), 0
            )
            self.lent[task, member, field] = min(getattr(wanted.requestedResource, field), left)

    def _check_zones(self, wanted, placement, node):
        assert (DECISION in placement.annotations) == bool(node.numa)
        zones, mine = {str(zone.id): zone for zone in node.numa}, zones_of(placement)
        policy = wanted.annotations.get("volcano.sh/numa-topology-policy")
        assert policy != "single-numa-node" or len(mine) <= 1
        if node.numa and policy in ("single-numa-node", "restricted"):
            assert set(placement.gpus) <= {index for name in mine for index in zones[name].gpus}
        for name, amounts in mine.items():
            here = [zones_of(at).get(name, {}) for _, at in self._seats[node.name].values()]
            active = [
                zones_of(at).get(name, {})
                for (task, _), (_, at) in self._seats[node.name].items()
                if task not in self.suspended
            ]
            for key, total in (
                ("cpu", Fraction(zones[name].milliCPU, 1000)),
                ("memory", zones[name].memory),
            ):
                if key in amounts:
                    assert (
                        sum(
                            quantity(key, each.get(key, "0"))
                            for each in (active if key == "cpu" else here)
                        )
                        <= total
                    ), key

    def _check_amounts(self, task, wanted, node):
        seats = self._seats[node.name]
        here = [each for each, _ in seats.values()]
        for field in "milliCPU", "memory", "storage":
            ordinary = {
                key: getattr(each.requestedResource, field) - self.lent.get((*key, field), 0)
                for key, (each, _) in seats.items()
                if field != "milliCPU" or key[0] not in self.suspended
            }
            if any(amount for (name, _), amount in ordinary.items() if name == task):
                outside = getattr(node.requestedResource, field)
                assert sum(ordinary.values()) + outside <= getattr(
                    node.allocatableResource, field
                ), field
        for key in (key for key in wanted.extendedResources if not key.startswith(MIG)):
            booked = sum(quantity(key, each.extendedResources.get(key, "0")) for each in here)
            assert booked <= quantity(key, node.extendedResources.get(key, "0")), key

    def _check_cards(self, task, wanted, placement, node):
        if slices_asked(wanted)[0]:
            self._check_slices(task, wanted, placement, node)
            return
        gpu = wanted.gpu
        assert not placement.gpuSlices
        assert len(set(placement.gpus)) == (gpu.count or bool(gpu.milli or gpu.memoryMiB))
        assert len({node.gpu.info[index].name for index in placement.gpus}) <= 1
        for index in placement.gpus:
            info = node.gpu.info[index]
            assert accepts(gpu, info)
            assert not info.slices
            assert str(index) not in node.annotations.get("volcano.sh/gpu-unhealthy-ids", "").split(
                ","
            )
            sharers = [each for each, at in self._seats[node.name].values() if index in at.gpus]
            outside = sum(
                Fraction(use.milli, 1000) for use in node.cardsInUse if use.index == index
            )
            assert sum(held_of(each, info) for each in sharers) + outside <= 1, f"card {index}"


def passes_filters(wanted, node):
    is_share = wanted.gpu.memoryMiB or 0 < wanted.gpu.milli < 1000
    if (node.needsImage and not wanted.image) or (node.wholeCardsOnly and is_share):
        return False
    evicting = node.annotations.get("volcano.sh/offline-job-evicting") == "true"
    return (
        not (evicting and is_offline(wanted))
        and wanted.nodeName in ("", node.name)
        and (not wanted.nodeSelectors or node.label in wanted.nodeSelectors)
        and (wanted.toleratesUnschedulable or not node.unschedulable)
        and all(node.labels.get(key) == value for key, value in wanted.matchLabels.items())
        and not untolerated(wanted, node, "NoSchedule", "NoExecute")
    )


def untolerated(wanted, node, *effects):
    def tolerates(toleration, taint):
        if toleration.operator == "Exists":
            matches = toleration.key in ("", taint.key)
        else:
            matches = (toleration.key, toleration.value) == (taint.key, taint.value)
        return matches and toleration.effect in ("", taint.effect)

    taints = (taint for taint in node.taints if taint.effect in effects)
    return [t for t in taints if not any(tolerates(each, t) for each in wanted.tolerations)]


def path_of(node, levels):
    return tuple(node.labels.get(level, "") for level in levels)


def slices_asked(wanted):
    """A profile and a count."""
    for key, count in wanted.extendedResources.items():
        if key.startswith(MIG):
            return key.removeprefix(MIG), int(count)
    return (wanted.gpu.profile, wanted.gpu.count) if wanted.gpu.profile else ("", 0)


def slices_of(node):
    """It follows a slice by its uuid, so each that a node lists must have one."""
    if not any(info.slices for info in node.gpu.info):
        resources = ((k, n) for k, n in node.extendedResources.items() if k.startswith(MIG))
        return [(None, k.removeprefix(MIG), "") for k, n in resources for _ in range(int(n))]
    not_ours = node.annotations.get("volcano.sh/gpu-unhealthy-ids", "").split(",")
    not_ours += (str(use.index) for use in node.cardsInUse)
    ours = ((n, info) for n, info in enumerate(node.gpu.info) if str(n) not in not_ours)
    return [(index, each.profile, each.uuid) for index, info in ours for each in info.slices]


def held_of(wanted, info):
    """A task on a slice of a card that is whole again holds all of it."""
    return 1 if slices_asked(wanted)[0] else share_of(wanted.gpu, info)


def accepts(gpu, info):
    names = info.name.lower(), info.product.lower()
    return not gpu.models or any(model.lower() in names for model in gpu.models)


def share_of(gpu, info):
    if gpu.memoryMiB:
        return (gpu.memoryMiB << 20) / quantity("size", info.memory_size)
    return 1 if gpu.count else Fraction(gpu.milli, 1000)


def is_offline(wanted):
    return wanted.annotations.get("volcano.sh/qos-level") in ("BE", "-1")


def zones_of(placement):
    return json.loads(placement.annotations.get(DECISION, '{"numa": {}}'))["numa"]
