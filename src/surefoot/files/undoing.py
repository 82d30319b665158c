"""The request to undo: a new transaction from old ones' after states to their before states."""

from collections.abc import Callable, Sequence
from contextlib import closing

from surefoot.core.errors import Refused
from surefoot.core.events import Body, facts
from surefoot.core.operations import is_sequel
from surefoot.core.receipt import Receipt
from surefoot.files import git
from surefoot.files.choosing import Chosen, Scope, choose
from surefoot.files.draft import Draft
from surefoot.files.history import Past
from surefoot.files.requests import Request
from surefoot.files.reversing import Mergers, Reversal
from surefoot.files.site import Site
from surefoot.journal import cancellation

OutboxOf = Callable[[str], tuple[list[Body], list[tuple[str, str]]]]
_WAIT_SECONDS = 30  # recovery may be holding its lock
_ADVICE = " Undo that first, undo only other paths with `-- PATH...`, or pass --markers."


class UndoRequest(Request):
    def __init__(
        self,
        site: Site,
        id_: str | None,
        paths: Sequence[str],
        scope: Scope | None,
        markers: bool,
        outbox_of: OutboxOf,
        mergers: Mergers,
    ) -> None:
        super().__init__({"name": "undo"})
        self._site = site
        self._id = id_
        self._paths = paths
        self._scope = scope
        self._markers = markers
        self._outbox_of = outbox_of
        self._mergers = mergers

    def plan(self, draft: Draft) -> Body:
        within = [draft.locate_folder_or_file(path) for path in self._paths]
        if self._id is None:
            self._stop_if_recovery_went_back()
        if not (chosen := choose(self._site, self._id, self._scope, within)):
            what = f"{self._id} has" if self._id else "There is"
            where = f" in {', '.join(self._paths)}" if self._paths else ""
            message = f"{what} nothing left to undo{where}. See `surefoot log`."
            raise Refused("nothing-to-undo", message)
        for past, _ in chosen:  # so that this waits for a sequel, and then takes that back too
            draft.rely_on(past.events[0].body.get("claims", ()))
        prepared = _take_back(
            Reversal(self._site, draft, self._mergers), chosen, within, self._markers
        )
        sent, prepared["releases"] = self._outbox_of(chosen[0].past.id)
        if sent:
            prepared["details"]["sent"] = sent
            listed = ", ".join(
                f"{each['action']} ({each['id']}, {each['outcome']})" for each in sent
            )
            prepared["reason"] += f" What it sent cannot be taken back: {listed}."
        for earlier in facts(chosen[-1].past.events, "prepared"):
            prepared["reason"] += git.describe_move(earlier.get("head"), git.head(self._site.root))
        return prepared

    def _stop_if_recovery_went_back(self) -> None:
        """The caller most likely meant that change, not the one before it."""
        for each in self.call.get("details", {}).get("recovered_first", ()):
            if each["standing"] == "compensated":
                raise Refused(
                    "recovered-instead",
                    f"{each['id']} had been interrupted, and recovery has just rolled it back. Run "
                    "`surefoot undo` again to go further back.",
                )


class RollbackRequest(Request):
    """Takes back a run that has not settled, because it or a check failed."""

    def __init__(self, site: Site, id_: str) -> None:
        super().__init__({"name": "rollback", "intent": f"rollback {id_}"})
        self._site = site
        self._id = id_

    def plan(self, draft: Draft) -> Body:
        past = Past(self._site, self._id)
        return _take_back(
            Reversal(self._site, draft, {}), [Chosen(past, past.trusted_entries())], [], False
        )


def roll_back(site: Site, id_: str, perform: Callable[[Body, Request, float], Receipt]) -> Receipt:
    """Once: after a crash, the rollback may already have been made."""
    request, reader = RollbackRequest(site, id_), site.journal.reader
    for earlier in reader.operations_with_intent(request.call["intent"]):
        if earlier.result == "alive" and (receipt := Past(site, earlier.id).receipt()):
            return receipt
    with cancellation.postponed():
        return perform(request.call, request, _WAIT_SECONDS)


def _take_back(reversal: Reversal, chosen: list[Chosen], within: list[str], markers: bool) -> Body:
    ids = [each.past.id for each in chosen]
    for past, entries in chosen:
        reversal.take_back(past, entries)
    if reversal.overlaps and not markers:
        advice = "" if chosen[0].past.operation.open else _ADVICE  # a rollback takes no options
        raise Refused("changed-since", reversal.explain(advice), min(reversal.overlaps))
    uncaptured = {each["path"]: each for past, _ in chosen for each in past.unsaved()}
    named = [each.past.id for each in chosen if not is_sequel(each.past.events[0].body)] or ids
    details: Body = {
        "undoes": named[0],
        "undone": ids,
        "kept": [],
        "uncaptured": [*uncaptured.values()],
    }
    for past, _ in chosen:
        with closing(past):
            details["kept"] += past.strays()
    more = f" and {len(named) - 1} more" if len(named) > 1 else ""
    reason = f"Undid {named[0]}{more}."
    if uncaptured:
        reason += " What was not saved is left as it is."
    if any(each.past.events[0].body.get("details", {}).get("late") for each in chosen):
        reason += " The end of a call was not reported, so this may include edits made after it."
    if reversal.overlaps:
        details["overlaps"] = sorted(reversal.overlaps)
        reason += (
            f" Check {', '.join(details['overlaps'])}: text has markers, the rest is as it was."
        )
    return {"subjects": ids, "within": within, "reason": reason, "details": details}
