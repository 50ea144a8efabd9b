"""`python -m tests.property.simulation FIRST [LAST]` runs those seeds, and counts what they met."""

import sys
from collections import Counter

from tests.property.simulation.world import simulate

first, *last = map(int, sys.argv[1:])
seen = sum(map(simulate, range(first, max([first, *last]) + 1)), Counter())
for what, count in sorted(seen.items()):
    print(f"{count:10,}  {what}")
