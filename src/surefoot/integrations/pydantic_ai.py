"""Surefoot for Pydantic AI."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import RunContext, ToolReturn
from pydantic_ai import Tool as PydanticTool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed, UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    is_multi_modal_content,
)
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import PydanticSerializationError, to_jsonable_python

from surefoot.actions.driving import Steps, drive_async
from surefoot.integrations import _fencing
from surefoot.integrations._fencing import NEEDS_PERSON, ActionWork, Fence, Host, Outcome, Work
from surefoot.runs.tools import RESULT_UNAVAILABLE, Tool
from surefoot.workspace import Workspace

__all__ = ["SurefootCapability"]

_UNNAMED = "unnamed-"
_TOOL_RETURN = "surefoot.tool-return"
_Shown = list[list[Any]]  # the successful results of equal calls, message by message


class SurefootCapability(AbstractCapability[Any]):
    """Fences every tool call within its `conversation_id`.

    `reads` names the tools that only read. `tools` takes `workspace.file_tools()`.
    """

    def __init__(
        self, workspace: Workspace, *, reads: Collection[str] = (), tools: Iterable[Tool] = ()
    ) -> None:
        self._fence = Fence(workspace, reads, tools)

    def get_default_conversation_id(self, run_id: str) -> str:
        """Marked, so that it is told from one that the application chose."""
        return _UNNAMED + run_id

    def get_toolset(self) -> AbstractToolset[Any] | None:
        tools: list[PydanticTool[Any]] = [
            PydanticTool.from_schema(
                partial(_call_file_tool, self._fence, tool.name),
                tool.name,
                tool.description,
                tool.schema,
                takes_ctx=True,
                sequential=tool.recovery != "replay",
            )
            for tool in self._fence.tools.values()
        ]
        return FunctionToolset(tools) if tools else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Fenced(toolset, self._fence)


@dataclass
class _Fenced(WrapperToolset[Any]):
    fence: Fence

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        _conversation(ctx)  # before the model is paid for
        return await super().get_tools(ctx)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        function = getattr(_schema_of(tool), "function", None)
        if getattr(function, "func", None) is _call_file_tool:
            return await super().call_tool(name, tool_args, ctx, tool)
        if _fencing.is_action(function):
            return await self._call_action(function, name, tool_args, ctx, tool)
        arguments, shown = _place_in_history(ctx, tool_args)

        async def run() -> Any:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        work = self.fence.function(name, arguments, run, _HOST)
        return await _finish(name, _perform(work, _conversation(ctx), shown))

    async def _call_action(
        self,
        action: Any,
        name: str,
        tool_args: dict[str, Any],
        ctx: RunContext[Any],
        tool: ToolsetTool[Any],
    ) -> Any:
        conversation, (_, shown) = _conversation(ctx), _place_in_history(ctx, tool_args)
        started: list[ActionWork] = []

        async def fenced(*args: Any, **kwargs: Any) -> Any:
            started.append(work := self.fence.action(action, args, kwargs))
            return await _finish(name, _perform(work, conversation, shown))

        try:
            return await super().call_tool(name, tool_args, ctx, _with_function(tool, fenced))
        except ModelRetry:  # the tool's time-out, which cancelled the action
            if not started or started[-1].reads:
                raise
            return await _finish(name, _perform(started[-1], conversation, shown, may_start=False))


async def _call_file_tool(
    fence: Fence, name: str, ctx: RunContext[Any], /, **arguments: Any
) -> Any:
    _, shown = _place_in_history(ctx, arguments)
    work = fence.file_tool(name, arguments)
    return await _finish(name, _perform(work, _conversation(ctx), shown))


def _perform(work: Work, conversation: str, shown: _Shown, **options: bool) -> Steps[Outcome]:
    """A result that is patched into a history says "success" too, so the journal must agree."""
    seen = 0
    for results in shown:
        if (recorded := (yield from work.recorded(conversation, seen))) is None:
            seen += not any(each.open for each in work.attempts(conversation, seen))
        elif recorded.value is RESULT_UNAVAILABLE:
            seen += 1
        else:
            seen += _comparable(recorded.value) in map(_comparable, results)
    return (yield from work.perform(conversation, seen, **options))


def _comparable(result: Any) -> Any:
    value = result.return_value if isinstance(result, ToolReturn) else result
    try:
        return "Done." if value is None else _plain(value)
    except PydanticSerializationError:
        return value


async def _finish(name: str, steps: Steps[Outcome]) -> Any:
    try:
        outcome = await drive_async(steps)
    except NEEDS_PERSON as obstacle:
        raise ApprovalRequired(_fencing.question(obstacle, name)) from obstacle
    if outcome.failed:
        raise ToolFailed(outcome.value)
    return outcome.value


def _conversation(ctx: RunContext[Any]) -> str:
    if not ctx.conversation_id or ctx.conversation_id.startswith(_UNNAMED):
        raise UserError(
            "Surefoot needs a conversation id that is the same after a restart. Pass "
            "conversation_id=ID when you run the agent."
        )
    return ctx.conversation_id


def _place_in_history(
    ctx: RunContext[Any], checked: dict[str, Any]
) -> tuple[dict[str, Any], _Shown]:
    """The arguments as the model gave them, and what it had been shown of equal calls.

    Call ids only pair a result with its call here.
    """
    before, this = _split_at_call(ctx.messages, ctx.tool_call_id)
    if this is None:  # made by code, not by the model
        return checked, []
    same = _fencing.sameness(this.tool_name, this.args_as_dict())
    equal: dict[str, int] = {}  # by call id, the number of its message
    shown: dict[int, list[Any]] = {}
    for turn, part in ((n, part) for n, message in enumerate(before) for part in message.parts):
        if isinstance(part, ToolCallPart) and part.tool_name == this.tool_name:
            equal.pop(part.tool_call_id, None)
            if _fencing.sameness(part.tool_name, part.args_as_dict()) == same:
                equal[part.tool_call_id] = turn
        elif isinstance(part, ToolReturnPart) and part.tool_name == this.tool_name:
            asked_in = equal.get(part.tool_call_id)
            if asked_in is not None and part.outcome == "success":
                shown.setdefault(asked_in, []).append(part.content)
    return this.args_as_dict(), list(shown.values())


def _split_at_call(
    messages: Sequence[ModelMessage], call_id: str | None
) -> tuple[Sequence[ModelMessage], ToolCallPart | None]:
    for index in reversed(range(len(messages))):
        if isinstance(message := messages[index], ModelResponse):
            for call in message.tool_calls:
                if call.tool_call_id == call_id:
                    return messages[:index], call
    return messages, None


def _schema_of(tool: Any) -> Any:
    """Of a function tool, which combined toolsets wrap. None for any other."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def _with_function(tool: Any, function: Any) -> Any:
    if hasattr(tool, "source_tool"):
        return replace(tool, source_tool=_with_function(tool.source_tool, function))
    schema = replace(_schema_of(tool), function=function, is_async=True)
    return replace(tool, call_func=schema.call, is_async=True)


def _plain(result: Any) -> Any:
    """As a stored history would have it."""
    return to_jsonable_python(result, by_alias=True, bytes_mode="base64")


def _keep(result: Any) -> Any:
    """Files are marked as such, so that a dict which only looks like one is replayed as a dict."""
    if any(map(is_multi_modal_content, result if isinstance(result, list) else [result])):
        result = ToolReturn(result)
    return {_TOOL_RETURN: _plain(result)} if isinstance(result, ToolReturn) else _plain(result)


def _restore(stored: Any) -> Any:
    if isinstance(stored, dict) and _TOOL_RETURN in stored:
        return TypeAdapter(ToolReturn).validate_python(stored[_TOOL_RETURN])
    return stored


_HOST = Host(_keep, _restore, (ApprovalRequired, CallDeferred))
