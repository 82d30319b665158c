"""What the client is told of an action's outcome."""

import json
from typing import Any

from mcp import types

from surefoot.core.errors import ApprovalNeeded, OutcomeUnknown
from surefoot.core.receipt import Sent
from surefoot.mcp.results import Result, ask_a_person, failure, text_block
from surefoot.mcp.tool_call import ToolCall
from surefoot.mcp.upstream import Reply, field


def verdict(sent: Sent, call: ToolCall, root: str) -> Result | types.ErrorData:
    if isinstance(sent.error, OutcomeUnknown):
        result = failure(_unknown(sent.error, call, root))
        result["content"] += _server_said(call.reply)
    elif isinstance(sent.error, ApprovalNeeded):
        id_ = sent.error.id
        situation = (
            f"{call.tool} needs approval, and was not sent. Once they say that they have approved "
            "it, make exactly the same call. Until then:"
        )
        commands = [f"show {id_} --reveal", f"approve {id_}", f"deny {id_}"]
        result = failure(ask_a_person(situation, root, commands))
    elif sent.replayed:
        result = _replay(sent, call)
    elif isinstance(call.reply, types.JSONRPCError):
        return call.reply.error
    elif call.reply is not None:
        result = call.reply.result
    else:
        result = failure(f"Nothing was sent. {sent.receipt.reason}")
    marks = {"receipt": sent.receipt.id, "outcome": sent.outcome, "replayed": sent.replayed}
    if isinstance(sent.error, OutcomeUnknown | ApprovalNeeded):
        marks["needsPerson"] = sent.error.id
    meta = result.get("_meta")
    return result | {"_meta": (meta if isinstance(meta, dict) else {}) | {"surefoot/action": marks}}


def _unknown(error: OutcomeUnknown, call: ToolCall, root: str) -> str:
    if call.was_made:
        situation = f"This call of {call.tool} may or may not have taken effect."
    else:
        situation = f"{call.tool} was not sent now, because an earlier call may have taken effect."
    commands = [
        f"show {error.id} --reveal",
        f"resolve {error.id} --why TEXT --done       # if it happened",
        f"resolve {error.id} --why TEXT --not-sent   # if it did not",
    ]
    return ask_a_person(f"{situation} They must find out which.", root, commands)


def _server_said(reply: Reply | None) -> list[Any]:
    if isinstance(reply, types.JSONRPCError):
        return [text_block(f"The server's error was: {reply.error.message}")]
    content = reply and reply.result.get("content")
    return [text_block("The server's error was:"), *content] if isinstance(content, list) else []


def _replay(sent: Sent, call: ToolCall) -> Result:
    recorded, notice = sent.result, f"REPLAY: {sent.receipt.reason}"
    if any("another input" in warning for warning in sent.warnings):
        notice += " That call had this key, but other arguments."
    if field(recorded, "task"):
        return dict(recorded)
    if recorded is None:
        result: Result = {"content": []}
    elif isinstance(field(recorded, "content"), list):
        result = dict(recorded)
    else:  # from `resolve --result`
        result = {"content": [text_block(json.dumps(recorded))]}
        if isinstance(recorded, dict):
            result["structuredContent"] = recorded
    notice += " Its result follows." if result["content"] else " It succeeded, with no result."
    if "outputSchema" in call.definition and "structuredContent" not in result:
        result["isError"] = True  # or the client would throw the result away, with this notice
        notice += " This is flagged as an error only for lack of a structured result. Do not retry."
    return result | {"content": [text_block(notice), *result["content"]]}
