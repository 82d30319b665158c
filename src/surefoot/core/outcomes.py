"""An action's outcome, from how its function ended and how far its dispatches got. No I/O."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from surefoot.core.events import Body
from surefoot.core.receipt import Outcome

Ending = Literal["returned", "not-sent", "rejected", "raised", "died"]


class Progress(NamedTuple):
    """Counts of dispatches. An action with no plan has none."""

    planned: int
    started: int
    accepted: int
    verified: int

    @classmethod
    def of(cls, planned: int, notes: Iterable[Body]) -> "Progress":
        stages = [note["stage"] for note in notes]
        return cls(planned, *map(stages.count, ("started", "accepted", "verified")))


def conclude(ending: Ending, progress: Progress) -> Outcome:
    planned, started, accepted, verified = progress
    if ending == "not-sent" or ending == "rejected":
        return "partial" if accepted else ending
    if ending == "returned" and accepted == planned:
        return "done"
    if ending == "died" and 0 < verified == planned:
        return "done"
    return "partial" if 0 < started == accepted < planned else "unknown"
