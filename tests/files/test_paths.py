"""Which paths a change may name, and where the workspace and its state are."""

import os
import subprocess

import pytest
from project import delete, edit, move, write

import surefoot


def test_absolute_paths_and_aliases_of_the_root_are_echoed_as_given(project):
    project.lay({"a.txt": "1", "d/b.txt": "1", "c.txt": "1"})
    alias = project.root.parent / "alias"
    alias.symlink_to(project.root)
    given = [str(project / "a.txt"), "./c.txt", f"{alias}/d/b.txt"]
    receipt = project.apply(*(edit(path, "1", "2") for path in given))
    assert receipt.files == ["a.txt", "c.txt", "d/b.txt"]
    assert [change["as_given"] for change in receipt.metadata["changes"]] == given
    assert set(project.tree().values()) == {"2"}


def test_two_spellings_of_one_file_are_one_target(project):
    project.lay({"a.txt": "1"})
    (project / "link").symlink_to("a.txt")
    assert project.apply(edit("a.txt", "1", "2"), edit("link", "2", "3")).files == ["a.txt"]
    assert project.tree() == {"a.txt": "3", "link": "-> a.txt"}


def test_delete_and_move_act_on_a_link_itself(project):
    project.lay({"a.txt": "1"})
    for name in ("one", "two"):
        (project / name).symlink_to("a.txt")
    assert project.apply(delete("one"), move("two", "three")).standing == "alive"
    assert project.tree() == {"a.txt": "1", "three": "-> a.txt"}


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("../secret", "outside"),
        ("d/../../secret", "outside"),
        ("{parent}/secret", "outside"),
        ("out", "outside"),
        ("up/secret", "outside"),
        (".git/config", "off-limits"),
        ("d/.GIT/hooks/pre-commit", "off-limits"),
        ("git-alias/config", "off-limits"),
        (".surefoot/journal.db", "off-limits"),
        ("loop", "bad-path"),
        ("x" * 256, "bad-path"),
        ("a\0b", "bad-path"),
        ("d", "is-folder"),
        ("d/a.txt/b", "not-a-folder"),
        ("pipe", "special-file"),
    ],
)
def test_a_path_that_may_not_change_is_refused(project, path, code):
    secret = project.root.parent / "secret"
    secret.write_text("secret")
    project.lay({"d/a.txt": "1", ".git/config": "config"})
    for name, text in {"out": secret, "up": "..", "git-alias": ".git", "loop": "loop"}.items():
        (project / name).symlink_to(text)
    os.mkfifo(project / "pipe")
    before = project.tree()
    receipt = project.apply(write("new", "x"), write(path.format(parent=secret.parent), "x"))
    assert (receipt.standing, receipt.metadata["code"]) == ("refused", code)
    assert project.tree() == before
    assert (secret.read_text(), (project / ".git/config").read_text()) == ("secret", "config")


def test_a_chosen_state_folder_inside_the_root_is_off_limits(project, monkeypatch):
    monkeypatch.setenv("SUREFOOT_STATE", str(project / "var/state"))
    assert project.apply(write("var/state/x", "x")).metadata["code"] == "off-limits"
    assert project.apply(write("var/stately", "x")).standing == "alive"
    assert (project / "var/state").stat().st_mode & 0o777 == 0o700


def test_a_name_of_255_bytes_and_one_that_is_not_utf8(project):
    before = project.lay({"é" * 127 + "x": "1", os.fsdecode(b"caf\xe9"): "1"})
    with project.open() as workspace:
        receipt = workspace.apply([surefoot.Edit(name, "1", "2") for name in before])
        assert sorted(receipt.files) == sorted(before)
        assert project.tree() == dict.fromkeys(before, "2")
        assert workspace.undo().standing == "alive"
        assert workspace.chain.verify().ok
    assert project.tree() == before


def test_in_a_repository_state_survives_git_clean_and_paths_count_from_the_start(project):
    project.lay({"sub/a.txt": "1\n", "top.txt": "1\n"})
    for command in ("init -q", "add -A"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    diff = b"diff --git a/top.txt b/top.txt\n--- a/top.txt\n+++ b/top.txt\n@@ -1 +1 @@\n-1\n+2\n"
    assert project.run("apply", project.plan(edit("a.txt", "1", "2")), cwd="sub").code == 0
    assert project.run("-C", "sub", "apply", "-", stdin=diff).code == 0
    assert project.tree() == {"sub/a.txt": "2\n", "top.txt": "2\n"}
    subprocess.run(["git", "clean", "-fdxq"], cwd=project.root, check=True)
    assert [project.run("undo").code for _ in range(2)] == [0, 0]
    assert project.tree() == {"sub/a.txt": "1\n", "top.txt": "1\n"}
    assert not project.state.exists()


def test_the_search_for_a_root_stops_short_of_home(project, monkeypatch):
    project.apply(write("sub/a.txt", "1"))
    assert project.run("status", "--json", cwd="sub").json["root"] == str(project.root)
    monkeypatch.setenv("HOME", str(project.root))
    assert project.run("status", "--json", cwd="sub").json["root"] == str(project / "sub")


def test_reading_creates_no_state(project):
    project.lay({"a.txt": "1"})
    plan = project.plan(edit("a.txt", "1", "2"))
    for arguments in (["status"], ["log"], ["recover"], ["doctor"], ["apply", plan, "--dry-run"]):
        assert project.run(*arguments).code == 0
    assert os.listdir(project.root) == ["a.txt"]
