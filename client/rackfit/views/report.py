"""A table and a summary of where a log left its tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from rich.text import Text

from rackfit.plumbing.terminal import print_table, printable
from rackfit.views.reply_text import state_text, where, why
from rackfit_proto import Outcome, ServerReply, State

_MAX_ROWS: Final = 100


class Report:
    def __init__(self) -> None:
        self._replies: dict[str | int, ServerReply] = {}
        self._refusals: list[str] = []

    def add(self, outcome: Outcome) -> None:
        reply = outcome.reply
        if refusal := outcome.refused or outcome.qosResult.error:
            self._refusals.append(f"Event {outcome.event} was refused: {refusal}")
        elif outcome.HasField("reply"):
            # A reply with no revision is about no task, and must not hide one of its name.
            self._replies[reply.task if reply.revision else outcome.event] = reply

    def waiting(self) -> list[str]:
        """Their reasons may have changed since their last reply."""
        return [reply.task for reply in self._replies.values() if reply.state == State.QUEUED]

    def show(self, *, even_if_empty: bool = True) -> None:
        replies = list(self._replies.values())
        if replies:
            print_replies(replies[:_MAX_ROWS])
            if len(replies) > _MAX_ROWS:
                print(f"... and {len(replies) - _MAX_ROWS} more; --json prints every outcome.")
            print()
        states = Counter(State.Name(reply.state).lower() for reply in replies)
        if states or even_if_empty:
            print(f"Tasks: {_counts(states) or 'none'}.")
        if reasons := Counter(reply.reason for reply in replies if reply.state == State.QUEUED):
            print(f"Waiting for: {_counts(reasons)}.")
        for refusal in self._refusals:
            print(printable(refusal))


def print_replies(replies: Sequence[ServerReply]) -> None:
    print_table(("Task", "State", "Where", "Why"), map(_row, replies))


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _row(reply: ServerReply) -> tuple[str | Text, ...]:
    return reply.task, state_text(reply.state), where(reply), why(reply)
