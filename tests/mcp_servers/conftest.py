import pytest

pytest.register_assert_rewrite("mcp_servers.clients")


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """Of the servers that tests share, since each takes a second to start."""
    return tmp_path_factory.mktemp("around").resolve() / "data"


@pytest.fixture
def settings(data_folder, monkeypatch):
    monkeypatch.setenv("SUREFOOT_HOME", str(data_folder))
    data_folder.mkdir(exist_ok=True)
    yield data_folder / "settings.toml"
    (data_folder / "settings.toml").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def file_server(data_folder):
    from mcp_servers.clients import SUREFOOT, connect

    environment = {"SUREFOOT_HOME": str(data_folder)}
    with connect(*SUREFOOT, with_roots=True, environment=environment) as connection:
        yield connection


@pytest.fixture
def files(file_server, project, settings):
    file_server.change_roots(project.root)
    return file_server
