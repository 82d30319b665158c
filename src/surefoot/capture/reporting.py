"""What the journal and a receipt hold about captured changes."""

from surefoot.capture.watching import Captured
from surefoot.core.events import Body
from surefoot.files.evidence import Entry, net_effect
from surefoot.files.reporting import Report
from surefoot.journal.attempt import Attempt


def note(attempt: Attempt, captured: Captured, more: Body) -> None:
    attempt.note(
        "captured", {"entries": captured.entries, "uncaptured": captured.uncaptured, **more}
    )


def report(attempt: Attempt, captured: Captured, reason: str = "") -> tuple[Report, list[Entry]]:
    from surefoot.commands.recording import command_records

    made = Report(attempt.id, attempt.call, command_records(attempt) if attempt.events else [])
    made.dispatched_at = attempt.call["started"]
    made.prepared = {"reason": reason, "details": {"uncaptured": captured.uncaptured}}
    return made, net_effect(captured.entries)
