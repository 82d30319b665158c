import shutil

import pytest
from project import Project


class Generator(Project):
    def make(self, files):
        shutil.rmtree(self.root)
        self.root.mkdir()
        self.lay(files)
        return self.root


@pytest.fixture
def generator(project):
    return Generator(project.root.parent / "generated")
