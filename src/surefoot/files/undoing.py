"""The request to undo: a new transaction from an old one's after state to its before state."""

from collections.abc import Callable, Sequence
from contextlib import closing

from surefoot.core.errors import Refused
from surefoot.core.events import Body
from surefoot.core.operations import Operation
from surefoot.files.draft import Draft
from surefoot.files.evidence import KIND, Entry, leaf
from surefoot.files.history import Past
from surefoot.files.requests import Request
from surefoot.files.site import Site
from surefoot.files.versions import Version

# A parked change that a person finished or accepted is in effect too.
_IN_EFFECT = ("alive", "finished", "accepted")


def restore(draft: Draft, past: Past, wanted: Sequence[tuple[str, Version | None]]) -> None:
    """Plan for each path, in path order, to hold a version from `past`."""
    draft.overrides_read_only = True  # the change itself may have made it so
    for path, version in reversed(wanted):
        present = draft.version(path)
        if leaf(present) and leaf(version) is None:
            draft.remove(path)
        elif present and present.kind == "folder" and (version is None or leaf(version)):
            draft.remove_folder(path)
    for path, version in wanted:
        present = draft.version(path)
        if version is None:
            if present is None:
                draft.keep(path)
        elif version.kind == "folder":
            if present is None:
                draft.place(path, version)
        elif present and present[:3] == version[:3]:
            draft.place(path, version)
        else:
            draft.bring(path, version, past.content(version, path))


class UndoRequest(Request):
    def __init__(
        self,
        site: Site,
        id_: str | None,
        paths: Sequence[str],
        outbox_of: Callable[[str], tuple[list[Body], list[tuple[str, str]]]],
    ) -> None:
        super().__init__({"name": "undo"})
        self._site = site
        self._id = id_
        self._paths = paths
        self._outbox_of = outbox_of

    def plan(self, draft: Draft) -> Body:
        within = [draft.locate_folder_or_file(path) for path in self._paths]
        past, entries = self._choose(within)
        with closing(past):
            restore(draft, past, [(entry.path, _goal(draft, past, entry)) for entry in entries])
            details: Body = {"undoes": past.id, "kept": past.strays()}
        reason = f"Undid {past.id}."
        sent, dropped = self._outbox_of(past.id)
        if sent:
            details["sent"] = sent
            listed = ", ".join(
                f"{each['action']} ({each['id']}, {each['outcome']})" for each in sent
            )
            reason += f" What it sent cannot be taken back: {listed}."
        return {"subject": past.id, "reason": reason, "details": details, "releases": dropped}

    def _choose(self, within: list[str]) -> tuple[Past, list[Entry]]:
        """Walks back through history, counting each undo that has not itself been undone."""
        reader = self._site.journal.reader
        chosen = self._named()
        undone: dict[str, set[str]] = {}
        if chosen is None:
            self._stop_if_recovery_went_back()
        for operation in reader.newest_first():
            is_chosen = chosen is not None and operation.id == chosen.id
            if operation.kind != KIND or (chosen and not is_chosen and operation.name != "undo"):
                continue
            if operation.state == "not-dispatched":
                continue
            past = Past(self._site, operation.id)
            if not past.is_of_this_workspace():
                continue
            if chosen is None and past.operation.needs_person and not within:
                past.require_intact()
                message = f"The newest change, {past.id}, is parked. See `surefoot status`."
                raise Refused("unsettled", message)
            if past.operation.result not in _IN_EFFECT:
                continue
            gone = undone.get(operation.id, ())
            entries = [entry for entry in past.trusted_entries() if entry.path not in gone]
            if operation.name == "undo" and not is_chosen:
                undone.setdefault(operation.subject or "", set()).update(e.path for e in entries)
            elif selected := _select(entries, within):
                return past, selected
            elif is_chosen:
                break
        what = f"{chosen.id} has" if chosen else "There is"
        where = f" in {', '.join(self._paths)}" if self._paths else ""
        raise Refused("nothing-to-undo", f"{what} nothing left to undo{where}. See `surefoot log`.")

    def _stop_if_recovery_went_back(self) -> None:
        """The caller most likely meant that change, not the one before it."""
        for each in self.call.get("details", {}).get("recovered_first", ()):
            if each["standing"] == "compensated":
                raise Refused(
                    "recovered-instead",
                    f"{each['id']} had been interrupted, and recovery has just rolled it back. Run "
                    "`surefoot undo` again to go further back.",
                )

    def _named(self) -> Operation | None:
        if self._id is None:
            return None
        past = Past(self._site, self._site.journal.reader.complete_id(self._id))
        past.require_intact()
        if past.operation.open:
            message = f"{past.id} is not settled, so it cannot be undone. See `surefoot status`."
            raise Refused("unsettled", message)
        in_effect = past.operation.kind == KIND and past.operation.result in _IN_EFFECT
        if not (in_effect and past.is_of_this_workspace()):
            raise Refused("nothing-to-undo", f"{past.id} left no change in the workspace.")
        return past.operation


def _select(entries: list[Entry], within: list[str]) -> list[Entry]:
    """The changed files at or under those paths, with the folders that go with them."""

    def is_under(path: str, folder: str) -> bool:
        return not folder or f"{path}/".startswith(f"{folder}/")

    changed = [entry for entry in entries if entry.changes]
    if within:
        changed = [
            entry
            for entry in changed
            for path in [entry.path]
            if any(is_under(path, w) or (entry.is_folder and is_under(w, path)) for w in within)
        ]
    return changed if any(not entry.is_folder for entry in changed) else []


def _goal(draft: Draft, past: Past, entry: Entry) -> Version | None:
    """The before state, with any later change of mode, owner or attributes left in place."""
    now, before, after = leaf(draft.version(entry.path)), entry.before, leaf(entry.after)
    if entry.is_folder:
        return now or before
    if not any(_content(now) == _content(version) for version in (after, leaf(before))):
        raise Refused(
            "changed-since",
            f"{entry.path} has changed since {past.id}, and undoing would overwrite that. Undo the "
            f"later change first, or undo only other paths: `surefoot undo {past.id} -- PATH...`.",
            entry.path,
        )
    if now and before and after and now.kind == before.kind == after.kind:
        return before._replace(
            mode=before.mode if now.mode == after.mode else now.mode,
            metadata=before.metadata if now.metadata == after.metadata else now.metadata,
        )
    return before


def _content(version: Version | None) -> tuple[str, str] | None:
    return version and (version.kind, version.sha256)
