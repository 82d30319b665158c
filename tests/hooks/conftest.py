import pytest


@pytest.fixture(autouse=True)
def user(project, home, monkeypatch):
    """A home folder of the test's own, so that nobody's real settings are within reach."""
    folder = project.root.parent / "user"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder
