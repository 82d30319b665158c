import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "project")


@pytest.fixture(autouse=True, scope="session")
def own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SUREFOOT_")]:
            if name != "SUREFOOT_EXAMPLES":
                patch.delenv(name)
        patch.setenv("SUREFOOT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # each start would compile
        os.umask(0o022)
        yield


@pytest.fixture
def project():
    """Not under `tmp_path`, which an unprivileged user could not enter."""
    from project import Project

    folder = Path(tempfile.mkdtemp(prefix="surefoot-")).resolve()
    folder.chmod(0o755)
    yield Project(folder / "work")
    shutil.rmtree(folder)


@pytest.fixture
def home(project, monkeypatch):
    folder = project.root.parent / "home"
    monkeypatch.setenv("SUREFOOT_HOME", str(folder))
    return folder


@pytest.fixture
def ws(project, home):
    with project.open() as workspace:
        yield workspace


@pytest.fixture
def provider(project):
    from provider import Provider

    return Provider(project)
