"""The request that follows a kept sync: write what the recipe now owns into the manifest."""

from collections.abc import Iterator
from contextlib import closing, suppress

from surefoot.core.errors import Refused
from surefoot.core.events import Body, decode, facts, notes
from surefoot.core.operations import IN_EFFECT, recipe_intent
from surefoot.files.draft import Draft
from surefoot.files.evidence import leaf
from surefoot.files.history import Past
from surefoot.files.requests import Request
from surefoot.files.site import Site
from surefoot.recipes import blocks, manifest
from surefoot.recipes.manifest import Record
from surefoot.recipes.sources import mark_of_version

_REMEMBERED_SYNCS, _SEARCHED_SYNCS = 10, 200


class AdvanceRequest(Request):
    def __init__(self, site: Site, call: Body) -> None:
        super().__init__(call)
        self._site = site

    def plan(self, draft: Draft) -> Body:
        recipe, sync = (self.call["details"][name] for name in ("recipe", "sync"))
        with closing(Past(self._site, sync)) as past:
            past.require_intact()
            records = list(_as_written(past))
        others = [each for each in manifest.read(draft) if each.recipe != recipe]
        manifest.write(draft, others + records)
        return {"subject": sync, "reason": f"Recorded what {recipe} owns."}


def written_lately(site: Site, recipe: str) -> set[tuple[str, str]]:
    """Outputs, each with a mark that a recent sync gave it. The manifest may have missed that."""
    syncs = site.journal.reader.operations_with_intent(recipe_intent(recipe))
    written, left = set[tuple[str, str]](), _REMEMBERED_SYNCS
    for sync in reversed(syncs[-_SEARCHED_SYNCS:]):
        if left and sync.result in IN_EFFECT and sync.state != "corrupt":
            with closing(Past(site, sync.id)) as past, suppress(Refused):  # `gc` took an image
                if "records" in next(facts(past.events, "prepared")):
                    left -= 1
                    written.update((each.shown, each.written) for each in _as_written(past))
    return written


def _as_written(sync: Past) -> Iterator[Record]:
    """With what its `--after` commands made of each, or that would later pass for a hand edit."""
    prepared = next(facts(sync.events, "prepared"))
    preserved = set(prepared["details"].get("preserved", ()))
    entries = sync.entries() if any(notes(sync.events, "amended")) else []
    versions = {entry.path: leaf(entry.after) for entry in entries}
    for record in decode(prepared["records"], list[Record]):
        version, mark = versions.get(record.path), record.written
        if version is None or record.shown in preserved:
            pass
        elif not record.block:
            mark = mark_of_version(version)
        else:
            data = b"".join(sync.content(version, record.path))
            with suppress(Refused):  # spoilt markers, which the next sync names
                if span := blocks.find(data, record):
                    mark = blocks.mark_in(data, span)
        yield record._replace(written=mark)
