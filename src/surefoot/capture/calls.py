"""Captures the tool calls of an agent that reports them, each from a hook before to one after."""

import json
import os
from collections.abc import Callable, Sequence

from surefoot.capture import reporting
from surefoot.capture.items import dumps
from surefoot.capture.watching import Watch, Watcher
from surefoot.files import git
from surefoot.files.evidence import CAPTURE
from surefoot.files.paths import fault_in
from surefoot.files.reporting import Findings
from surefoot.journal.attempt import Attempt, new_id
from surefoot.journal.journal import Journal

_PROMPT_CHARACTERS = 500


class Calls:
    """`root` need not exist any more."""

    def __init__(self, journal: Journal, root: str) -> None:
        self._journal = journal
        self._root = root

    def begin_turn(self, conversation: str, prompt: str) -> None:
        with Watcher.at_work(self._journal, self._root) as watcher:
            self._close(watcher, lambda about: about["conversation"] == conversation, late=True)
            turn = (os.urandom(8).hex(), prompt[:_PROMPT_CHARACTERS])
            watcher.shelf.save_note(f"turn {dumps(conversation)}", dumps(turn))

    def end_turn(self, conversation: str) -> None:
        with Watcher.at_work(self._journal, self._root) as watcher:
            self._close(watcher, lambda about: about["conversation"] == conversation, late=False)

    def before(
        self, agent: str, conversation: str, call: str, tool: str, paths: Sequence[str] | None
    ) -> None:
        """`paths` are absolute: all that a file tool will write. None if it could be anything."""
        with Watcher.at_work(self._journal, self._root) as watcher:
            turn, prompt = json.loads(
                watcher.shelf.note(f"turn {dumps(conversation)}") or '["", ""]'
            )
            about = {"agent": agent, "conversation": conversation, "turn": turn, "tool": tool}
            inside = None if paths is None else self._inside(paths)
            if inside != []:
                watcher.open(
                    new_id(),
                    {**about, "call": call, "prompt": prompt, "head": git.head(self._root)},
                    inside,
                )

    def after(self, conversation: str, call: str) -> None:
        """Where calls have no ids of their own, the oldest with this one's `call` ends."""
        with Watcher.at_work(self._journal, self._root) as watcher:
            for watch in watcher.watches():
                if (watch.about.get("conversation"), watch.about.get("call")) == (
                    conversation,
                    call,
                ):
                    self._record(watcher, watch, late=False)
                    return

    def close_all(self) -> None:
        """Before an undo: an agent that was killed sends no more hooks."""
        if self._journal.has_snapshots():
            with Watcher.at_work(self._journal, self._root) as watcher:
                self._close(watcher, lambda about: True, late=True)

    def _inside(self, paths: Sequence[str]) -> list[str]:
        state = os.path.relpath(self._journal.folder, self._root)
        # A tool may write through a link, or replace the link itself.
        forms = {
            os.path.relpath(form, self._root)
            for path in paths
            for folder, name in [os.path.split(path)]
            for form in (os.path.realpath(path), os.path.join(os.path.realpath(folder), name))
        }
        return sorted(path for path in forms if not fault_in(path, state))

    def _close(
        self, watcher: Watcher, chosen: Callable[[dict[str, str]], bool], late: bool
    ) -> None:
        # Newest first, so that a call which never ran does not take a later one's changes.
        for watch in reversed(watcher.watches()):
            if "call" in watch.about and chosen(watch.about):
                self._record(watcher, watch, late)

    def _record(self, watcher: Watcher, watch: Watch, late: bool) -> None:
        if not self._journal.reader.event_types(watch.id):  # or a crash came just after recording
            captured, about = watcher.changes(watch), watch.about
            if captured.entries or any(each["changed"] for each in captured.uncaptured):
                details = {name: about[name] for name in ("agent", "conversation", "turn", "tool")}
                call = {
                    "name": CAPTURE,
                    "prompt": about["prompt"],
                    "details": {**details, "late": late},
                }
                attempt = Attempt.start(self._journal, CAPTURE, call, watch.id)
                try:
                    attempt.call["started"] = watch.opened
                    reporting.note(attempt, captured, {})
                    reason = f"{about['tool']} by {about['agent']}."
                    if late:
                        reason += " Its end was not reported, so this may include later edits."
                    report, entries = reporting.report(attempt, captured, reason)
                    settlement = report.kept(entries, Findings(recovered=False))
                    prepared = {"evidence": {"folder": self._root}, "head": about["head"]}
                    attempt.record(prepared, lambda reader: None, settlement)
                finally:
                    attempt.end()
        watcher.shelf.end_watch(watch.id)
