"""Turns a layout into bubblewrap's arguments, from what is on the disk."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from surefoot.core.errors import Refused
from surefoot.packs.sandbox.layout import Mask, Mount, layers, showing, source_of, within

HOME = "/home/sandbox"
# docs/sandbox.md lists these.
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release"),
    *("passwd", "group", "nsswitch.conf", "protocols", "services", "mime.types"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust/extracted"),
    "crypto-policies",
)


def interpreter() -> str:
    """Outside any virtual environment, so it needs no more than its own installation."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def mount_arguments(
    mounts: Sequence[Mount], hidden: Sequence[str], own: Sequence[Mount], cleanup: ExitStack
) -> list[str]:
    """`own` are the sandbox's own files, which may come from a hidden folder."""
    links = [path for path in _PROGRAMS if os.path.islink(path)]
    arguments = [word for path in links for word in ("--symlink", os.readlink(path), path)]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
    arguments += ["--perms", "0700", "--tmpfs", HOME]
    wanted = [_resolved(mount) for mount in (*_system(links), *mounts)]
    for at, mount in enumerate(wanted):
        _make_place(mount, showing(mount.target, wanted[:at]), cleanup)
    # Root needs no capability to write to much of /proc, such as /proc/sys.
    sealed = ["/proc", "/"]
    for layer in layers(wanted, [os.path.realpath(path) for path in hidden]):
        if isinstance(layer, Mount):
            # Only a pin can be missing: the folder above a hidden path that does not exist.
            _make_folder(layer.source, cleanup)
            arguments += ["--bind" if layer.writable else "--ro-bind", layer.source, layer.target]
        elif _is_folder(layer, cleanup):
            arguments += ["--tmpfs", layer.target]
            sealed.append(layer.target)
        elif os.path.exists(layer.source):  # a device on a mount without devices cannot be opened
            arguments += ["--ro-bind", os.devnull, layer.target]
    arguments += [word for mount in own for word in ("--ro-bind", mount.source, mount.target)]
    return arguments + [word for target in sealed for word in ("--remount-ro", target)]


def _system(links: Sequence[str]) -> list[Mount]:
    paths = [path for path in _PROGRAMS if path not in links] + [f"/etc/{name}" for name in _ETC]
    if not within(python := interpreter(), "/usr"):
        prefix = os.path.realpath(sys.base_prefix)
        paths += [python, *sorted({f"{prefix}/lib", f"{prefix}/{sys.platlibdir}"})]
    return [Mount(path, path) for path in paths if os.path.exists(path)]


def _resolved(mount: Mount) -> Mount:
    source, target = os.path.realpath(mount.source), os.path.normpath(mount.target)
    if not os.path.exists(source):
        message = f"{mount.source} does not exist, so the sandbox cannot mount it."
        raise Refused("bad-mount", message, mount.source)
    if not target.startswith("/") or not target.strip("/"):
        message = f"The sandbox cannot mount at {mount.target}. Name an absolute path below /."
        raise Refused("bad-mount", message, mount.target)
    return Mount(source, target, mount.writable)


def _make_place(mount: Mount, below: Mount | None, cleanup: ExitStack) -> None:
    """In a writable mount, bubblewrap would follow a step's links and leave folders behind."""
    if below is None or not below.writable or below.target == mount.target:
        return
    place = source_of(mount.target, below)
    if os.path.realpath(place) != place:
        message = f"{place} is, or lies behind, a symbolic link, which a step could replace."
        raise Refused("bad-mount", f"{message} Put the real folder or file there.", place)
    if os.path.isdir(mount.source):
        _make_folder(place, cleanup)


def _is_folder(mask: Mask, cleanup: ExitStack) -> bool:
    if mask.in_writable:  # or the step could create what does not exist yet
        _make_folder(mask.source, cleanup)
    return os.path.isdir(mask.source)


def _make_folder(path: str, cleanup: ExitStack) -> None:
    if os.path.lexists(path):
        return
    _make_folder(os.path.dirname(path), cleanup)
    try:
        os.mkdir(path)
    except OSError as error:
        message = f"The sandbox cannot make {path} to mount over it: {error.strerror}."
        raise Refused("bad-mount", message, path) from error
    cleanup.callback(_remove_if_empty, path)


def _remove_if_empty(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)
