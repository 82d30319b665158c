"""Which results of equal calls a model of OpenAI Agents has seen.

A tool is not given the history, so a hook notes it. An item there does not say whether its call
succeeded, so a result counts only if it is the one that the journal has.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from agents import Agent, AgentHooks, RunContextWrapper, UserError

from surefoot.actions.driving import Steps
from surefoot.actions.encoding import encode
from surefoot.integrations._fencing import Work, sameness
from surefoot.receipts.chain import tagged_hash

# In `tool_input`: the one part of a context, besides the application's, that a RunState saves.
_NOTE = "surefoot"
Shown = list[list[str]]  # the hashes of the results of equal calls, turn by turn


class Noting(AgentHooks[Any]):
    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs or AgentHooks()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name != "on_llm_start":
                setattr(self, name, getattr(self._theirs, name))

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        context.tool_input = {**(context.tool_input or {}), _NOTE: _results(input_items)}
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)


def take_note(context: RunContextWrapper[Any], name: str, arguments: Any) -> Shown:
    """From one call's own context, which is left as the tool expects it."""
    rest = dict(context.tool_input or {})
    if _NOTE not in rest:
        raise UserError("Surefoot cannot see the history. Set the agent's hooks before protect().")
    shown: Shown = rest.pop(_NOTE).get(sameness(name, arguments), [])
    context.tool_input = rest or None
    return shown


def count_seen(
    shown: Shown, work: Work, conversation: str, render: Callable[[Any], Any]
) -> Steps[int]:
    seen = 0
    for turn in shown:
        if (recorded := (yield from work.recorded(conversation, seen))) is None:
            break
        seen += not recorded.failed and _hash(render(recorded.value)) in turn
    return seen


def parsed(arguments: str) -> dict[str, Any] | None:
    try:
        value = json.loads(arguments or "{}")
        encode(value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _results(items: Iterable[Any]) -> dict[str, Shown]:
    """Call ids only pair a result with its call here."""
    calls: dict[str, str] = {}
    results: dict[str, dict[int, list[str]]] = {}
    turn = 0
    for item in items:
        if item.get("type") == "function_call":
            name = ".".join(filter(None, (item.get("namespace"), item["name"])))
            calls[item["call_id"]] = sameness(name, parsed(item["arguments"]))
            turn += 1  # so the results that follow one batch of calls share a number
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in calls:
                raise UserError(
                    "Surefoot needs the whole history, but the server keeps this one. Use a "
                    "session rather than conversation_id or previous_response_id."
                )
            turns = results.setdefault(calls[item["call_id"]], {})
            turns.setdefault(turn, []).append(_hash(item["output"]))
    return {same: list(turns.values()) for same, turns in results.items()}


def _hash(output: Any) -> str:
    return tagged_hash(json.dumps(output, sort_keys=True).encode())
