"""Tool results as they go over the wire."""

import shlex
from typing import Any

Result = dict[str, Any]


def text_block(text: str) -> dict[str, str]:
    """A file name may hold bytes that are not text, which JSON cannot carry."""
    return {"type": "text", "text": text.encode(errors="replace").decode()}


def failure(text: str) -> Result:
    return {"content": [text_block(text)], "isError": True}


def ask_a_person(situation: str, root: str, commands: list[str]) -> str:
    """A model answers a plain error by trying again, so this says what to do instead."""
    return "\n".join(
        [
            f"STOP and ask a person. {situation}",
            "Do not try again, reword the call or use another tool to the same end. These commands "
            "are for that person to choose from. Show them, and do not run them yourself:",
            *(f"  surefoot -C {shlex.quote(root)} {command}" for command in commands),
        ]
    )
