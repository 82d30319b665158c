"""What people decide about actions. Each decision is an operation of one commit."""

import time
from collections.abc import Callable
from typing import Any, Literal

from surefoot.actions import approvals, reporting
from surefoot.actions.capsules import Recorded, Sealer
from surefoot.actions.desk import Desk
from surefoot.actions.reporting import ACTION, APPROVAL, DECISION, OUTBOX
from surefoot.actions.results import storable
from surefoot.core.clock import iso
from surefoot.core.errors import Refused
from surefoot.core.events import Body
from surefoot.core.operations import Settlement
from surefoot.core.receipt import Receipt
from surefoot.journal.attempt import Attempt
from surefoot.journal.database import JournalFailure
from surefoot.journal.owners import user_name
from surefoot.journal.reading import Reader

Choice = Literal["done", "not-sent", "resend"]
_MEANINGS = {
    "done": ("done", "it was done"),
    "not-sent": ("not-sent", "it was not sent, so a repeat will be"),
    "resend": ("unknown", "the next repeat will be sent, once"),
}


def decide(
    desk: Desk,
    name: str,
    id_: str,
    details: Body,
    settle: Callable[[Attempt, Recorded], Settlement],
) -> Receipt:
    """`settle` raises Refused if the operation is not one to decide on."""
    call = {"name": name, "details": {"who": user_name(), **details}}
    with desk.attempt(DECISION, call) as attempt:
        try:
            subject = Recorded(desk.journal.reader, desk.journal.reader.complete_id(id_))
            call["details"] |= {"subject": subject.id, "action": subject.name}  # type: ignore[operator]
            return record(attempt, subject, settle(attempt, subject))
        except JournalFailure:
            raise
        except Refused as refusal:
            return attempt.settle(reporting.refused(attempt, refusal, standing="refused"))


def record(attempt: Attempt, subject: Recorded, settlement: Settlement) -> Receipt:
    def guard(reader: Reader) -> None:
        now = reader.operation(subject.id)
        if settlement.releases and not (now and now.open):
            raise Refused("already-settled", f"{subject.id} has just been settled by another.")

    return attempt.record({"subject": subject.id}, guard, settlement)


def resolve(desk: Desk, id_: str, choice: Choice, why: str, result: Any) -> Receipt:
    def settle(attempt: Attempt, subject: Recorded) -> Settlement:
        row = subject.operation
        if not row.needs_person or (row.kind not in (ACTION, OUTBOX) and row.state != "corrupt"):
            message = (
                f"{subject.id} is not an action with an unknown outcome. See `surefoot status`."
            )
            raise Refused("not-parked", message)
        if row.kind == OUTBOX and choice == "resend":
            raise Refused("bad-input", "To send an outbox, repeat its call with the same key.")
        sealed = {}
        if result is not None:
            if (stored := storable(result)) is None:
                raise Refused("bad-input", "The result cannot be stored as JSON, or is too large.")
            sealed["result"] = Sealer.of(desk.vault, attempt.id, {}).as_text("result", stored)
        outcome, meaning = _MEANINGS[choice]
        if row.kind == OUTBOX:
            meaning = "what is left in this outbox is dropped"
        receipt = reporting.fields(
            attempt, f"Resolved {subject.id}: {meaning}.", {}, outcome=outcome
        )
        return _releasing(receipt, {"sealed": sealed}, subject, choice)

    return decide(desk, "resolve", id_, {"choice": choice, "why": why}, settle)


def approve(desk: Desk, id_: str) -> Receipt:
    def settle(attempt: Attempt, subject: Recorded) -> Settlement:
        _require_request(subject)
        subject.capsule(desk.vault)  # what cannot be shown cannot be approved
        expires = time.time_ns() + desk.settings.policy().approval_ns
        reason = f"Approved {subject.id}, for one call of {subject.name} until {iso(expires)}."
        receipt = reporting.fields(attempt, reason, {"expires": iso(expires)}, standing="alive")
        return _releasing(
            receipt, approvals.grant(desk.vault, subject, expires), subject, "approved"
        )

    return decide(desk, "approve", id_, {}, settle)


def deny(desk: Desk, id_: str) -> Receipt:
    def settle(attempt: Attempt, subject: Recorded) -> Settlement:
        _require_request(subject)
        receipt = reporting.fields(attempt, f"Denied {subject.id}.", {}, standing="alive")
        return _releasing(receipt, {}, subject, "denied")

    return decide(desk, "deny", id_, {}, settle)


def _require_request(subject: Recorded) -> None:
    if subject.intact().operation.kind != APPROVAL or not subject.operation.open:
        was = f" It was {subject.operation.result}." if subject.operation.kind == APPROVAL else ""
        raise Refused("not-awaiting-approval", f"{subject.id} does not await approval.{was}")


def _releasing(receipt: Body, observation: Body, subject: Recorded, result: str) -> Settlement:
    releases = [(subject.id, result)]
    return Settlement("completed", receipt, observation, "recorded", releases, drops_bundles=True)
