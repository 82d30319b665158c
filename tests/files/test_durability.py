"""Flushes on the rarer paths, which no scenario of the power-cut campaigns takes."""

import errno
import os
import signal
import time

from harness.tracing import Traced, commit, swap_of
from project import edit, move, write

CHANGE = edit("a.txt", "one", "ONE")


def flushed_before(run, wanted):
    paths = []
    for call in run:
        if wanted(call):
            return paths
        if call.flushes:
            paths.append(call.paths[0])
    raise AssertionError("the call never came")


def test_a_target_that_a_check_wrote_again_is_flushed_before_the_change_is_kept(project):
    project.lay({"a.txt": "one"})
    check = "cp a.txt ../copy; mv ../copy a.txt"
    with project.traced("apply", project.plan(CHANGE), "--check", check) as run:
        run.until(swap_of("a.txt"))
        run.until(commit)
        assert flushed_before(run, commit) == [str(project / "a.txt"), str(project.root)]


def test_what_a_formatter_wrote_is_flushed_before_it_is_recorded(project):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE), "--after", "echo >>a.txt") as run:
        run.until(swap_of("a.txt"))
        run.until(commit)
        assert flushed_before(run, commit) == [str(project / "a.txt"), str(project.root)]


def test_a_kept_file_with_somebodys_bytes_is_flushed_before_it_is_reported(project):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE)) as run:
        run.until(swap_of("a.txt"))
        project.lay({"mine": "mine"})
        (project / "mine").rename(project / "a.txt")
        run.until(swap_of("a.txt"))
    with project.traced("recover") as run:
        run.until(lambda call: call.paths[0] == str(project / "a.txt"))
        assert str(project.state / "kept") in flushed_before(run, commit)


def test_the_mark_of_a_rollback_is_flushed_before_it_starts(project):
    project.lay({"a.txt": "one"})
    with project.traced("apply", project.plan(CHANGE)) as run:
        run.until(swap_of("a.txt"))
        run.signal(signal.SIGTERM)
        run.until(commit)
        run.fail(errno.EIO)
        assert flushed_before(run, swap_of("a.txt")) == [str(project.state / "kept")]


def test_files_staged_in_the_workspace_are_durably_gone_before_a_refusal(project):
    with project.traced("apply", project.plan(write("a", "")), lacking=["tmpfile"]) as run:
        run.until(lambda call: call.flushes and "/.sf-" in call.paths[0])
        run.fail(errno.EIO)
        assert flushed_before(run, commit) == [str(project.root)]


def test_a_days_receipts_are_flushed_before_the_next_days_begin(project):
    def tomorrow():
        now = time.time_ns
        time.time_ns = lambda: now() + 86_400 * 10**9
        project.apply(write("b", ""))

    project.apply(write("a", ""))
    (today,) = (project.state / "receipts").iterdir()
    with Traced(project.root, tomorrow) as run:
        flushed = flushed_before(
            run, lambda c: c.changes_state and c.name == "openat" and ".jsonl" in c.paths[0]
        )
    assert flushed[-2:] == [str(today), str(today.parent)]


def test_folders_that_are_made_or_removed_are_flushed_with_their_parents(project):
    def flushed(*arguments):
        with project.traced(*arguments) as run:
            run.until(lambda call: call.name in ("mkdirat", "unlinkat") and "/a/b" in call.paths[0])
            paths = flushed_before(run, commit)
            assert run.finish().code == 0
        return [os.path.relpath(path, project.root) for path in paths]

    (project / "a").mkdir()
    assert flushed("apply", project.plan(write("a/b/c/f", ""))) == ["a", "a/b", "a/b/c"]
    assert flushed("undo") == ["a"]
    (project / "a/b").mkdir()
    project.run("run", "--", "rmdir", "a/b")
    assert flushed("undo") == ["a", "a/b"]


def test_a_staged_link_is_flushed_with_its_folder_before_it_is_dispatched(project):
    (project / "link").symlink_to("nowhere")
    with project.traced("apply", project.plan(move("link", "moved"))) as run:
        run.until(lambda call: call.name == "symlinkat")
        assert flushed_before(run, commit) == [str(project.state / "kept")]
