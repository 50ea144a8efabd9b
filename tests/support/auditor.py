"""A second opinion on placements, from the inputs and the replies alone."""

from collections import defaultdict
from fractions import Fraction

from rackfit_proto import State
from rackfit_proto.units import quantity


class Auditor:
    def __init__(self):
        self.nodes = {}
        self.holding = {}  # By task: its last reply, while that has placements.
        self._seats = defaultdict(dict)  # By node, then by task and member.

    def see_event(self, event):
        if event.HasField("node"):
            self.nodes[event.node.name] = event.node
        elif event.HasField("removeNode"):
            self.nodes.pop(event.removeNode.name, None)
            self._seats.pop(event.removeNode.name, None)

    def see_reply(self, reply):
        """True if it is news of a placement, which is then checked."""
        old = self.holding.get(reply.task)
        if not reply.revision or (old and reply.placements and old.attempt == reply.attempt):
            return False
        for member, placement in enumerate(old.placements if old else ()):
            self._seats[placement.node].pop((reply.task, member), None)
        self.holding.pop(reply.task, None)
        if not reply.placements:
            return False
        assert reply.state == State.PLACED
        self.holding[reply.task] = reply
        wanted = reply.request
        assert len(reply.placements) == (wanted.members or 1)
        for member, placement in enumerate(reply.placements):
            self._seats[placement.node][reply.task, member] = wanted, placement
        names = [placement.node for placement in reply.placements]
        assert not wanted.distinctNodes or len(set(names)) == len(names)
        if wanted.sameLabel:
            assert (
                len({self.nodes[name].labels.get(wanted.sameLabel) for name in names} - {None}) == 1
            )
        for placement in reply.placements:
            self._check_filters(wanted, self.nodes[placement.node])
            self._check_amounts(wanted, self.nodes[placement.node])
            self._check_cards(wanted, placement, self.nodes[placement.node])
        return True

    def _check_filters(self, wanted, node):
        assert wanted.nodeName in ("", node.name)
        assert not wanted.nodeSelectors or node.label in wanted.nodeSelectors
        assert wanted.toleratesUnschedulable or not node.unschedulable
        assert all(node.labels.get(key) == value for key, value in wanted.matchLabels.items())

    def _check_amounts(self, wanted, node):
        here = [each for each, _ in self._seats[node.name].values()]
        for field in "milliCPU", "memory", "storage":
            if getattr(wanted.requestedResource, field):
                booked = sum(getattr(each.requestedResource, field) for each in here)
                outside = getattr(node.requestedResource, field)
                assert booked + outside <= getattr(node.allocatableResource, field), field
        for key in wanted.extendedResources:
            booked = sum(quantity(key, each.extendedResources.get(key, "0")) for each in here)
            assert booked <= quantity(key, node.extendedResources.get(key, "0")), key

    def _check_cards(self, wanted, placement, node):
        gpu = wanted.gpu
        assert len(set(placement.gpus)) == (gpu.count or bool(gpu.milli or gpu.memoryMiB))
        assert len({node.gpu.info[index].name for index in placement.gpus}) <= 1
        for index in placement.gpus:
            info = node.gpu.info[index]
            assert not gpu.models or info.name.lower() in map(str.lower, gpu.models)
            assert str(index) not in node.annotations.get("volcano.sh/gpu-unhealthy-ids", "").split(
                ","
            )
            sharers = [each for each, at in self._seats[node.name].values() if index in at.gpus]
            assert sum(share_of(each.gpu, info) for each in sharers) <= 1, f"card {index}"


def share_of(gpu, info):
    if gpu.memoryMiB:
        return (gpu.memoryMiB << 20) / quantity("size", info.memory_size)
    return 1 if gpu.count else Fraction(gpu.milli, 1000)
