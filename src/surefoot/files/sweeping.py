"""Removes what a process staged before it died short of T1, of which the journal knows nothing."""

from surefoot.files.renaming import Place
from surefoot.files.store import list_folder, owner_and_id, remove_staged
from surefoot.journal import losses, owners
from surefoot.journal.journal import Journal
from surefoot.receipts.folder import mentions


def sweep(journal: Journal, dead: list[str], *, thorough: bool) -> None:
    """Only `thorough` finds files whose owner left no lock behind, as after a power cut."""
    folder, own = journal.owners_folder, journal.writer.owner.id
    if not dead and not thorough:
        return
    orphaned: dict[tuple[str, str], bool] = {}
    for name in list_folder(journal.kept):
        whose = owner_and_id(name)
        if whose is None or whose[0] == own or not (thorough or whose[0] in dead):
            continue
        if whose not in orphaned:
            # In this order: once its owner is dead, an operation can no longer be dispatched.
            orphaned[whose] = not owners.is_alive(folder, whose[0]) and _undispatched(
                journal, *whose
            )
        if orphaned[whose]:
            remove_staged(Place(journal.kept, name))
    for owner in dead:  # the file of one that lost a commit is the only evidence of that
        if not losses.lost_by(journal, owner):
            owners.is_alive(folder, owner, bury=True)


def _undispatched(journal: Journal, owner: str, id_: str) -> bool:
    """A journal from a backup knows nothing of later operations either, and those files stay."""
    if types := journal.reader.event_types(id_):
        return types <= {"called", "noted", "decided", "receipt"} and journal.reader.is_intact(id_)
    if owners.last_marked(journal.owners_folder, owner) is None:
        return not mentions(journal.receipts_folder, id_)
    return not losses.lost_by(journal, owner)
