"""A what-if from its first event to its figures."""

import tempfile
from collections.abc import Callable, Sequence

from rackfit.whatif.altered import Altered
from rackfit.whatif.baseline import Baseline
from rackfit.whatif.comparison import Comparison, compare
from rackfit.whatif.wording import describe_change
from rackfit_proto import Event

Play = Callable[[Callable[[Event], object]], object]  # Hands over each event of a log in turn.


def what_if(
    play: Play, change: Sequence[Event], since_ns: int | None = None, until_ns: int | None = None
) -> Comparison:
    with tempfile.TemporaryFile() as spool:
        baseline = Baseline(spool, since_ns)
        play(baseline.take)
        baseline.finish(until_ns)
        altered = Altered(baseline, change)
        altered.run()
    unknown = sum(not history.has_duration for history in baseline.recorder.histories.values())
    return compare(baseline.recorder.tally, altered.tally, describe_change(change), unknown)
