"""Runs an operation's commands so that each one is in its receipt, even after a crash."""

import os
import time
from collections.abc import Callable
from typing import Literal

from surefoot.core.errors import SurefootError
from surefoot.core.events import Body
from surefoot.core.receipt import CommandRecord
from surefoot.journal import cancellation
from surefoot.journal.attempt import Attempt
from surefoot.journal.lifecycle import WAITING_VARIABLE

CommandKind = Literal["sh_before", "sh_after", "build", "check"]


class CommandFailed(SurefootError):
    pass


def environment_for(attempt: Attempt) -> dict[str, str]:
    waiting = f"{os.environ.get(WAITING_VARIABLE, '')} {attempt.id}".strip()
    return {**os.environ, WAITING_VARIABLE: waiting}


def run_recorded(
    attempt: Attempt,
    kind: CommandKind,
    command: str,
    folder: str,
    timeout: float,
    on_tick: Callable[[str], None],
) -> None:
    from surefoot.commands.running import Output, run  # `subprocess` is slow to load

    name = kind.removeprefix("sh_")

    def tick() -> None:
        cancellation.check()
        on_tick(f"{name}: {command}")

    cancellation.check()
    attempt.note("command-started", {"kind": kind, "cmd": command})
    attempt.commit()
    output, started, code, status = Output(), time.monotonic(), None, "failed"
    try:
        code = run(command, folder, environment_for(attempt), timeout, output, tick)
        status = "timeout" if code is None else "failed" if code else "ok"
    finally:
        duration_ms = round((time.monotonic() - started) * 1000)
        ending = {"exit_code": code, "output": output.text(), "duration_ms": duration_ms}
        attempt.note("command-ended", {**ending, "status": status})
    if code != 0:
        how = f"timed out after {timeout:g} s" if code is None else f"failed with exit code {code}"
        raise CommandFailed(f"{name}-failed", f"The {name} command `{command}` {how}.")


def command_records(attempt: Attempt) -> list[CommandRecord]:
    endings = iter(attempt.notes("command-ended"))
    unseen: Body = {"output": "[Surefoot stopped before it recorded how this command ended]"}
    records = []
    for start in attempt.notes("command-started"):
        ending = next(endings, unseen)
        records.append(
            CommandRecord(
                kind=start["kind"],
                cmd=start["cmd"],
                template_path=None,
                target=None,
                exit_code=ending.get("exit_code"),
                output=ending["output"],
                duration_ms=ending.get("duration_ms", 0),
                status=ending.get("status", "failed"),
            )
        )
    return records
