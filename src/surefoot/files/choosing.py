"""Finds what an undo takes back, counting each earlier undo that has not itself been undone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from surefoot.core.errors import Refused
from surefoot.core.events import facts
from surefoot.core.operations import IN_EFFECT, is_sequel
from surefoot.files.evidence import CAPTURE, KIND, Entry
from surefoot.files.history import Past
from surefoot.files.paths import is_under
from surefoot.files.site import Site
from surefoot.files.tree import parent_of

Scope = Literal["operation", "turn", "conversation"]
_GOING_BACK = ("undo", "rollback")
_PAIR = "\0pair"  # a change and its sequel go back together; no agent names a conversation so


class Chosen(NamedTuple):
    past: Past
    entries: list[Entry]


class _Undo(NamedTuple):
    id: str
    within: Sequence[str]
    paths: set[str]


class _Undone:
    def __init__(self) -> None:
        self._by: defaultdict[str, list[_Undo]] = defaultdict(list)

    def count(self, undo: Past) -> None:
        paths = {entry.path for entry in undo.entries()}
        for prepared in facts(undo.events, "prepared"):
            for subject in prepared["subjects"]:
                self._by[subject].append(_Undo(undo.id, prepared["within"], paths))

    def has(self, id_: str, entry: Entry, is_on_the_way: bool = False) -> bool:
        """A folder that had to stay for its other files can still go with the last of them."""
        return any(
            (entry.path in undo.paths if is_on_the_way else _is_selected(entry, undo.within))
            and not self.has(undo.id, entry, is_on_the_way)
            for undo in self._by[id_]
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
        if operation.result not in IN_EFFECT:
            continue
        if operation.name in _GOING_BACK and not is_named:
            past.require_intact()
            undone.count(past)
            continue
        if is_named or (_group(past, scope) == group if group else named is None):
            if (entries := _left_to_undo(past, within, undone)) is not None:
                chosen.append(Chosen(past, entries))
                group = group or _group(past, scope)
            elif chosen and group == (_PAIR, past.id):  # only its sequel changed anything
                chosen.append(Chosen(past, []))
            if (not group and (chosen or is_named)) or group == (_PAIR, past.id):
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
    in_effect = past.operation.kind in (KIND, CAPTURE) and past.operation.result in IN_EFFECT
    if not (in_effect and past.is_of_this_workspace()):
        raise Refused("nothing-to-undo", f"{past.id} left no change in the workspace.")
    return past


def _group(past: Past, scope: Scope | None) -> tuple[str, ...] | None:
    call = past.events[0].body
    if is_sequel(call) or any(each.get("sequel") for each in facts(past.events, "prepared")):
        return _PAIR, call.get("sequel_of", past.id)
    about = call.get("details", {})
    if scope in (None, "operation") or "turn" not in about:
        return None
    return (about["conversation"], about["turn"]) if scope == "turn" else (about["conversation"],)


def _is_selected(entry: Entry, within: Sequence[str]) -> bool:
    """At or under one of those paths, or a folder that came or went with one."""
    return not within or any(
        is_under(entry.path, w) or (_came_or_went(entry) and is_under(w, entry.path))
        for w in within
    )


def _came_or_went(entry: Entry) -> bool:
    return entry.is_folder and not (entry.before and entry.after)


def _left_to_undo(past: Past, within: Sequence[str], undone: _Undone) -> list[Entry] | None:
    """Empty if it changed only what was not saved: an undo says so, and does not pass it by."""
    everything = past.trusted_entries()
    above = {parent_of(entry.path) for entry in everything}
    on_the_way = {e.path for e in everything if _came_or_went(e) and e.path in above}
    entries = [
        entry
        for entry in everything
        if entry.changes
        and _is_selected(entry, within)
        and not undone.has(past.id, entry, entry.path in on_the_way)
    ]
    is_worth_it = any(
        entry.path not in on_the_way
        and (not within or any(is_under(entry.path, w) for w in within))
        for entry in entries
    )
    unsaved = [Entry(each["path"], None, None) for each in past.unsaved()]
    is_worth_it |= any(_is_selected(e, within) and not undone.has(past.id, e) for e in unsaved)
    return entries if is_worth_it else None
