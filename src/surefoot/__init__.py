"""Transactions for what agents and scripts do. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from surefoot.core.release import RELEASE as __version__

if TYPE_CHECKING:
    from surefoot.core.errors import CorruptState, Refused, SurefootError, Unsettled
    from surefoot.core.receipt import Receipt
    from surefoot.files.changes import Change, Create, Delete, Edit, Move, Write
    from surefoot.files.examining import Diagnosis
    from surefoot.files.views import Operation
    from surefoot.receipts.verifying import Verification
    from surefoot.workspace import Workspace, verify_receipts

__all__ = [
    "Change",
    "CorruptState",
    "Create",
    "Delete",
    "Diagnosis",
    "Edit",
    "Move",
    "Operation",
    "Receipt",
    "Refused",
    "SurefootError",
    "Unsettled",
    "Verification",
    "Workspace",
    "Write",
    "__version__",
    "verify_receipts",
]

# Each name loads on first use, so that the command pays only for what its verb needs.
_HOMES = {
    "core.errors": ("CorruptState", "Refused", "SurefootError", "Unsettled"),
    "core.receipt": ("Receipt",),
    "files.changes": ("Change", "Create", "Delete", "Edit", "Move", "Write"),
    "files.examining": ("Diagnosis",),
    "files.views": ("Operation",),
    "receipts.verifying": ("Verification",),
    "workspace": ("Workspace", "verify_receipts"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(
                    __import__(f"surefoot.{module}", fromlist=[name]), name
                )
                return value
        raise AttributeError(f"module 'surefoot' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
