"""A restored pool decides as the one that never stopped."""

import pytest
from hypothesis.stateful import rule

from harness.events import World
from tests.property.machine import Traffic
from tests.support.sizes import sized


class TwoPools(Traffic):
    def __init__(self):
        super().__init__()
        self.steady, self.crashing, self.sent = World(), World(), 0

    def send(self, pause, event):
        self.steady.seconds = self.crashing.seconds = self.steady.seconds + pause
        assert self.crashing.replies(event) == self.steady.replies(event)
        self.sent += 1
        if self.sent % 11 == 0:
            self.crash()

    @rule()
    def crash(self):
        self.crashing.crash_and_restore()
        # A restore tries every waiting task afresh, so this shows that no wake was missed.
        assert self.crashing.engine.placer.pool.outbox.notices == []
        assert self.crashing.save() == self.steady.save()


def test_any_short_history():
    TwoPools.explore()


@pytest.mark.parametrize("seed", range(sized(6, 25)))
def test_a_long_history(seed):
    TwoPools.after_long_run(seed).crash()
