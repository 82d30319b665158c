"""Surefoot for LangChain's agents and LangGraph's ToolNode."""

import base64
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import groupby
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import Tool as SimpleTool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command, interrupt

from surefoot.actions.driving import Steps, drive, drive_async
from surefoot.integrations import _fencing
from surefoot.integrations._fencing import NEEDS_PERSON, Fence, Host, Outcome, Work
from surefoot.runs.tools import Tool
from surefoot.workspace import Workspace

__all__ = ["SurefootMiddleware"]

# In a result's response_metadata. Its status proves nothing: repairs of a history say "success".
_TOOK_EFFECT = "surefoot"
_SERIALISED = "surefoot.langgraph"
_INTERRUPTING = threading.Lock()  # the parallel calls of one node share a count of answers
_Result = ToolMessage | Command[Any]


class SurefootMiddleware(AgentMiddleware[Any, Any]):
    """Fences every tool call within its `thread_id`.

    `reads` names the tools that only read. `tools` takes `workspace.file_tools()`.
    """

    def __init__(
        self, workspace: Workspace, *, reads: Collection[str] = (), tools: Iterable[Tool] = ()
    ) -> None:
        self._fence = Fence(workspace, reads, tools)
        self.tools = [
            StructuredTool(
                name=tool.name, description=tool.description, args_schema=tool.schema, func=_alone
            )
            for tool in self._fence.tools.values()
        ]

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """A fenced ToolNode with these tools and the file tools. `options` are ToolNode's."""
        key = options.get("messages_key", "messages")
        return ToolNode(
            [*tools, *self.tools],
            wrap_tool_call=partial(self._wrap, key),
            awrap_tool_call=partial(self._wrap_async, key),
            **options,
        )

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        return self._wrap("messages", request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        return await self._wrap_async("messages", request, handler)

    def _wrap(
        self, key: str, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        if request.tool is None:
            return _no_such_tool(request)
        call = _Call(self, request, request.tool, key)
        return call.marked(handler(request.override(tool=call.fenced_tool())))

    async def _wrap_async(
        self,
        key: str,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[_Result]],
    ) -> _Result:
        if request.tool is None:
            return _no_such_tool(request)
        call = _Call(self, request, request.tool, key)
        return call.marked(await handler(request.override(tool=call.fenced_tool())))


class _Call:
    def __init__(
        self, middleware: SurefootMiddleware, request: ToolCallRequest, tool: BaseTool, key: str
    ) -> None:
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        if thread is None or thread == "":
            raise ValueError(
                "Surefoot needs a conversation id that is the same after a restart. Pass "
                'config={"configurable": {"thread_id": ID}}.'
            )
        self._conversation = str(thread)
        self._fence = middleware._fence
        self._is_file_tool = any(tool is each for each in middleware.tools)
        self._tool = tool
        self._call = request.tool_call
        self._same = _fencing.sameness(tool.name, self._call["args"])
        # Turn by turn, since equal calls in one message ran once.
        turns = groupby(_history(request.state, key), lambda each: isinstance(each, AIMessage))
        self._seen = sum(any(map(self._is_marked, turn)) for _, turn in turns)
        self._took_effect = False

    def fenced_tool(self) -> BaseTool:
        """A copy for this call alone, with the fence between the framework and the function."""
        tool, fence, arguments = self._tool, self._fence, self._call["args"]
        host = Host(_keep, self._restore, (GraphInterrupt,), self._raise_if_failed)

        def work(function: Any, args: Any, kwargs: Any) -> Work:
            if self._is_file_tool:
                return fence.file_tool(tool.name, arguments)
            if _fencing.is_action(function):
                return fence.action(function, args, kwargs)
            return fence.function(tool.name, arguments, partial(function, *args, **kwargs), host)

        def fenced(function: Any) -> Any:
            @wraps(function)  # the framework reads the signature for what to inject
            def call(*args: Any, **kwargs: Any) -> Any:
                return self._shaped(drive(self._steps(work(function, args, kwargs))))

            return call

        def fenced_async(function: Any) -> Any:
            @wraps(function)
            async def call(*args: Any, **kwargs: Any) -> Any:
                return self._shaped(await drive_async(self._steps(work(function, args, kwargs))))

            return call

        wrappers = {"_run": fenced, "_arun": fenced_async}
        if type(tool) in (StructuredTool, SimpleTool):
            wrappers = {"func": fenced, "coroutine": fenced_async}
        elif type(tool)._arun is BaseTool._arun:  # which runs `_run` in a thread
            del wrappers["_arun"]
        copy = tool.model_copy()
        for name, wrap in wrappers.items():
            if function := getattr(tool, name):
                vars(copy)[name] = wrap(function)
        return copy

    def marked(self, result: _Result) -> _Result:
        for message in _tool_messages(result) if self._took_effect else ():
            message.response_metadata[_TOOK_EFFECT] = self._same
        return result

    def _is_marked(self, message: object) -> bool:
        return (
            isinstance(message, ToolMessage)
            and message.response_metadata.get(_TOOK_EFFECT) == self._same
        )

    def _steps(self, work: Work) -> Steps[Outcome]:
        try:
            outcome = yield from work.perform(self._conversation, self._seen)
        except NEEDS_PERSON as obstacle:
            with _INTERRUPTING:
                while True:  # an answer to an earlier interruption settles nothing
                    interrupt(_fencing.question(obstacle, self._tool.name))
        self._took_effect = not outcome.failed
        return outcome

    def _shaped(self, outcome: Outcome) -> Any:
        value = _error(self._call, outcome.value) if outcome.failed else outcome.value
        if self._tool.response_format == "content_and_artifact":
            if isinstance(value, list) and len(value) == 2:  # a pair that was stored as JSON
                return tuple(value)
            return value if isinstance(value, tuple) else (value, None)
        return value

    def _raise_if_failed(self, result: Any) -> None:
        """An error that a tool returns proves no more than one that it raises."""
        for message in _tool_messages(result):
            if message.status == "error" and message.tool_call_id == self._call["id"]:
                raise ToolException(message.content)

    def _restore(self, stored: Any) -> Any:
        if not (isinstance(stored, dict) and _SERIALISED in stored):
            return stored
        type_, data = stored[_SERIALISED]
        value = JsonPlusSerializer().loads_typed((type_, base64.b64decode(data)))
        for message in _tool_messages(value):
            message.tool_call_id = self._call["id"] or ""
        return value


def _keep(result: Any) -> Any:
    """As a checkpoint would, since a tool may return messages and commands."""
    if isinstance(result, str):
        return result
    type_, data = JsonPlusSerializer().dumps_typed(result)
    return {_SERIALISED: [type_, base64.b64encode(data).decode()]}


def _tool_messages(result: Any) -> Iterator[ToolMessage]:
    if isinstance(result, ToolMessage):
        yield result
    elif isinstance(result, Command):
        update = result.update
        yield from _tool_messages(list(update.values()) if isinstance(update, dict) else update)
    elif isinstance(result, list | tuple):
        for each in result:
            yield from _tool_messages(each)


def _history(state: Any, key: str) -> Sequence[Any]:
    if isinstance(state, list):
        return state
    messages = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    if not isinstance(messages, Sequence):
        raise ValueError(f"Surefoot needs the conversation in the graph's state, under {key!r}.")
    return messages


def _error(call: Mapping[str, Any], text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _no_such_tool(request: ToolCallRequest) -> ToolMessage:
    """Not passed on, since a later middleware could supply the tool without its fence."""
    return _error(request.tool_call, f"There is no tool named {request.tool_call['name']!r}.")


def _alone(**arguments: Any) -> str:
    raise RuntimeError("Surefoot's file tools run only through the middleware that made them")
