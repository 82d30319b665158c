"""How an attempt ended, as its caller sees it."""

from typing import Any

from surefoot.actions.capsules import Recorded
from surefoot.actions.encoding import MISFITS, decode, encode
from surefoot.core import limits
from surefoot.core.errors import ResultUnavailable
from surefoot.core.receipt import Outcome, Receipt
from surefoot.vault.sealing import Damaged, Vault


class Sent:
    """What became of one attempt at an action."""

    __slots__ = ("error", "outcome", "receipt", "replayed", "result", "warnings")

    def __init__(
        self,
        receipt: Receipt,
        outcome: Outcome,
        result: Any = None,
        error: Exception | None = None,
        replayed: bool = False,
    ) -> None:
        self.receipt = receipt
        self.outcome = outcome
        self.result = result
        self.error = error
        """What a call of the decorated function would have raised."""
        self.replayed = replayed
        """True if nothing was sent now, because an earlier attempt was done."""
        self.warnings: list[str] = []

    def __repr__(self) -> str:
        return f"<Sent {self.receipt.id} {self.outcome}{' (replayed)' * self.replayed}>"


def storable(result: object) -> bytes | None:
    try:
        encoded = encode(result)
    except Exception:  # also from the result's own code: the action is done all the same
        return None
    return encoded if len(encoded) <= limits.CAPSULE_BYTES else None


def recall(vault: Vault, done: Recorded, type_: Any) -> Any:
    settler = done.settler()
    try:
        stored = settler.part(vault, "result")
        if stored is None and settler.observation.get("result_lost"):
            cause = "it could not be stored"
        else:
            return decode(stored or b"null", type_)
    except Damaged:
        cause = "it is damaged"
    except MISFITS:
        cause = "it does not have the declared type" if stored else "none was recorded"
    message = f"{done.name} was done by {done.id}, but its result is not available: {cause}."
    raise ResultUnavailable("result-unavailable", message)
