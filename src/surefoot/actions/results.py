"""Stores an action's result, and recalls it for a replay."""

from typing import Any

from surefoot.actions.capsules import Recorded
from surefoot.actions.encoding import MISFITS, decode, encode
from surefoot.core import limits
from surefoot.core.errors import ResultUnavailable
from surefoot.vault.sealing import Damaged, Vault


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
