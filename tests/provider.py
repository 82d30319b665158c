"""Something outside that actions have effects on."""

import os
import signal

from harness.tracing import Traced


class Provider:
    """Effects in a file, so that they outlive a process. It can lose a reply or kill the caller."""

    def __init__(self, project):
        self._root = project.root
        self._path = project.root.parent / "effects"
        self._path.touch()
        self.then = None

    @property
    def effects(self):
        return self._path.read_text().split()

    def do(self, effect):
        with self._path.open("a") as file:
            file.write(f"{effect}\n")
        if self.then == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if then := self.then:
            self.then = None
            raise then
        return f"id-{len(self.effects)}"

    def dying(self, program):
        """Run it in another process, which is killed just after its first effect."""

        def doomed():
            self.then = "die"
            program()

        result = Traced(self._root, doomed, calls=()).finish()
        assert result.code == -signal.SIGKILL, result
