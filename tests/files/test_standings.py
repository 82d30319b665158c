"""The five standings, the commands that decide them, and keys."""

import hashlib
import os
from pathlib import Path

import pytest
from project import delete, edit, move, wait_for, write

import surefoot

pytestmark = pytest.mark.contract

BEFORE = {"a.txt": "one\n", "b.txt": "two\n"}
CHANGE = edit("a.txt", "one", "ONE")


def set_hash(files):
    lines = [
        f"{path}:{'absent' if text is None else hashlib.sha256(text.encode()).hexdigest()}"
        for path, text in sorted(files.items())
    ]
    return "sha256:" + hashlib.sha256("\n".join(lines).encode()).hexdigest()


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_alive(project):
    project.lay(BEFORE)
    receipt = project.apply(CHANGE, move("b.txt", "d/c.txt"), checks=["grep -q ONE a.txt"])
    assert (receipt.standing, receipt.summary) == ("alive", "ALIVE")
    assert receipt.pre_run_hash == set_hash({**BEFORE, "d/c.txt": None})
    assert receipt.post_run_hash == set_hash({**project.tree(), "b.txt": None})
    assert project.tree() == {"a.txt": "ONE\n", "d/c.txt": "two\n"}
    assert receipt.to_dict()["events"][-1]["activity"] == "RECONCILIATION_ALIVE"


@pytest.mark.parametrize(
    ("option", "standing", "summary"),
    [
        ("checks", "compensated", "PARTIAL_ALIVE"),
        ("after", "compensated", "PARTIAL_ALIVE"),
        ("build", "build_broken", "BUILD_BROKEN"),
    ],
)
def test_a_failed_command_rolls_back(project, option, standing, summary):
    project.lay(BEFORE)
    receipt = project.apply(
        CHANGE, delete("b.txt"), write("d/e/c.txt", ""), **{option: ["echo why >&2; exit 7"]}
    )
    assert (receipt.standing, receipt.summary) == (standing, summary)
    assert receipt.pre_run_hash == receipt.post_run_hash == set_hash({**BEFORE, "d/e/c.txt": None})
    (command,) = receipt.commands
    assert (command["exit_code"], command["output"], command["status"]) == (7, "why\n", "failed")
    assert project.tree() == BEFORE


def test_a_failed_before_command_refuses(project):
    project.lay(BEFORE)
    receipt = project.apply(CHANGE, before=["false"])
    assert (receipt.standing, receipt.summary) == ("refused", "BLOCKED")
    assert (receipt.pre_run_hash, receipt.post_run_hash) == (None, None)
    assert receipt.commands[0]["kind"] == "sh_before"
    assert project.tree() == BEFORE


def test_a_rollback_that_meets_an_edit_restores_the_rest_and_parks(project):
    project.lay(BEFORE)
    receipt = project.apply(CHANGE, edit("b.txt", "two", "TWO"), checks=["echo me >>b.txt; false"])
    assert receipt.standing == "compensation_failed"
    assert (receipt.metadata["restored"], receipt.metadata["conflicts"]) == (["a.txt"], ["b.txt"])
    assert receipt.files == ["a.txt"]
    assert project.tree() == {"a.txt": "one\n", "b.txt": "TWO\nme\n"}


def test_rollback_removes_only_what_the_change_made(project):
    (project / "empty").mkdir()
    changes = [write(f"{folder}/new.txt", "") for folder in ("empty", "made", "shared/deep")]
    assert project.apply(*changes, checks=["touch shared/log; false"]).standing == "compensated"
    assert project.tree() == {"empty/": "", "shared/log": ""}


def test_a_patch_whose_second_file_does_not_match_leaves_the_first_alone(project):
    project.lay(BEFORE)
    inode = (project / "a.txt").stat().st_ino
    patch = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+1\n"
    patch += "--- a/b.txt\n+++ b/b.txt\n@@ -1 +1 @@\n-three\n+3\n"
    assert project.run("apply", "-", stdin=patch.encode()).code == 3
    assert (project.tree(), (project / "a.txt").stat().st_ino) == (BEFORE, inode)


@pytest.mark.parametrize(
    ("change", "code", "hint"),
    [
        (edit("gone.py", "a", "b"), "missing", "gone.py"),
        (edit("a.py", "total = 10", "b"), "no-match", "total  = 10"),
        (edit("a.py", "x = 1", "b"), "several-matches", "lines 1, 3"),
        (edit("big", "a", "b"), "too-large", "64 MiB"),
        (delete("huge"), "too-large", "8 GiB"),
    ],
)
def test_an_ordinary_refusal_has_a_receipt_that_names_the_cause(project, change, code, hint):
    project.lay({"a.py": "x = 1\ntotal  = 10\nx = 1\n", "big": "", "huge": ""})
    os.truncate(project / "big", (64 << 20) + 1)
    os.truncate(project / "huge", (8 << 30) + 1)
    receipt = project.apply(change)
    assert (receipt.standing, receipt.metadata["code"]) == ("refused", code)
    assert hint in receipt.reason
    with project.open() as workspace:
        assert workspace.log() == [receipt]
    assert project.kept() == []


def test_commands_run_in_order_and_stop_at_the_first_failure(project):
    project.lay(BEFORE)
    show = "cat a.txt"
    receipt = project.apply(
        CHANGE, checks=[show, "false", "touch never"], build=[show], after=[show], before=[show]
    )
    assert [(command["kind"], command["output"]) for command in receipt.commands] == [
        ("sh_before", "one\n"),
        ("sh_after", "ONE\n"),
        ("build", "ONE\n"),
        ("check", "ONE\n"),
        ("check", ""),
    ]
    assert project.tree() == BEFORE


def test_what_a_formatter_writes_becomes_the_after_state(project):
    project.lay(BEFORE)
    formatter = "sed -i s/ONE/Formatted/ a.txt"
    assert project.apply(CHANGE, after=[formatter], checks=["false"]).standing == "compensated"
    assert project.tree() == BEFORE
    receipt = project.apply(CHANGE, after=[formatter])
    assert receipt.post_run_hash == set_hash({"a.txt": "Formatted\n"})
    undone = project.undo()
    assert project.tree() == BEFORE
    project.undo(undone.id)
    assert project.tree()["a.txt"] == "Formatted\n"


def test_a_time_out_ends_the_whole_process_group(project):
    project.lay(BEFORE)
    stubborn = "(trap '' TERM; sleep 100) & echo $!; wait"
    receipt = project.apply(CHANGE, checks=[stubborn], timeout=0.5)
    (command,) = receipt.commands
    assert (command["status"], command["exit_code"]) == ("timeout", None)
    wait_for(lambda: is_gone(int(command["output"].split()[0])))
    assert project.tree() == BEFORE


def test_a_check_dies_with_its_owner_and_is_in_the_receipt(project):
    project.lay(BEFORE)
    marker = project.root.parent / "pid"
    check = "echo $$ > ../pid.new; mv ../pid.new ../pid; sleep 100"
    with project.start("apply", project.plan(CHANGE), "--check", check) as process:
        wait_for(marker.exists)
        assert project.phases() == ["running"]
        assert project.recover() == []
        process.kill()
    wait_for(lambda: is_gone(int(marker.read_text())))
    (receipt,) = project.recover()
    assert (receipt.standing, receipt.commands[0]["cmd"]) == ("compensated", check)
    assert project.tree() == BEFORE


def test_output_is_bounded_and_keeps_its_start_and_end(project):
    receipt = project.apply(write("a", ""), checks=["echo first; seq 3000000; echo last"])
    output = receipt.commands[0]["output"]
    assert output.startswith("first\n") and output.endswith("3000000\nlast\n")
    assert "left out" in output and len(output) < 66_000


def test_a_key_returns_the_first_kept_result(project):
    project.lay({"a.txt": "x"})
    grow = edit("a.txt", "x", "x+")
    assert project.apply(grow, key="k", checks=["false"]).standing == "compensated"
    first = project.apply(grow, key="k")
    again = project.apply(grow, key="k", before=["touch ran"])
    assert (again, again.replayed, first.replayed) == (first, True, False)
    assert project.apply(write("b", ""), key="k").metadata["code"] == "key-reused"
    assert project.tree() == {"a.txt": "x+"}


def test_a_key_holds_across_a_crash(project):
    project.lay({"a.txt": "x"})
    project.crash(edit("a.txt", "x", "x+"), before="a.txt", flags=("--key", "k"))
    assert project.apply(edit("a.txt", "x", "x+"), key="k").replayed
    assert project.tree() == {"a.txt": "x+"}


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_a_check_that_removes_the_state_folder_is_rolled_back(project, size):
    before = project.lay({"a.txt": "one" + "." * size})
    with project.open() as workspace:
        receipt = workspace.apply(project.plan(CHANGE), checks=["rm -r .surefoot"])
        assert (receipt.metadata["code"], project.tree()) == ("state-removed", before)
        with pytest.raises(surefoot.CorruptState, match="was removed"):
            workspace.undo()


def test_a_check_that_links_to_a_target_does_not_prevent_the_rollback(project):
    project.lay(BEFORE)
    assert project.apply(CHANGE, checks=["ln a.txt out; false"]).standing == "compensated"
    assert project.tree() == {**BEFORE, "out": "ONE\n"}


def test_a_target_that_someone_changed_during_passing_checks_is_named(project):
    project.lay(BEFORE)
    receipt = project.apply(CHANGE, edit("b.txt", "two", "TWO"), checks=["rm b.txt"])
    assert (receipt.files, receipt.metadata["conflicts"]) == (["a.txt"], ["b.txt"])
    assert receipt.standing == "alive" and "b.txt was removed" in receipt.reason
