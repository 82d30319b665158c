"""Asks a local git repository what a remote and a refspec mean. Touches no network."""

import os
import re
from typing import NamedTuple

from surefoot.actions.builtin.terms import argument, bad_input
from surefoot.core.errors import Refused

_UNNAMED = "surefoot-unnamed-remote"


class Update(NamedTuple):
    ref: str
    commit: str | None  # an annotated tag's own id; None deletes the ref
    force: bool


def configured(key: str, value: str) -> dict[str, str]:
    """Variables that add a setting. `-c` would split it at a `=`, and show it in `ps`."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": key,
        f"GIT_CONFIG_VALUE_{count}": value,
    }


def without_credentials(url: str) -> str:
    """An SSH user stays, since it can choose the repository."""
    if re.match(r"(?i)(\w+::)?(https?|ftps?)://", url):
        return re.sub(r"://[^/]*@", "://", url, count=1)
    return re.sub(r"^([\w+.:-]+://[^/:@]*):[^/]*@", r"\1@", url)


class Repository:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def push_url(self, remote: str) -> str:
        """After `pushurl`, `insteadOf` and `pushInsteadOf`."""
        if not re.fullmatch(r"[^-\n][^\n]*", argument(remote, "The remote")):
            raise bad_input("The remote must be a name, a URL or a path, not starting with `-`.")
        listing = self._ask("remote", "-v", variables=configured(f"remote.{_UNNAMED}.url", remote))
        if listing is None:
            raise Refused("no-repository", "The starting folder is not in a usable git repository.")
        pairs = re.findall(r"(?m)^(.*?)\t(.*) \(push\)$", listing)
        urls: list[str] = [url for name, url in pairs if name == remote]
        urls = urls or [url for name, url in pairs if name == _UNNAMED]
        if len(urls) != 1:
            raise bad_input("The remote has several push URLs. Send a push to each of them.")
        url = argument(urls[0], "The remote's URL")
        if re.match(r"[^/]*:", url):
            return url
        top = os.path.join(self._folder, self._ask("rev-parse", "--show-cdup") or "")
        return argument(os.path.realpath(os.path.join(top, os.path.expanduser(url))), "Its path")

    def update(self, refspec: str) -> Update:
        force = argument(refspec, "The refspec").startswith("+")
        source, colon, ref = refspec.removeprefix("+").rpartition(":")
        if not colon:
            source = ref
        if not ref or "*" in refspec or source.startswith(("-", "^")):
            raise bad_input("The refspec must name one ref: [+]SOURCE[:DESTINATION], or :REF.")
        commit, name = self._resolve(source) if source else (None, "")
        if not colon:
            if not name.startswith("refs/") or name.startswith("refs/remotes/"):
                raise bad_input("The source is no branch or tag, so add :DESTINATION to it.")
            ref = name
        elif ref.startswith(("heads/", "tags/")):
            ref = f"refs/{ref}"
        elif not ref.startswith("refs/") and ref != "HEAD":
            ref = f"refs/{'tags' if name.startswith('refs/tags/') else 'heads'}/{ref}"
        if self._ask("check-ref-format", ref) is None:
            raise bad_input("The refspec's destination is not a valid name for a ref.")
        return Update(ref, commit, force and commit is not None)

    def descends(self, descendant: str, ancestor: str) -> bool:
        """False also if the objects that would prove it are not here."""
        question = ("--no-replace-objects", "merge-base", "--is-ancestor", ancestor, descendant)
        return self._ask(*question) is not None

    def _resolve(self, source: str) -> tuple[str, str]:
        """The object's id, and the full name of its ref if it has one."""
        verify = ("-c", "core.warnAmbiguousRefs=true", "rev-parse", "--verify")
        id_ = self._ask(*verify, "--end-of-options", source)
        if not id_ or self._ask("cat-file", "-e", f"{id_}^{{commit}}") is None:
            raise bad_input("The refspec's source does not name a commit in this repository.")
        name = self._ask(*verify, "--symbolic-full-name", "--end-of-options", source)
        # Git gives no name to what is both a branch and a tag.
        if not name and self._ask("show-ref", "--", source):
            raise bad_input("The refspec's source is ambiguous. Give its full name, from refs/.")
        return id_, argument(name or "", "The source's name")

    def _ask(self, *arguments: str, variables: dict[str, str] | None = None) -> str | None:
        """None if git fails. What it says then is dropped, since that quotes the input."""
        import subprocess

        try:
            answer = subprocess.run(
                ["git", *arguments],
                cwd=self._folder,
                env={**os.environ, "GIT_NO_LAZY_FETCH": "1", **(variables or {})},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except OSError as error:
            raise Refused("no-git", f"git cannot be run: {error.strerror}.") from None
        return None if answer.returncode else os.fsdecode(answer.stdout).rstrip("\n")
