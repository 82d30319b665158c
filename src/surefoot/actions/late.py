"""Records how an action ended, after another machine has had to call it unknown."""

from collections.abc import Mapping

from surefoot.actions import reporting
from surefoot.actions.capsules import Sealer
from surefoot.actions.desk import Desk
from surefoot.core.events import Body, facts
from surefoot.core.outcomes import Progress
from surefoot.core.receipt import Outcome, Receipt
from surefoot.journal.attempt import Attempt, new_id


def record(
    desk: Desk,
    cut_off: Attempt,
    prepared: Body,
    ending: tuple[Outcome, str, Progress],
    parts: Mapping[str, bytes],
    capsule: bytes,
) -> Receipt:
    """As an attempt of its own at the intent, so that `done` closes the fence even if a person has
    opened it meanwhile."""
    journal, (outcome, how, progress) = desk.journal, ending
    if outcome in ("unknown", "partial"):
        first = journal.reader.operation(cut_off.id)
        for receipt in facts(journal.reader.events(cut_off.id), "receipt"):
            if first and first.open:  # there is nothing to add
                return Receipt(receipt["line"])
    details = {**cut_off.call["details"], "late_for": cut_off.id}
    call = {"name": reporting.ACTION, "intent": cut_off.call["intent"], "details": details}
    attempt = Attempt.start(journal, reporting.ACTION, call, new_id())
    attempt.dispatched = True  # its effect has happened, so it waits for the database
    try:
        sealer = Sealer.of(desk.vault, attempt.id, prepared["identities"])
        how += f", as {cut_off.id} reports after a lost connection"
        settlement = reporting.ended(
            attempt, prepared, outcome, how, progress, sealer.all(parts), {}
        )
        if settlement.decision == "parked":
            return attempt.record(prepared, _always, settlement, sealer.seal("capsule", capsule))
        releases = [*settlement.releases, (cut_off.id, outcome)]
        return attempt.record(prepared, _always, settlement._replace(releases=releases))
    finally:
        attempt.end()


def _always(reader: object) -> None:
    """No fence stands in the way of what has already happened."""
