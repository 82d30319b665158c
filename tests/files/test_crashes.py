"""A process dies, or a call fails, at a chosen instant. Evidence then decides."""

import ctypes
import errno
import os
import shutil
import signal

import pytest
from harness.bench import VARIANTS, fresh_bench
from harness.tracing import Traced, commit, flush_of, swap_of
from project import Project, delete, edit, write

import surefoot

BEFORE = {"a.txt": "one\n", "b.txt": "two\n"}
AFTER = {"a.txt": "ONE\n", "b.txt": "TWO\n"}
BOTH = (edit("a.txt", "one", "ONE"), edit("b.txt", "two", "TWO"))


def test_a_change_killed_half_way_is_finished(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    assert project.tree() == {"a.txt": "ONE\n", "b.txt": "two\n"}
    (receipt,) = project.recover()
    assert (receipt.standing, receipt.metadata["recovered"]) == ("alive", True)
    assert project.tree() == AFTER
    assert project.recover() == []
    assert project.undo().standing == "alive"
    assert project.tree() == BEFORE


def test_recovery_goes_by_hashes_when_the_file_already_holds_the_new_text(project):
    project.lay({"a.py": "x = 2\nx = 1\n"})
    project.crash(edit("a.py", "x = 1", "x = 2"), before="a.py")
    assert project.recover()[0].standing == "alive"
    assert project.tree() == {"a.py": "x = 2\nx = 2\n"}


def test_an_edit_whose_result_still_matches_is_not_made_twice(project):
    project.lay({"a.txt": "x\n"})
    with project.traced("apply", project.plan(edit("a.txt", "x", "x+"))) as run:
        run.until(swap_of("a.txt"))
        run.until(flush_of(project.root))
    assert project.recover()[0].standing == "alive"
    assert project.tree() == {"a.txt": "x+\n"}


def test_a_change_killed_before_its_checks_passed_goes_back_and_runs_nothing(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt", flags=("--check", "touch ran"))
    (receipt,) = project.recover()
    assert (receipt.standing, receipt.metadata["code"]) == ("compensated", "interrupted")
    assert receipt.pre_run_hash == receipt.post_run_hash
    assert project.tree() == BEFORE


def test_reading_changes_nothing_and_the_next_write_recovers(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    status = project.run("status", "--json")
    (operation,) = status.json["operations"]
    assert (status.code, operation["phase"]) == (4, "interrupted")
    assert "+TWO" in project.run("show", operation["id"]).out
    assert project.run("log", "--json").json == {"receipts": []}
    assert project.tree()["b.txt"] == "two\n"
    assert project.apply(edit("b.txt", "TWO", "2")).standing == "alive"
    assert project.tree() == {"a.txt": "ONE\n", "b.txt": "2\n"}


def test_a_failed_flush_after_the_swap_is_not_reported_as_a_refusal(project):
    project.lay(BEFORE)
    with project.traced("apply", project.plan(*BOTH)) as run:
        run.until(swap_of("b.txt"))
        run.until(flush_of(project.root))
        run.fail(errno.EIO)
        result = run.finish()
    assert (result.code, result.json["standing"]) == (1, "compensated")
    assert result.json["metadata"]["restored"] == ["a.txt", "b.txt"]
    assert project.tree() == BEFORE


def test_a_folder_that_never_flushes_parks_the_change(project):
    project.lay(BEFORE)
    with project.traced("apply", project.plan(*BOTH)) as run:
        run.until(swap_of("b.txt"))
        for _ in filter(flush_of(project.root), run):
            run.fail(errno.EIO)
        result = run.finish()
    assert (result.code, result.json["standing"]) == (4, "compensation_failed")
    assert project.phases() == ["parked"]


def test_a_failed_last_commit_says_that_files_may_have_changed(project):
    project.lay(BEFORE)
    with project.traced("apply", project.plan(*BOTH)) as run:
        run.until(swap_of("b.txt"))
        run.until(commit)
        run.fail(errno.EIO)
        result = run.finish()
    assert (result.code, result.json["error"]["code"]) == (4, "unsettled")
    project.recover()
    assert project.tree() == AFTER
    assert project.phases() == []


def test_a_redo_that_loses_its_reply_converges(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    with project.traced("recover") as run:
        target, slot = map(os.fsencode, run.until(swap_of("b.txt")).paths)
        assert ctypes.CDLL(None).renameat2(-100, target, -100, slot, 2) == 0
        run.fail(errno.EIO)
        (receipt,) = run.finish().json["receipts"]
    assert project.tree() == {"alive": AFTER, "compensated": BEFORE}[receipt["standing"]]
    assert project.phases() == []


def test_a_redo_killed_before_it_is_recorded_converges(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="a.txt")
    with project.traced("recover") as run:
        run.until(swap_of("b.txt"))
        run.until(flush_of(project.root))
    assert [receipt.standing for receipt in project.recover()] == ["alive"]
    assert project.tree() == AFTER


@pytest.mark.parametrize("where", ["inside", "outside"])
@pytest.mark.parametrize("expected", ["one\n", "ONE\n"])
def test_a_target_that_became_a_link_parks_unread(project, where, expected):
    project.lay(BEFORE)
    project.crash(*BOTH, before="a.txt")
    decoy = (project.root if where == "inside" else project.root.parent) / "decoy"
    decoy.write_text(expected)
    (project / "a.txt").unlink()
    (project / "a.txt").symlink_to(decoy)
    with project.traced("recover") as run:
        assert not [call for call in run if str(decoy) in call.paths]
        result = run.finish()
    assert result.code == 4
    assert result.json["receipts"][0]["metadata"]["parked"] == [
        {"path": "a.txt", "cause": "has become a link"}
    ]
    assert (decoy.read_text(), project.tree()["b.txt"]) == (expected, "two\n")


def test_a_folder_that_became_a_link_parks_unread(project):
    project.lay({"d/a.txt": "one\n"})
    project.crash(edit("d/a.txt", "one", "ONE"), before="a.txt")
    outside = (project / "d").rename(project.root.parent / "outside")
    (project / "d").symlink_to(outside)
    with project.traced("recover") as run:
        assert not [call for call in run if call.paths[0].startswith(str(outside))]
        assert run.finish().code == 4
    assert (outside / "a.txt").read_text() == "one\n"


def test_a_target_that_became_huge_parks_unread(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="a.txt")
    os.truncate(project / "a.txt", 1 << 40)
    with project.traced("recover") as run:
        assert not [call for call in run if str(project / "a.txt") in call.paths]
        assert run.finish().code == 4
    assert (project / "a.txt").stat().st_size == 1 << 40


def test_evidence_from_another_workspace_parks_with_no_inspection(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    copy = Project(shutil.copytree(project.root, project.root.parent / "copy"))
    with copy.traced("recover") as run:
        assert not [call for call in run if call.paths[0].endswith((".txt", "/work"))]
        result = run.finish()
    assert result.code == 4
    assert "another directory" in result.json["receipts"][0]["reason"]
    assert copy.tree() == project.tree() == {"a.txt": "ONE\n", "b.txt": "two\n"}


def test_a_moved_workspace_keeps_its_history_and_recovers(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    moved = Project(project.root.rename(project.root.parent / "moved"))
    assert moved.recover()[0].standing == "alive"
    assert moved.undo().standing == "alive"
    assert moved.tree() == BEFORE


def test_an_edit_made_after_the_crash_is_never_overwritten(project):
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    project.lay({"b.txt": "mine\n"})
    assert project.recover()[0].standing == "compensation_failed"
    assert project.tree() == {"a.txt": "ONE\n", "b.txt": "mine\n"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_cancelled_change_is_rolled_back(project, number):
    project.lay(BEFORE)
    with project.traced("apply", project.plan(*BOTH)) as run:
        run.until(swap_of("b.txt"))
        run.signal(number)
        result = run.finish()
    assert (result.code, result.json["metadata"]["code"]) == (1, "cancelled")
    assert project.tree() == BEFORE


def test_a_cancelled_change_that_is_then_killed_is_never_redone(project):
    project.lay(BEFORE)
    with project.traced("apply", project.plan(*BOTH)) as run:
        run.until(swap_of("b.txt"))
        run.signal(signal.SIGTERM)
        run.until(swap_of("a.txt"))
    assert project.tree() == AFTER
    assert project.recover()[0].metadata["code"] == "cancelled"
    assert project.tree() == BEFORE


def test_ctrl_c_reaches_a_program_after_the_rollback(project):
    project.lay(BEFORE)
    with Traced(project.root, lambda: project.apply(*BOTH) and 0) as run:
        run.until(swap_of("b.txt"))
        run.signal(signal.SIGINT)
        assert "KeyboardInterrupt" in run.finish().err
    assert (project.tree(), project.phases()) == (BEFORE, [])


def test_an_exception_from_the_callers_progress_function_rolls_back(project):
    def progress(stage, done, total):
        if (stage, done) == ("writing", 1) or stage == "restoring":
            raise RuntimeError("stop")

    project.lay(BEFORE)
    with surefoot.Workspace(project.root, progress=progress) as workspace:
        with pytest.raises(RuntimeError):
            workspace.apply(project.plan(*BOTH))
        assert workspace.log()[0].standing == "compensated"
    assert project.tree() == BEFORE


@pytest.mark.parametrize("lacking", [(), ("tmpfile",)])
@pytest.mark.parametrize("moment", ["staging", "swapping"])
def test_no_staged_file_outlives_a_recovery(project, lacking, moment):
    project.lay(BEFORE)
    plan = project.plan(*BOTH, write("c/new.txt", "new\n"))
    with project.traced("apply", plan, "--check", "true", lacking=lacking) as run:
        if moment == "staging":
            run.until(lambda call: call.flushes and call.paths[0].endswith("-000001"))
        else:
            run.until(swap_of("a.txt"))
    assert "TWO\n" in project.kept()
    project.recover()
    assert (project.tree(), project.kept()) == (BEFORE, [])


@pytest.mark.parametrize(
    ("lacking", "guarantee"),
    [
        ((), "lease+exchange"),
        (("lease",), "exchange"),
        (("exchange",), "lease+move-aside"),
        (("lease", "exchange", "tmpfile"), "move-aside"),
    ],
)
def test_each_weaker_variant_applies_undoes_and_says_so(project, lacking, guarantee):
    project.lay(BEFORE)
    plan = project.plan(edit("a.txt", "one", "ONE"), delete("b.txt"), write("d/c.txt", "new\n"))
    receipt = project.traced("apply", plan, lacking=lacking).finish().json
    assert receipt["metadata"]["guarantee"] == guarantee
    assert project.traced("doctor", lacking=lacking).finish().json["guarantee"] == guarantee
    assert project.tree() == {"a.txt": "ONE\n", "d/c.txt": "new\n"}
    assert project.traced("undo", lacking=lacking).finish().code == 0
    assert project.tree() == BEFORE


def test_a_cancelled_change_is_not_redone_when_the_journal_could_not_be_told(project):
    project.lay(BEFORE)
    with project.traced("apply", project.plan(*BOTH)) as run:
        run.until(swap_of("a.txt"))
        run.signal(signal.SIGTERM)
        for call in run:
            if call.name == "pwrite" and call.paths[0].endswith("-wal"):
                run.fail(errno.EIO)
        assert run.finish().code == 4
    assert project.recover()[0].standing == "compensated"
    assert project.tree() == BEFORE


def test_others_can_recover_what_a_living_process_could_not_settle(project):
    def program():
        with project.open() as workspace:
            with pytest.raises(surefoot.Unsettled):
                workspace.apply(plan)
            os.mkdir("../still-alive")

    project.lay(BEFORE)
    plan = project.plan(*BOTH)
    with Traced(project.root, program) as run:
        run.until(swap_of("b.txt"))
        run.until(lambda call: call.name == "pwrite" and call.paths[0].endswith("-wal"))
        run.fail(errno.EIO)
        run.until(lambda call: call.paths[0].endswith("still-alive"))
        assert project.run("recover", "--json").json["receipts"][0]["standing"] == "alive"


def test_undo_goes_no_further_than_a_change_that_recovery_just_took_back(project):
    project.apply(write("first", ""))
    before = project.tree() | project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt", flags=("--check", "true"))
    result = project.run("undo")
    assert (result.code, project.tree()) == (3, before)
    assert "First recovered" in result.out


@pytest.mark.parametrize("recovered", [False, True])
def test_a_journal_from_a_backup_costs_no_displaced_file(project, recovered):
    project.apply(write("first", ""))
    backup = (project.state / "journal.db").read_bytes()
    project.lay(BEFORE)
    project.crash(*BOTH, before="b.txt")
    if recovered:
        project.recover()
    for path in project.state.glob("journal.db*"):
        path.unlink()
    (project.state / "journal.db").write_bytes(backup)
    for _ in range(2):
        project.apply(write("later", ""))
        project.run("gc", "--days", "0")
    assert "one\n" in project.kept()
    assert project.phases() == ([] if recovered else ["corrupt"])


def test_a_failed_flush_of_one_folder_leaves_no_staged_file_in_the_next():
    before = {"d/a.txt": "one\n", "e/b.txt": "two\n"}
    with fresh_bench(VARIANTS["state-apart"]) as bench:
        bench.create(before)
        plan = bench.plan([{"op": "write", "path": path, "content": "new\n"} for path in before])
        with bench.start("apply", plan) as run:
            run.until(lambda call: call.flushes and "/e/.sf-" in call.paths[0])
        with bench.start("recover") as run:
            run.until(flush_of(bench.root / "d"))
            run.fail(errno.EIO)
            assert run.finish().code == 0
        assert bench.tree() == before
