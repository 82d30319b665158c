"""`doctor`: what the file system guarantees, and whether the state folder is whole."""

from contextlib import closing, suppress
from dataclasses import dataclass

from surefoot.core.errors import CorruptState, Refused
from surefoot.files.evidence import CAPTURE, KIND, leaf
from surefoot.files.history import Past
from surefoot.files.probing import probe
from surefoot.files.reporting import guarantee_name
from surefoot.files.site import Site
from surefoot.journal import auditing
from surefoot.journal.shelf import Shelf
from surefoot.journal.verifying import verify_receipts


@dataclass(frozen=True)
class Diagnosis:
    guarantee: str | None
    """The strongest that a change at the root can have here; None if that could not be tried."""
    file_system: dict[str, bool]
    events: int
    problems: list[str]
    kept: list[dict[str, str]]
    """Displaced files that hold what somebody else wrote: its `path`, and the `file` it is in."""

    @property
    def ok(self) -> bool:
        return not self.problems


def examine(site: Site, rebuild: bool) -> Diagnosis:
    events, problems, kept = 0, list[str](), list[dict[str, str]]()
    offers, guarantee = {}, None
    try:
        with suppress(OSError):  # a workspace that cannot be written to offers nothing
            offers = probe(site)
            guarantee = guarantee_name(offers["lease"], offers["exchange"])
        if site.journal.exists():
            if rebuild:
                auditing.rebuild(site.journal)
            events, problems = auditing.audit(site.journal)
            verdict = verify_receipts(site.journal)
            if not verdict.ok:
                problems.append(f"Receipts: {verdict.problem}. See `surefoot receipts verify`.")
            if site.journal.has_snapshots():
                with closing(Shelf(site.journal.folder, create=False)) as shelf:
                    problems += shelf.problems()
            _examine_images(site, problems, kept)
    except CorruptState as damage:
        problems.append(damage.message.removesuffix(" Run `surefoot doctor`."))
    return Diagnosis(guarantee, offers, events, problems, kept)


def _examine_images(site: Site, problems: list[str], kept: list[dict[str, str]]) -> None:
    for operation in site.journal.reader.newest_first():
        if operation.kind not in (KIND, CAPTURE) or operation.state not in ("completed", "parked"):
            continue
        site.announce(f"checking {operation.id}")
        with closing(Past(site, operation.id)) as past:
            if past.operation.state == "corrupt":
                continue
            try:
                kept += past.strays()
                for entry in past.entries():
                    for version in filter(None, map(leaf, entry[1:3])):
                        for _ in past.content(version, entry.path):
                            pass
            except Refused as refusal:
                if refusal.code != "collected":
                    problems.append(f"{past.id}: {refusal.message.partition(' Run `')[0]}")
