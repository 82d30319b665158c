"""What `status` and `show` add for an action, and what `show --reveal` opens."""

import dataclasses
from typing import Any

from surefoot.actions import deciding, reporting
from surefoot.actions.capsules import Recorded
from surefoot.actions.desk import Desk
from surefoot.actions.encoding import decode
from surefoot.actions.reporting import ACTION, APPROVAL
from surefoot.core.errors import Refused
from surefoot.core.operations import Settlement
from surefoot.core.views import Operation
from surefoot.journal.attempt import Attempt
from surefoot.journal.journal import Journal
from surefoot.vault.sealing import Vault

_FINAL = {
    "resend": "unknown",
    "approved": "not-sent",
    "denied": "not-sent",
    "superseded": "not-sent",
}


def describe(journal: Journal, view: Operation) -> Operation:
    """Changes nothing. A capsule that cannot be opened is named, and stops nothing."""
    if view.phase == "corrupt":
        return view
    recorded = Recorded(journal.reader, view.id)
    row, phase, reason = recorded.operation, view.phase, view.reason
    outcome: Any = view.receipt and view.receipt.outcome
    if row.kind in (ACTION, APPROVAL) and row.result:
        outcome = _FINAL.get(row.result, row.result)
    if phase == "parked" and row.kind in (ACTION, APPROVAL):
        phase = "awaiting-approval" if row.kind == APPROVAL else outcome
        try:
            vault = Vault(journal, for_writing=False)
            recorded.capsule(vault)
            recorded.targets(vault)
        except (Refused, OSError) as error:
            reason += f" {error}"
    if phase == "interrupted" and row.kind == ACTION:
        how = "died or lost its connection" if journal.is_shared else "died"
        reason = f"Its process {how}, and it may have been sent. Run `surefoot reconcile`."
    action = recorded.events[0].body.get("details", {}).get("action")
    return dataclasses.replace(view, phase=phase, reason=reason, action=action, outcome=outcome)


def reveal(desk: Desk, id_: str) -> dict[str, Any]:
    """Nothing is returned before the journal says who looked."""
    opened: dict[str, Any] = {}

    def settle(attempt: Attempt, subject: Recorded) -> Settlement:
        opened.update(_open(desk.vault, subject.intact()))
        if not opened:
            raise Refused("nothing-sealed", f"{subject.id} holds nothing sealed, or no longer.")
        reason = f"Revealed {', '.join(opened)} of {subject.id}."
        return Settlement(
            "completed", reporting.fields(attempt, reason, {}, standing="alive"), {}, "recorded"
        )

    receipt = deciding.decide(desk, "reveal", id_, {}, settle)
    if receipt.standing == "refused":
        raise Refused(receipt.metadata["code"], receipt.reason)
    return opened


def _open(vault: Vault, subject: Recorded) -> dict[str, Any]:
    opened: dict[str, Any] = {}
    if subject.operation.open and subject.operation.kind in (ACTION, APPROVAL):
        capsule = subject.capsule(vault)
        opened["input"] = capsule.input | {n: a._asdict() for n, a in capsule.attachments.items()}
        names = capsule.plan or ["target"]
        opened |= {
            "context": capsule.context,
            "dispatches": capsule.plan,
            "targets": {names[number]: id_ for number, id_ in subject.targets(vault).items()},
        }
        opened = {name: value for name, value in opened.items() if value or name == "input"}
    for source in (subject, subject.settler()):
        for name in ("result", "state"):
            if (data := source.part(vault, name)) not in (None, b"null"):
                opened[name] = decode(data or b"", Any)
        if text := source.part(vault, "error"):
            opened["error"] = text.decode(errors="replace")
    return opened
