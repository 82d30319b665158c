import pytest
from harness.postgres import Relay
from project import Project


@pytest.fixture(autouse=True)
def fleet(shared, home):
    return shared


@pytest.fixture
def other(project):
    """Another machine: it has only the database in common with `project`."""
    return Project(project.root.parent / "other")


@pytest.fixture
def relay(postgres):
    relay = Relay(postgres.port)
    yield relay
    relay.close()


@pytest.fixture
def relayed(project, relay, monkeypatch):
    """`project`, behind a connection that the test can cut."""
    with monkeypatch.context() as patch:
        patch.setenv("SUREFOOT_JOURNAL", relay.url)
        workspace = project.open()
    with workspace:
        yield workspace
