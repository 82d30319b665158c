"""One call of an action, in the form that built-in and declared actions share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from surefoot.vault.settings import Risk

Observer = Callable[[dict[str, Any], dict[str, Any]], object]  # of the input and the context


class Credential:
    """What an action authenticates with. Only a keyed hash of `secret` is stored."""

    __slots__ = ("id", "kind", "secret")

    def __init__(self, id: str, secret: str | bytes, *, kind: str = "token") -> None:
        self.id = id
        self.secret = secret
        self.kind = kind

    def __repr__(self) -> str:
        return f"Credential({self.id!r}, ..., kind={self.kind!r})"


class Declaration(NamedTuple):
    name: str
    transport: str
    version: str
    code_hash: str
    contract_hash: str
    risk: Risk = "R3"
    account: str = ""
    result_type: Any = Any
    observer: Observer | None = None
    rejected_on: tuple[type[BaseException], ...] = ()
    idempotent_for: float = 0  # seconds for which the provider drops a repeated idempotency key


class Invocation(NamedTuple):
    declaration: Declaration
    run: Callable[[], Any]
    input: dict[str, Any]
    context: dict[str, Any] | None = None  # sealed and approved with the input, but no intent
    key: str | None = None
    destination: str | None = None
    plan: Sequence[str] = ()
    credential: Credential | None = None
    spellings: Sequence[dict[str, Any]] = ()  # of an input with defaults, the caller's first


class Sendable:
    """What `Workspace.send` and an outbox take."""

    __slots__ = ()

    def _name(self) -> str:
        raise NotImplementedError

    def _invocation(self, folder: str) -> Invocation:
        """Sends nothing. Raises Refused, with a message that holds nothing private."""
        raise NotImplementedError
