"""Finds what an undo takes back, counting each earlier undo that has not itself been undone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from surefoot.core.errors import Refused
from surefoot.core.events import facts
from surefoot.files.evidence import CAPTURE, KIND, Entry
from surefoot.files.history import Past
from surefoot.files.paths import is_under
from surefoot.files.site import Site

Scope = Literal["operation", "turn", "conversation"]
# A parked change that a person finished or accepted is in effect too.
_IN_EFFECT = ("alive", "finished", "accepted")
_GOING_BACK = ("undo", "rollback")


class Chosen(NamedTuple):
    past: Past
    entries: list[Entry]


class _Undone:
    def __init__(self) -> None:
        self._by: defaultdict[str, list[tuple[str, Sequence[str]]]] = defaultdict(list)

    def count(self, undo: Past) -> None:
        for prepared in facts(undo.events, "prepared"):
            for subject in prepared["subjects"]:
                self._by[subject].append((undo.id, prepared["within"]))

    def has(self, id_: str, entry: Entry) -> bool:
        return any(
            _is_selected(entry, within) and not self.has(undo, entry)
            for undo, within in self._by[id_]
        )


def choose(site: Site, id_: str | None, scope: Scope | None, within: Sequence[str]) -> list[Chosen]:
    """Newest first. With no id and no scope, an agent's call stands for its whole turn."""
    named = _named(site, id_, scope)
    group = _group(named, scope) if named else None
    scope = scope or ("operation" if id_ else "turn")
    chosen: list[Chosen] = []
    undone = _Undone()
    for past in _newest_first(site):
        operation, is_named = past.operation, named is not None and past.id == named.id
        if operation.needs_person and named is None and not chosen and not within:
            past.require_intact()
            raise Refused(
                "unsettled", f"The newest change, {past.id}, is parked. See `surefoot status`."
            )
        if operation.result not in _IN_EFFECT:
            continue
        if operation.name in _GOING_BACK and not is_named:
            past.require_intact()
            undone.count(past)
            continue
        if is_named or (_group(past, scope) == group if group else named is None):
            entries = [e for e in past.trusted_entries() if _is_selected(e, within) and e.changes]
            entries = [entry for entry in entries if not undone.has(past.id, entry)]
            if _is_worth_undoing(past, entries, within):
                chosen.append(Chosen(past, entries))
                group = group or _group(past, scope)
            if not group and (chosen or is_named):
                break
        elif scope == "turn" and chosen and group and _group(past, "conversation") == group[:1]:
            break  # an earlier turn of the same conversation
    return chosen


def _newest_first(site: Site) -> Iterator[Past]:
    for operation in site.journal.reader.newest_first():
        if operation.kind in (KIND, CAPTURE) and operation.state != "not-dispatched":
            past = Past(site, operation.id)
            if past.is_of_this_workspace():
                yield past


def _named(site: Site, id_: str | None, scope: Scope | None) -> Past | None:
    if id_ is None:
        return None
    if scope == "conversation":  # by the agent's own name for it
        for past in _newest_first(site):
            if _group(past, scope) == (id_,):
                return past
    past = Past(site, site.journal.reader.complete_id(id_))
    past.require_intact()
    if past.operation.open:
        message = f"{past.id} is not settled, so it cannot be undone. See `surefoot status`."
        raise Refused("unsettled", message)
    in_effect = past.operation.kind in (KIND, CAPTURE) and past.operation.result in _IN_EFFECT
    if not (in_effect and past.is_of_this_workspace()):
        raise Refused("nothing-to-undo", f"{past.id} left no change in the workspace.")
    return past


def _group(past: Past, scope: Scope | None) -> tuple[str, ...] | None:
    about = past.events[0].body.get("details", {})
    if scope in (None, "operation") or "turn" not in about:
        return None
    return (about["conversation"], about["turn"]) if scope == "turn" else (about["conversation"],)


def _is_selected(entry: Entry, within: Sequence[str]) -> bool:
    """At or under one of those paths, or a folder that goes with one."""
    path = entry.path
    return not within or any(
        is_under(path, w) or (entry.is_folder and is_under(w, path)) for w in within
    )


def _is_worth_undoing(past: Past, entries: list[Entry], within: Sequence[str]) -> bool:
    """Folders alone are, if they were not merely on the way to a file."""
    if any(not entry.is_folder for entry in entries):
        return True
    others = [each.path for each in past.entries()]
    return any(
        (not within or any(is_under(entry.path, w) for w in within))
        and not any(path != entry.path and is_under(path, entry.path) for path in others)
        for entry in entries
    )
