"""How a run ends."""

from typing import Literal

from surefoot.actions.reporting import fields
from surefoot.core.operations import Settlement
from surefoot.journal.attempt import Attempt

KIND = "run"
Ending = Literal["finished", "forked", "parked", "cancelled", "failed", "interrupted"]
_OUTCOMES = {"finished": "done", "forked": "done", "parked": "unknown"}


def ended(attempt: Attempt, ending: Ending, detail: str = "") -> Settlement:
    """A parked run is over too: it is its call that waits for a person."""
    reason = (
        f"The run {'' if ending in ('finished', 'failed') else 'was '}{ending}. {detail}".strip()
    )
    receipt = fields(attempt, reason, {"ending": ending}, outcome=_OUTCOMES.get(ending, "partial"))
    return Settlement("completed", receipt, {}, ending)


def observe(attempt: Attempt) -> Settlement:
    return ended(attempt, "interrupted", "Its process stopped. Resume the conversation.")
