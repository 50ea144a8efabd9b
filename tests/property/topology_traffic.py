"""Levels, clusters, taints and MIG slices, laid over other random traffic."""

from rackfit_placer.core.placer import EDITION
from rackfit_proto import Event

LEVELS = ["block", "rack"], ["block", "rack"], ["rack"], []
PROFILES = "1g.5gb", "1g.5gb", "3g.20gb"
LAYOUTS = ["3g.20gb", "1g.5gb", "1g.5gb", "1g.5gb"], ["3g.20gb", "3g.20gb"]
CLOSENESS = (
    {"required": "rack"},
    {"required": "block"},
    {"preferred": "rack"},
    {"required": "block", "preferred": "rack"},
)
TOLERATIONS = (
    {"key": "spot", "operator": "Exists"},
    {"key": "team", "value": "a"},
    {"operator": "Exists", "effect": "NoSchedule"},
)


def with_topology(rng, events):
    yield 0, Event(topology={"levels": LEVELS[0]})
    for pause, event in events:
        for node in [event.node] * event.HasField("node") + list(event.submit.spec.nodes):
            equip(rng, node)
        for wanted in event.submit.spec.task, event.adopt.task:
            if wanted.name:
                ask_for_more(rng, wanted)
        if event.HasField("activated"):
            event.edition = EDITION
        if event.HasField("modifyQos") and rng.random() < 0.3:
            event.modifyQos.slurmdb_qos_rec.Grp_tres["gres/gpu:1g.5gb"] = rng.choice([1, 2, 9])
        yield pause, event
        if rng.random() < 0.01:
            yield 0, Event(topology={"levels": rng.choice(LEVELS)})


def equip(rng, node):
    node.labels["block"] = rng.choice(["east", "east", "east", "west", ""])
    node.labels.setdefault("rack", rng.choice("xy"))
    if rng.random() < 0.3:
        effect = rng.choice(["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"])
        node.taints.add(key=rng.choice(["spot", "team"]), value=rng.choice("ab"), effect=effect)
    for index, info in enumerate(node.gpu.info):
        if index % 2 and rng.random() < 0.6:
            layout = rng.choice([0, 0, 1])
            for number, profile in enumerate(LAYOUTS[layout]):
                info.slices.add(profile=profile, uuid=f"MIG-{node.name}-{index}-{layout}-{number}")
    if rng.random() < 0.4:
        node.extendedResources["nvidia.com/mig-1g.5gb"] = rng.choice("24")
    if rng.random() < 0.2:
        node.labels["rackfit/cluster"] = rng.choice("kkl")
        node.needsImage, node.wholeCardsOnly = True, rng.random() < 0.5


def ask_for_more(rng, wanted):
    wanted.image = rng.choice(["", "python", "python"])
    if rng.random() < (0.7 if wanted.members > 1 else 0.1):
        wanted.topology.MergeFrom(type(wanted.topology)(**rng.choice(CLOSENESS)))
    if rng.random() < 0.5:
        wanted.tolerations.add(**rng.choice(TOLERATIONS))
    if wanted.gpu.count in (1, 2) and rng.random() < 0.5:
        wanted.gpu.profile = rng.choice(PROFILES)
    elif not wanted.gpu.ByteSize() and rng.random() < 0.1:
        wanted.extendedResources["nvidia.com/mig-1g.5gb"] = rng.choice("12")
