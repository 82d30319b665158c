"""What a caller asks of a file transaction."""

from collections.abc import Sequence
from typing import NamedTuple

from surefoot.core import limits
from surefoot.core.errors import Refused
from surefoot.core.events import Body
from surefoot.files.draft import Draft
from surefoot.journal.attempt import Attempt


class Commands(NamedTuple):
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    build: Sequence[str] = ()
    checks: Sequence[str] = ()
    timeout: float = limits.COMMAND_SECONDS


class Request:
    """Apply, sync, undo and the rest differ only in how they fill the draft."""

    commands = Commands()
    refusal: Refused | None = None  # known before any command has run
    overrides_parked = False

    def __init__(self, call: Body) -> None:
        self.call = call

    def precede(self, attempt: Attempt) -> None:
        """Runs once, before the first plan."""

    def plan(self, draft: Draft) -> Body:
        """Returns what T1 should hold besides the evidence: subject, reason, details, releases."""
        raise NotImplementedError
