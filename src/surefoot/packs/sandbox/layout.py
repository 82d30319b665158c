"""Which mounts give a sandbox its files and keep the hidden ones out. No I/O."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple


class Mount(NamedTuple):
    source: str
    target: str
    writable: bool = False


class Mask(NamedTuple):
    """Lies over the place where the sandbox would have shown `source`."""

    source: str
    target: str
    in_writable: bool


def within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def source_of(path: str, mount: Mount) -> str:
    return _moved(path, mount.target, mount.source)


def showing(path: str, mounts: Sequence[Mount]) -> Mount | None:
    return next((mount for mount in reversed(mounts) if within(path, mount.target)), None)


def layers(mounts: Sequence[Mount], hidden: Sequence[str]) -> list[Mount | Mask]:
    """In the order of mounting. Sources and hidden paths are real paths."""
    mounts = [one for at, one in enumerate(mounts) if not showing(one.target, mounts[at + 1 :])]
    outermost = [
        path
        for path in sorted(set(hidden))
        if not any(path != other and within(path, other) for other in hidden)
    ]
    found: list[Mount | Mask] = []
    for at, mount in enumerate(mounts):
        if any(within(mount.source, path) for path in outermost):
            found.append(Mask(mount.source, mount.target, in_writable=False))
            continue
        later = mounts[at + 1 :]
        masks = [
            Mask(path, _moved(path, mount.source, mount.target), mount.writable)
            for path in outermost
            if within(path, mount.source)
        ]
        masks = [mask for mask in masks if not showing(mask.target, later)]
        above = [one.target for one in masks] + [one.target for one in later]
        found += [mount, *_pins(mount, above, outermost), *masks]
    return found


def _pins(mount: Mount, above: Sequence[str], hidden: Sequence[str]) -> Iterator[Mount]:
    """A mount point cannot be renamed, but its parent can, and a forgery put in its place."""
    parents = {str(parent) for target in above for parent in PurePosixPath(target).parents}
    for parent in sorted(parents) if mount.writable else ():
        if parent != mount.target and within(parent, mount.target):
            source = source_of(parent, mount)
            if not any(within(source, path) for path in hidden):
                yield Mount(source, parent, writable=True)


def _moved(path: str, old: str, new: str) -> str:
    return str(new / PurePosixPath(path).relative_to(old))
