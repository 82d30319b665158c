"""The actions that this process has declared, so that `reconcile` can find their observers."""

from collections.abc import Callable, Mapping
from typing import Any

from surefoot.actions.invocation import Declaration

PYTHON = "python"
Normaliser = Callable[[Mapping[str, Any]], dict[str, Any]]

# By state folder rather than by Workspace: `reconcile --app` opens one of its own.
_declared: dict[tuple[str, str], dict[str, Declaration]] = {}
_normalisers: dict[tuple[str, str], Normaliser] = {}


def register(state: str, action: Declaration, normalise: Normaliser) -> None:
    _declared.setdefault((state, action.name), {})[action.account] = action
    _normalisers[action.name, action.contract_hash] = normalise


def declared(state: str, name: str) -> list[Declaration]:
    return list(_declared.get((state, name), {}).values())


def normalised(action: Declaration, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments by name, as the input of a call with them would be."""
    return _normalisers.get((action.name, action.contract_hash), dict)(arguments)
