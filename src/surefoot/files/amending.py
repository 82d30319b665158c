"""Takes what an `--after` command made of the targets as the change's after state."""

from contextlib import closing

from surefoot.core.errors import Refused
from surefoot.files.evidence import Entry, leaf
from surefoot.files.flushing import BULK_FILES, Flusher
from surefoot.files.loading import Loader
from surefoot.files.preparing import save_images
from surefoot.files.store import Store
from surefoot.files.versions import same
from surefoot.journal.attempt import Attempt


def amend(store: Store, attempt: Attempt, entries: list[Entry]) -> None:
    """Saves, flushes and records it, and only then updates `entries`."""
    store.close()
    amended: dict[int, Entry] = {}
    flusher = Flusher(store.tree, len(entries) > BULK_FILES)
    with closing(store.new_images()) as images, closing(flusher):
        loader = Loader(store.tree, images)
        for index, entry in enumerate(entries):
            if entry.after is not leaf(entry.after) or entry.is_folder:
                continue
            try:
                now = loader.load(entry.path, entry.shown)
                flusher.target(entry.path, now)
            except (Refused, NotADirectoryError):
                continue  # it cannot be saved, so it is left alone as somebody else's
            if now is leaf(now) and not same(now, entry.after):
                amended[index] = entry._replace(after=now)
        bundle = save_images(store, images, list(amended.values()), flusher)
        flusher.finish()
    if amended:
        attempt.note("amended", {"after": [(i, entry.after) for i, entry in amended.items()]})
        attempt.commit(bundle)
        for index, entry in amended.items():
            entries[index] = entry
