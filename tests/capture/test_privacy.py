"""No diff shows what an ignored file holds."""

import subprocess

import pytest

import surefoot

pytestmark = pytest.mark.usefixtures("home")


def diffs(root, script):
    with surefoot.Workspace(root) as workspace:
        id_ = workspace.run(["sh", "-c", script]).id
        return [workspace.show(id_).diff, workspace.preview_undo()]


@pytest.mark.parametrize(
    "script",
    [
        "rm -r .gitignore token d",
        "mv token renamed; rm -r d",
        "rm -r token d; ln -s elsewhere d",
    ],
)
def test_whatever_the_command_did(project, script):
    project.lay({".gitignore": "token\n", "token": "hunter2\n", "d/token": "hunter3\n"})
    project.lay({f"d/{n}": "shown\n" for n in range(30)})
    for diff in diffs(project.root, script):
        assert b"shown" in diff and b"hunter" not in diff


def test_nor_without_git_to_ask(project, monkeypatch):
    project.lay({".gitignore": "token\n", "token": "hunter2\n"})
    with project.open() as workspace:
        id_ = workspace.run(["rm", "token"]).id
        monkeypatch.setenv("PATH", "/nowhere")
        assert b"not shown" in workspace.show(id_).diff


def test_a_workspace_inside_a_repository_follows_its_rules_and_its_index(project):
    project.lay({".gitignore": "/sub/token\n", "sub/token": "hunter2\n", "sub/venv/a": "shown\n"})
    subprocess.run("git init -q && git add -A", shell=True, cwd=project.root, check=True)
    for diff in diffs(project / "sub", "rm token venv/a"):
        assert b"shown\n" in diff and b"hunter" not in diff
