"""Reaches paths under the root through directory descriptors, never through a link."""

import os

_OPEN_FOLDERS = 64
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def parent_of(path: str) -> str:
    """The folder of a canonical path. The root is the empty string."""
    return path.rpartition("/")[0]


class Tree:
    """A missing folder raises FileNotFoundError; a file or link in its place NotADirectoryError."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._open: dict[str, int] = {}

    def folder(self, path: str) -> int:
        """A descriptor that stays valid until the next `parent`, `only` or `close`."""
        if not path:
            return self._root
        fd = self._open.get(path)
        if fd is None:
            above, _, name = path.rpartition("/")
            fd = self._open[path] = os.open(name, FOLDER_FLAGS, dir_fd=self.folder(above))
        return fd

    def only(self, path: str) -> int:
        """Like `folder`, for a caller that holds no other descriptor of this tree."""
        if len(self._open) > _OPEN_FOLDERS:
            self.close()
        return self.folder(path)

    def parent(self, path: str) -> tuple[int, str]:
        above, _, name = path.rpartition("/")
        return self.only(above), name

    def close(self) -> None:
        """Forget every folder, so that the next use finds what is there by then."""
        while self._open:
            os.close(self._open.popitem()[1])
