"""A project's index of installed packs. It may have come with a clone, so nothing is trusted."""

import os
from typing import Any, Literal

import msgspec

from surefoot.core.errors import Refused
from surefoot.packs import documents
from surefoot.packs.collation import sort_key
from surefoot.packs.documents import Digest, PackId, Version
from surefoot.packs.pack import Pack, load

PACKS = ".citadel/packs"
INDEX = f"{PACKS}/index.json"
INSTALLS = "pack-install"  # their intent in the journal

Document = dict[str, Any]  # the whole index, with any keys that other tools have added


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    id: PackId
    version: Version
    runtime: str | None = None
    digest: Digest
    path: str  # from the project
    dependencies: list[PackId] = []

    def __post_init__(self) -> None:
        if self.path != (expected := path_of(self.id, self.version)):
            raise ValueError(f"`path` must be {expected}")


class _Index(msgspec.Struct):
    schema_version: Literal[1]
    packs: list[Entry]


def path_of(id_: str, version: str) -> str:
    return f"{PACKS}/{id_}/{version}"


def installed(project: str) -> list[Entry]:
    return entries_of(read(project), os.path.join(project, INDEX))


def find(project: str, selector: str) -> Entry | None:
    """By id or name."""
    found = [e for e in installed(project) if selector in (e.id, e.id.partition("/")[2])]
    if len(found) > 1:
        ids = " and ".join(f"{each.id} {each.version}" for each in found)
        raise Refused("ambiguous-pack", f"{selector} is the name of {ids}. Give the whole id.")
    return found[0] if found else None


def load_installed(project: str, entry: Entry) -> Pack:
    """Refuses a copy that is no longer what was installed."""
    pack = load(_without_links(project, entry.path), None)
    manifest = pack.manifest
    if (pack.digest, manifest.id, manifest.version) != (entry.digest, entry.id, entry.version):
        message = f"{pack.folder} was modified after it was installed. Install it with --force."
        raise Refused("pack-modified", message, pack.folder)
    return pack


def read(project: str) -> Document:
    require_project(project)
    path = _without_links(project, INDEX)
    return parse(documents.read_bytes(path, "bad-index") if os.path.exists(path) else None, path)


def parse(content: bytes | None, path: str) -> Document:
    if content is None:
        return {"schema_version": 1, "packs": []}
    document: Document = documents.parse(content, path, "bad-index")
    entries_of(document, path)
    return document


def entries_of(document: Document, path: str) -> list[Entry]:
    return documents.convert(document, _Index, path, "bad-index").packs


def with_packs(document: Document, packs: list[Document]) -> Document:
    return {**document, "packs": sorted(packs, key=lambda e: sort_key(f"{e['id']}@{e['version']}"))}


def require_project(project: str) -> None:
    if os.path.islink(project) or not os.path.isdir(project):
        message = f"The project {project} must be a folder that exists, and not a link to one."
        raise Refused("bad-project", message, project)


def link_refused(path: str) -> Refused:
    return Refused("bad-project", f"{path} is a symbolic link, which packs never follow.", path)


def _without_links(project: str, path: str) -> str:
    for name in path.split("/"):
        if os.path.islink(project := os.path.join(project, name)):
            raise link_refused(project)
    return project
