"""Removes what a process staged before it died short of T1, of which the journal knows nothing."""

import os
from contextlib import suppress

from surefoot.files.renaming import Place
from surefoot.files.store import list_folder, owner_and_id
from surefoot.journal import owners
from surefoot.journal.journal import Journal


def sweep(journal: Journal, *, thorough: bool) -> None:
    """Only `thorough` finds files whose owner left no lock behind, as after a power cut."""
    folder, own = journal.owners_folder, journal.writer.owner.id
    present = [owner for owner in os.listdir(folder) if owner != own]
    dead = {owner for owner in present if not owners.is_alive(folder, owner)}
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
                journal, whose[1]
            )
        if orphaned[whose]:
            with suppress(FileNotFoundError):
                Place(journal.kept, name).unlink()
    for owner in dead:
        owners.is_alive(folder, owner, bury=True)


def _undispatched(journal: Journal, id_: str) -> bool:
    return journal.reader.event_types(id_) <= {"called", "noted", "decided", "receipt"}
