"""Transactions for what agents and scripts do. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from surefoot.core.release import RELEASE as __version__

if TYPE_CHECKING:
    from surefoot.actions.builtin.command import Command
    from surefoot.actions.builtin.email import Email
    from surefoot.actions.builtin.git_push import GitPush
    from surefoot.actions.builtin.http import Http
    from surefoot.actions.declaring import Call
    from surefoot.actions.encoding import Attachment
    from surefoot.actions.invocation import Credential
    from surefoot.actions.reconciling import NotObserved, Observed
    from surefoot.actions.running import CurrentAction, current_action
    from surefoot.audit import ReceiptChain
    from surefoot.capture.turns import Turn
    from surefoot.core.errors import (
        ApprovalNeeded,
        CorruptState,
        NotSent,
        OutcomeUnknown,
        Refused,
        Rejected,
        ResultUnavailable,
        SurefootError,
        SurefootWarning,
        Unsettled,
    )
    from surefoot.core.receipt import Receipt, Sent
    from surefoot.core.views import Operation
    from surefoot.files.changes import Change, Create, Delete, Edit, Move, Write
    from surefoot.files.examining import Diagnosis
    from surefoot.history.counting import Stats
    from surefoot.receipts.sealing import Seal
    from surefoot.receipts.standing import RecipeStanding
    from surefoot.receipts.verifying import Verification
    from surefoot.recipes.blocks import Block
    from surefoot.runs.conversation import Conversation
    from surefoot.runs.run import Run, ToolResult
    from surefoot.runs.tools import Tool
    from surefoot.workspace import Workspace

__all__ = [
    "ApprovalNeeded",
    "Attachment",
    "Block",
    "Call",
    "Change",
    "Command",
    "Conversation",
    "CorruptState",
    "Create",
    "Credential",
    "CurrentAction",
    "Delete",
    "Diagnosis",
    "Edit",
    "Email",
    "GitPush",
    "Http",
    "Move",
    "NotObserved",
    "NotSent",
    "Observed",
    "Operation",
    "OutcomeUnknown",
    "Receipt",
    "ReceiptChain",
    "RecipeStanding",
    "Refused",
    "Rejected",
    "ResultUnavailable",
    "Run",
    "Seal",
    "Sent",
    "Stats",
    "SurefootError",
    "SurefootWarning",
    "Tool",
    "ToolResult",
    "Turn",
    "Unsettled",
    "Verification",
    "Workspace",
    "Write",
    "__version__",
    "current_action",
]

# Each name loads on first use, so that the command pays only for what its verb needs.
_HOMES = {
    "actions.builtin.command": ("Command",),
    "actions.builtin.email": ("Email",),
    "actions.builtin.git_push": ("GitPush",),
    "actions.builtin.http": ("Http",),
    "actions.declaring": ("Call",),
    "actions.encoding": ("Attachment",),
    "actions.invocation": ("Credential",),
    "actions.reconciling": ("NotObserved", "Observed"),
    "actions.running": ("CurrentAction", "current_action"),
    "core.errors": (
        "ApprovalNeeded",
        "CorruptState",
        "NotSent",
        "OutcomeUnknown",
        "Refused",
        "Rejected",
        "ResultUnavailable",
        "SurefootError",
        "SurefootWarning",
        "Unsettled",
    ),
    "core.receipt": ("Receipt", "Sent"),
    "core.views": ("Operation",),
    "files.changes": ("Change", "Create", "Delete", "Edit", "Move", "Write"),
    "files.examining": ("Diagnosis",),
    "receipts.sealing": ("Seal",),
    "receipts.standing": ("RecipeStanding",),
    "receipts.verifying": ("Verification",),
    "recipes.blocks": ("Block",),
    "history.counting": ("Stats",),
    "capture.turns": ("Turn",),
    "runs.conversation": ("Conversation",),
    "runs.run": ("Run", "ToolResult"),
    "runs.tools": ("Tool",),
    "workspace": ("Workspace",),
    "audit": ("ReceiptChain",),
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
