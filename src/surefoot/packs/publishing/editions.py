"""The next edition of a registry, from the last. Nothing here reads a file or a clock."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from surefoot.core.errors import Refused
from surefoot.packs import documents
from surefoot.packs.collation import sort_key
from surefoot.packs.publishing import keys
from surefoot.packs.registry.decisions import Revoked, Trust, require_verified
from surefoot.packs.registry.records import Entry, Envelope, Index, Revocation, Signature, time_text


def empty(registry_id: str, now: datetime) -> Index:
    return Index(1, "pack_registry_index", registry_id, time_text(now), [], [])


def with_entries(index: Index, offered: Mapping[str, Entry], trust: Trust) -> Index:
    """`offered` is by file. An entry replaces one for the same content, as after a rotation."""
    entries, revoked = {each.label: each for each in index.entries}, Revoked(index.revocations)
    for path, entry in offered.items():
        if (held := entries.get(entry.label)) == entry:
            continue
        if held and held.content_digest != entry.content_digest:
            message = (
                f"{path}: {entry.label} is taken, by {held.content_digest}. A published version "
                "never changes. Give the pack a new `version`, and sign it again."
            )
            raise Refused("version-published", message, path)
        require_verified(entry, path, trust, revoked)
        entries[entry.label] = entry
    return replace(index, entries=[entries[label] for label in sorted(entries, key=sort_key)])


def with_revocation(index: Index, revocation: Revocation) -> Index:
    """A second revocation of the same thing leaves the first as it is."""
    held = {each.label: each for each in (revocation, *index.revocations)}
    return replace(index, revocations=[held[label] for label in sorted(held, key=sort_key)])


def dated(index: Index, now: datetime) -> Index:
    """Later than it was, whatever the clock says, so that readers can tell which is newer."""
    try:
        earliest = datetime.fromisoformat(index.generated_at) + timedelta(milliseconds=1)
    except ValueError:  # the year 0, which the format has and Python lacks
        earliest = now
    except OverflowError:
        return index
    return replace(index, generated_at=time_text(max(now, earliest)))


def signed(index: Index, key: Ed25519PrivateKey, key_id: str) -> Envelope:
    signature = Signature("ed25519", key_id, keys.signature(key, documents.canonical(index)))
    return Envelope(1, "signed_pack_registry", index, documents.hash_of(index), signature)
