"""What the adapters share: one tool call of a framework, as an action or a keyed change.

An adapter puts this in place of the tool's own function. So the framework has already checked the
arguments, and whatever retries the tool meets the fence again.
"""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, Protocol

from surefoot.actions import registry
from surefoot.actions.capsules import Recorded
from surefoot.actions.desk import Desk
from surefoot.actions.driving import Steps
from surefoot.actions.encoding import encode
from surefoot.actions.identities import identify
from surefoot.actions.invocation import Declaration, Invocation, Sendable
from surefoot.actions.results import recall
from surefoot.core.errors import ApprovalNeeded, NotSent, OutcomeUnknown, Refused, ResultUnavailable
from surefoot.core.operations import Operation
from surefoot.files.applying import intent_of
from surefoot.journal.reading import Reader
from surefoot.receipts.chain import tagged_hash
from surefoot.runs.tools import (
    NOT_STARTED,
    RESULT_UNAVAILABLE,
    Occasion,
    Tool,
    answer_of,
    call_of,
    scope_of,
    send,
)
from surefoot.workspace import Workspace

NEEDS_PERSON = (OutcomeUnknown, ApprovalNeeded)


class Outcome(NamedTuple):
    value: Any  # for the model: the result, or an error's text
    failed: bool = False


class Host(NamedTuple):
    """How a framework's results are stored, and how its tools pause or report a failure."""

    keep: Callable[[Any], Any]
    restore: Callable[[Any], Any]  # also gets what a person gave to `resolve --result`
    pauses: tuple[type[Exception], ...] = ()
    raise_if_failed: Callable[[Any], None] | None = None  # given what a tool returned


class Work(Protocol):
    """One call. `seen` is how many equal calls the model has seen take effect."""

    def perform(self, conversation: str, seen: int) -> Steps[Outcome]:
        """Raises one of NEEDS_PERSON if only a person can go on."""

    def recorded(self, conversation: str, seen: int) -> Steps[Outcome | None]:
        """What `perform` would replay. Starts nothing."""

    def attempts(self, conversation: str, seen: int) -> list[Operation]:
        """The earlier attempts that `perform` would meet."""


def sameness(name: str, arguments: Any) -> str:
    """What equal calls share."""
    return tagged_hash(encode((name, arguments)))


def question(obstacle: OutcomeUnknown | ApprovalNeeded, tool: str) -> dict[str, str]:
    """What an interruption tells the application."""
    return {"id": obstacle.id, "code": obstacle.code, "tool": tool, "message": obstacle.message}


def is_action(function: object) -> bool:
    return hasattr(function, "_surefoot_action")


class Fence:
    def __init__(self, workspace: Workspace, reads: Collection[str], tools: Iterable[Tool]) -> None:
        if not isinstance(workspace, Workspace):
            raise TypeError(f"expected a surefoot.Workspace, not a {type(workspace).__name__}")
        self._workspace = workspace
        self._reads = frozenset(reads)
        if isinstance(reads, str) or not all(isinstance(name, str) for name in self._reads):
            raise TypeError('reads is a list of the names of tools, such as ["search"]')
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise TypeError("tools takes workspace.file_tools(). Give the agent your own.")
            self.tools[tool.name] = tool

    def file_tool(self, name: str, arguments: Any) -> Work:
        return _FileWork(self.tools[name], arguments, self._workspace._desk.journal.reader)

    def action(self, action: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "ActionWork":
        desk, call = self._workspace._desk, call_of(action, args, kwargs)
        if not registry.declared(desk.journal.folder, call._name()):
            raise ValueError(f"the action {call._name()} was declared on another workspace")
        return ActionWork(desk, call, action._surefoot_action.terms.risk == "R1")

    def function(
        self, name: str, arguments: dict[str, Any], run: Callable[[], Any], host: Host
    ) -> "ActionWork":
        """`arguments` are the model's own: a default may differ after a restart."""
        reads = name in self._reads
        declaration = Declaration(name, registry.PYTHON, "", "", "", "R1" if reads else "R3")
        return _FunctionWork(self._workspace._desk, declaration, arguments, run, host)


class _FileWork:
    def __init__(self, tool: Tool, arguments: Any, reader: Reader) -> None:
        self._reader = reader
        self._tool = tool
        self._arguments = arguments

    def perform(self, conversation: str, seen: int) -> Steps[Outcome]:
        outcome = yield from self._steps(conversation, seen, may_start=True)
        assert outcome is not None
        return outcome

    def recorded(self, conversation: str, seen: int) -> Steps[Outcome | None]:
        if self._tool.recovery == "replay":
            return None
        return (yield from self._steps(conversation, seen, may_start=False))

    def attempts(self, conversation: str, seen: int) -> list[Operation]:
        return self._reader.operations_with_intent(intent_of(self._key(conversation, seen)))

    def _key(self, conversation: str, seen: int) -> str:
        return sameness(scope_of(conversation, seen), (self._tool.name, self._arguments))

    def _steps(self, conversation: str, seen: int, *, may_start: bool) -> Steps[Outcome | None]:
        key = self._key(conversation, seen)
        occasion = Occasion(conversation, conversation, key, lambda _: seen, may_start)
        reply = yield from self._tool._steps(self._arguments, occasion)
        if reply is NOT_STARTED:
            return None
        # A change that a person settled counts as seen, or its key would answer every later one.
        return Outcome(reply.answer.text, reply.answer.is_error and not reply.from_record)


class ActionWork:
    def __init__(self, desk: Desk, call: Sendable, reads: bool) -> None:
        self._desk = desk
        self._call = call
        self.reads = reads

    def perform(self, conversation: str, seen: int, *, may_start: bool = True) -> Steps[Outcome]:
        scope = scope_of(conversation, seen)
        sent = yield from send(self._desk, self._call, conversation, scope, may_start=may_start)
        if sent.error is None:
            return Outcome(self._value(sent.result, sent.replayed))
        self._raise_if_the_hosts(sent.error)
        if self.reads and sent.outcome in ("unknown", "partial"):
            raise sent.error  # harmless, so the framework treats it as it always does
        return Outcome(*answer_of(sent))

    def recorded(self, conversation: str, seen: int) -> Steps[Outcome | None]:
        yield from ()
        vault, reader = self._desk.vault, self._desk.journal.reader
        earlier = self.attempts(conversation, seen)
        if self.reads or not earlier or earlier[0].result != "done":
            return None
        try:
            call = self._call._invocation(self._desk.folder)
            result = recall(vault, Recorded(reader, earlier[0].id), call.declaration.result_type)
        except Refused:
            return None
        except ResultUnavailable:
            return Outcome(RESULT_UNAVAILABLE)
        return Outcome(self._value(result, replayed=True))

    def attempts(self, conversation: str, seen: int) -> list[Operation]:
        vault, reader = self._desk.vault, self._desk.journal.reader
        try:
            call = self._call._invocation(self._desk.folder)
            intent = identify(vault, reader, call, scope_of(conversation, seen)).intent
        except Refused:
            return []
        return reader.attempts_since_done(intent)

    def _value(self, result: Any, replayed: bool) -> Any:
        return "Done." if replayed and result is None else result

    def _raise_if_the_hosts(self, error: Exception) -> None:
        pass


class _Paused(NotSent):
    """The framework runs a tool that paused again from its start, so it must not have acted."""


class _FunctionWork(ActionWork, Sendable):
    def __init__(
        self,
        desk: Desk,
        declaration: Declaration,
        arguments: dict[str, Any],
        run: Callable[[], Any],
        host: Host,
    ) -> None:
        super().__init__(desk, self, declaration.risk == "R1")
        self._declaration = declaration
        self._arguments = arguments
        self._run = run
        self._host = host
        self._result: Any = None

    def _name(self) -> str:
        return self._declaration.name

    def _invocation(self, folder: str) -> Invocation:
        run = self._run_async if inspect.iscoroutinefunction(self._run) else self._run_sync
        return Invocation(self._declaration, run, self._arguments)

    def _run_sync(self) -> Any:
        try:
            return self._kept(self._run())
        except self._host.pauses as pause:
            raise _Paused from pause

    async def _run_async(self) -> Any:
        try:
            return self._kept(await self._run())
        except self._host.pauses as pause:
            raise _Paused from pause

    def _kept(self, result: Any) -> Any:
        if self._host.raise_if_failed and not self.reads:
            self._host.raise_if_failed(result)
        self._result = result
        try:
            return self._host.keep(result)
        except Exception:  # the call is done all the same, with a result that cannot be stored
            return object()

    def _value(self, result: Any, replayed: bool) -> Any:
        return self._host.restore(super()._value(result, replayed)) if replayed else self._result

    def _raise_if_the_hosts(self, error: Exception) -> None:
        if isinstance(error, _Paused) and error.__cause__:
            raise error.__cause__ from None
