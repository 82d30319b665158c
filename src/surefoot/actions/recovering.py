"""Settles an action whose process died, from the journal alone: no key and no network."""

from surefoot.actions import reporting
from surefoot.core.events import facts
from surefoot.core.operations import Settlement
from surefoot.core.outcomes import Progress, conclude
from surefoot.journal.attempt import Attempt


def observe(attempt: Attempt) -> Settlement:
    prepared = next(facts(attempt.events, "prepared"))
    progress = Progress.of(prepared["identities"]["dispatches"], attempt.notes("dispatch"))
    outcome, how = conclude("died", progress), "was cut off: its process stopped"
    if attempt.journal.is_shared:
        how += ", or lost its connection"
    return reporting.ended(attempt, prepared, outcome, how, progress, {}, {"recovered": True})
