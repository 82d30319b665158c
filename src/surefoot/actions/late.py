"""Records how an action ended, after another machine has had to call it unknown.

The late report is an attempt of its own at the intent, and takes the place of the one that was cut
off. So `done` closes the fence even if a person has opened it meanwhile.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from surefoot.actions import reporting
from surefoot.actions.capsules import Sealer
from surefoot.actions.desk import Desk
from surefoot.actions.running import commit_target
from surefoot.core.errors import Refused
from surefoot.core.events import Body
from surefoot.core.outcomes import Progress
from surefoot.core.receipt import Outcome, Receipt
from surefoot.journal.attempt import Attempt, new_id
from surefoot.journal.reading import Reader


class Report(NamedTuple):
    outcome: Outcome
    how: str
    progress: Progress
    parts: Mapping[str, bytes]
    capsule: bytes
    targets: Mapping[int, str]


class _Overtaken(Refused):
    """The intent has been done or tried again since."""


def record(desk: Desk, cut_off: Attempt, prepared: Body, report: Report) -> Receipt:
    details = {**cut_off.call["details"], "late_for": cut_off.id}
    call = {"name": reporting.ACTION, "intent": cut_off.call["intent"], "details": details}
    attempt = Attempt.start(desk.journal, reporting.ACTION, call, new_id())
    attempt.dispatched = True  # its effect has happened, so it waits for the database
    try:
        sealer = Sealer.of(desk.vault, attempt.id, prepared["identities"])
        how = f"{report.how}, as {cut_off.id} reports after a lost connection"
        ending = reporting.ended(
            attempt, prepared, report.outcome, how, report.progress, sealer.all(report.parts), {}
        )
        releases = [*ending.releases, (cut_off.id, report.outcome)]
        ending = ending._replace(releases=releases, drops_bundles=True)
        if ending.decision != "parked":
            return attempt.record(prepared, lambda reader: None, ending)
        try:
            capsule = sealer.seal("capsule", report.capsule)
            attempt.dispatch(prepared, partial(_require_newest, cut_off), capsule, 0)
        except _Overtaken as overtaken:
            return attempt.settle(reporting.refused(attempt, overtaken, outcome=report.outcome))
        for stage in cut_off.notes("dispatch"):
            attempt.note("dispatch", stage)
        for number, target in report.targets.items():
            commit_target(attempt, sealer, number, target)
        return attempt.settle(ending)
    finally:
        attempt.end()


def _require_newest(cut_off: Attempt, reader: Reader) -> None:
    """A doubt recorded after a `done` would count as a new send, with a new idempotency key."""
    seq = cut_off.events[0].seq
    for other in reader.attempts_since_done(cut_off.call["intent"]):
        if (other.seq >= seq and other.result == "done") or (other.seq > seq and other.open):
            message = (
                f"{cut_off.id} lost its connection and cannot tell how it ended. Its intent has "
                "since been done or tried again: repeat the call to learn the outcome."
            )
            raise _Overtaken("overtaken", message)
