"""What keeping a gang close costs, and how close gangs end up."""

import argparse
import heapq
import random
import statistics
import time
from collections import Counter
from itertools import accumulate

from harness.events import card, node, request, task
from rackfit_placer.core.placer import Placer
from rackfit_proto import Event

LEVELS = {"zone": 1024, "block": 128, "rack": 16}  # With the nodes in each.


def fleet(count, rng):
    """Names say nothing of places, or a policy's ties would follow the racks."""
    placer, racks = Placer(), {}
    placer.apply(Event(topology={"levels": list(LEVELS)}))
    for place, number in enumerate(rng.sample(range(count), count)):
        labels = {level: str(place // size) for level, size in LEVELS.items()}
        racks[f"n{number}"] = labels["rack"]
        placer.apply(Event(node=node(f"n{number}", 64, 512, [card("h100")] * 8, labels=labels)))
    return placer, racks


def submit(placer, name, cards, **more):
    wanted = task(name, 4 * cards, 32 * cards, gpu={"count": cards}, noWait=True, **more)
    return placer.apply(Event(submit=request(wanted))).answer.placements


def cost(members=512, rounds=7):
    rng = random.Random(1)
    placer, _ = fleet(5000, rng)
    for number in range(12_000):
        submit(placer, f"t{number}", rng.choice([1, 1, 2, 4, 8]))
    for number in rng.sample(range(12_000), 4000):
        placer.apply(Event(finish={"task": f"t{number}"}))
    for cards in 1, 8:
        seconds = {1: [], members: []}
        for turn in range(rounds):
            for size in seconds:
                names = [f"{cards}-{turn}-{size}-{n}" for n in range(members // size)]
                close = {"members": size, "topology": {"preferred": "rack"}} if size > 1 else {}
                began = time.process_time()
                assert all(submit(placer, name, cards, **close) for name in names)
                seconds[size].append(time.process_time() - began)
                for name in names:
                    placer.apply(Event(finish={"task": name}))
        alone, gang = map(statistics.median, seconds.values())
        print(
            f"{members} members of {cards} cards: {gang * 1000:.1f} ms as a gang, "
            f"{alone * 1000:.1f} ms one by one, a ratio of {gang / alone:.2f}."
        )


def block_of(rack):
    return int(rack) * LEVELS["rack"] // LEVELS["block"]


def fewest(rooms, members):
    return 1 + sum(total < members for total in accumulate(sorted(rooms, reverse=True)))


def racks_spanned(seed, closeness, count=1024, arrivals=12_000, load=0.85):
    """Sums over the gangs: their racks, and the fewest that could have held them."""
    rng = random.Random(seed)
    placer, racks = fleet(count, rng)
    free, ends, now, sums = dict.fromkeys(racks, 8), [], 0.0, Counter()
    for number in range(arrivals):
        while ends and 8 * count - sum(free.values()) > load * 8 * count:
            now, name, held = heapq.heappop(ends)
            placer.apply(Event(finish={"task": name}))
            for each in held:
                free[each.node] += len(each.gpus)
        members = rng.choice([2, 4, 4, 8, 8, 16, 32, 64]) if rng.random() < 0.1 else 1
        cards, ends_at = 8 if members > 1 else rng.choice([1, 1, 2, 4, 8]), now + rng.expovariate(1)
        more = {"members": members, "topology": closeness} if members > 1 else {}
        held = submit(placer, str(number), cards, **more)
        if held and members > 1 and number > arrivals // 4:
            room = Counter(racks[name] for name, left in free.items() if left == 8)
            blocks = {block_of(racks[each.node]) for each in held}
            sums["gangs"] += 1
            sums["spanned"] += len({racks[each.node] for each in held})
            sums["least"] += fewest(room.values(), members)
            sums["within"] += fewest([n for r, n in room.items() if block_of(r) in blocks], members)
            sums["idle"] += -(-members // LEVELS["rack"])
        for each in held:
            free[each.node] -= len(each.gpus)
        heapq.heappush(ends, (ends_at, str(number), held))
    return sums


def spans():
    for name, closeness in ("no topology", None), ("preferred", {"preferred": "rack"}):
        sums = sum((racks_spanned(seed, closeness) for seed in range(3)), Counter())
        keys = "spanned", "least", "within", "idle"
        spanned, least, within, idle = (sums[key] / sums["gangs"] for key in keys)
        print(
            f"{name}: {sums['gangs']} gangs span {spanned:.2f} racks. The least just then is "
            f"{least:.2f} ({spanned / least:.3f} times), in the blocks that they got {within:.2f} "
            f"({spanned / within:.3f} times), and on an idle fleet {idle:.2f}."
        )


def main():
    parts = {"cost": cost, "spans": spans}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
