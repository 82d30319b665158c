"""Other writers: Surefoot's own threads and processes, and programs that know nothing of it."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.tracing import flush_of, swap_of
from project import delete, edit, wait_for, write

import surefoot

CHANGE = edit("a.txt", "one", "ONE")


def test_threads_take_turns_on_one_file(project):
    project.lay({"list": "END"})
    with project.open() as workspace, ThreadPoolExecutor(8) as pool:

        def add(number):
            return workspace.apply([surefoot.Edit("list", "END", f"{number} END")]).standing

        assert set(pool.map(add, range(80))) == {"alive"}
        assert workspace.chain.verify() == surefoot.Verification(True, 80)
    assert sorted(map(int, project.tree()["list"].split()[:-1])) == list(range(80))


def test_processes_take_turns_from_the_very_first_write(project):
    project.lay({"list": "END"})
    plans = [project.plan(edit("list", "END", f"{number} END")) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda plan: project.run("apply", plan, "--check", "true"), plans)
        assert [result.code for result in results] == [0] * 6
    assert sorted(project.tree()["list"].split()) == [*"012345", "END"]


def test_one_key_raced_by_threads_applies_once(project):
    project.lay({"a.txt": "x"})
    with ThreadPoolExecutor(6) as pool:
        receipts = list(
            pool.map(lambda _: project.apply(edit("a.txt", "x", "x+"), key="k"), "123456")
        )
    assert len(set(receipts)) == 1
    assert project.tree() == {"a.txt": "x+"}


def test_a_change_never_builds_on_one_that_is_then_rolled_back(project):
    project.lay({"a.txt": "one"})
    check = "touch ../checking; until [ -e ../go ]; do sleep 0.02; done; false"
    with project.start("apply", project.plan(CHANGE), "--check", check):
        wait_for((project.root.parent / "checking").exists)
        assert project.apply(write("other", "")).standing == "alive"
        assert project.apply(edit("a.txt", "ONE", "1"), wait=0).metadata["code"] == "busy"
        threading.Timer(0.2, (project.root.parent / "go").touch).start()
        assert project.apply(edit("a.txt", "ONE", "1")).metadata["code"] == "no-match"


def test_a_check_that_changes_the_same_file_is_refused_rather_than_left_waiting(project):
    project.lay({"a.txt": "one"})
    inner = f"'{sys.executable}' -m surefoot apply {project.plan(write('a.txt', ''))} --json"
    receipt = project.apply(CHANGE, checks=[inner])
    assert json.loads(receipt.commands[0]["output"])["metadata"]["code"] == "deadlock"


def test_a_forked_child_has_a_life_of_its_own(project):
    with project.open() as workspace:
        workspace.apply([surefoot.Create("parent", "")])
        if not (child := os.fork()):
            os._exit(workspace.apply([surefoot.Create("child", "")]).standing != "alive")
        assert os.waitpid(child, 0)[1] == 0
        assert workspace.undo().files == ["child"]
        assert workspace.doctor().ok


def test_a_file_that_is_open_for_writing_is_refused(project):
    project.lay({"a.txt": "one"})
    with open(project / "a.txt", "a"):
        assert project.apply(CHANGE).metadata["code"] == "busy"


@pytest.mark.parametrize("change", [CHANGE, delete("a.txt")])
def test_an_editor_that_saves_at_the_instant_of_the_swap_wins(project, change):
    project.lay({"0.txt": "0", "a.txt": "one"})
    with project.traced("apply", project.plan(delete("0.txt"), change)) as run:
        run.until(swap_of("a.txt"))
        project.lay({"a.new": "mine"})
        (project / "a.new").rename(project / "a.txt")
        receipt = run.finish().json
    assert (receipt["standing"], receipt["metadata"]["conflicts"]) == ("compensated", ["a.txt"])
    assert project.tree() == {"0.txt": "0", "a.txt": "mine"}


def test_a_file_created_at_the_instant_of_the_swap_is_not_replaced(project):
    with project.traced("apply", project.plan(write("a.txt", "ours"))) as run:
        run.until(swap_of("a.txt"))
        project.lay({"a.txt": "mine"})
        assert run.finish().json["standing"] == "compensated"
    assert project.tree() == {"a.txt": "mine"}


def test_a_writer_held_up_by_the_lease_gets_its_file_back(project):
    def append():
        with open(project / "a.txt", "a") as file:
            file.write("+mine")

    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE)) as run:
        run.until(swap_of("a.txt"))
        (writer := threading.Thread(target=append)).start()
        writer.join(0.2)
        assert writer.is_alive()
        assert run.finish().json["standing"] == "compensated"
    writer.join()
    assert project.tree() == {"a.txt": "one+mine"}


def test_without_leases_a_late_write_is_kept_and_reported(project):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE), lacking=["lease"]) as run:
        run.until(swap_of("a.txt"))
        with open(project / "a.txt", "a") as late:
            run.until(flush_of(project.root))
            assert run.finish().code == 0
            late.write("+mine")
    for arguments in (["undo"], ["gc", "--days", "0"]):
        (kept,) = project.run(*arguments, "--json").json["metadata"]["kept"]
        with open(kept["file"]) as file:
            assert (kept["path"], file.read()) == ("a.txt", "one+mine")


def rewrite(path):
    path.write_text("won")


def make_private(path):
    path.chmod(0o600)


def link_to(path):
    os.link(path, path.parent.parent / "twin")


@pytest.mark.parametrize("act", [rewrite, make_private, link_to])
def test_a_change_of_the_same_size_between_planning_and_the_swap_is_noticed(project, act):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE)) as run:
        run.until(lambda call: call.flushes and "/kept/" in call.paths[0])
        act(project / "a.txt")
        wanted = (project / "a.txt").stat()
        assert run.finish().json["metadata"]["code"] == "conflict"
    assert (project / "a.txt").stat()[:7] == wanted[:7]


@pytest.mark.parametrize("act", [make_private, link_to])
def test_what_no_lease_prevents_is_noticed_after_the_swap(project, act):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE)) as run:
        run.until(swap_of("a.txt"))
        act(project / "a.txt")
        assert run.finish().json["metadata"]["code"] == "conflict"
    assert project.tree() == {"a.txt": "one"}


def test_without_leases_a_write_before_the_flush_ends_is_put_back(project):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE), lacking=["lease"]) as run:
        run.until(swap_of("a.txt"))
        with open(project / "a.txt", "a") as late:
            run.until(flush_of(project.root))
            late.write("+mine")
        assert run.finish().code == 1
    assert project.tree() == {"a.txt": "one+mine"}


def test_a_folder_that_is_moved_during_the_swap_is_noticed(project):
    project.lay({"d/a.txt": "one"})
    with project.traced("apply", project.plan(edit("d/a.txt", "one", "ONE"))) as run:
        run.until(swap_of("a.txt"))
        (project / "d").rename(project / "moved")
        assert "is in a folder that was moved" in run.finish().json["reason"]
