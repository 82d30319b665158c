"""Programs that act on the outside."""

import fcntl
import shutil

import pytest
from project import COMMAND, wait_for

import surefoot
from surefoot import Command


def shell(script, **terms):
    return Command(["sh", "-c", script], **terms)


def test_arguments_reach_the_program_without_a_shell(ws):
    first, second = (ws.send(Command(["echo", "$HOME; *"])) for _ in "12")
    assert (first.outcome, first.result.output) == ("done", "$HOME; *\n")
    assert second.replayed and second.result == first.result


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        (Command(["./private-missing"]), "not-sent"),
        (Command(["/"]), "not-sent"),
        (Command([]), "not-sent"),
        (Command(["echo", "private\0"]), "not-sent"),
        (Command(["true"], observe=" "), "not-sent"),
        (shell("echo private; exit 1"), "unknown"),
        (shell("exit 127"), "unknown"),
        (shell("kill -KILL $$"), "unknown"),
        (shell("sleep 60", timeout=0.1), "unknown"),
    ],
)
def test_only_a_failed_start_is_not_sent(ws, command, outcome):
    sent = ws.send(command)
    assert sent.outcome == outcome
    assert "private" not in f"{sent.error} {sent.receipt.to_dict()}"


def test_a_flood_of_output_is_cut_and_still_replayed(ws):
    flood = shell("head -c 5000000 /dev/zero; echo end")
    ws.send(flood)
    replay = ws.send(flood)
    assert replay.replayed and replay.result.output.endswith("end\n")


def test_reconcile_runs_the_sealed_observer_with_the_same_key(ws, project):
    observer = 'grep -qx "$SUREFOOT_IDEMPOTENCY_KEY" key || exit 3; exit $(cat verdict)'
    script = 'echo "$SUREFOOT_IDEMPOTENCY_KEY" >>key; exit 1'
    assert ws.send(shell(script, observe=observer)).outcome == "unknown"
    for verdict, finding, code in (
        ("2", "inconclusive", 4),
        ("1", "desired-state-not-observed", 4),
        ("0", "desired-state-observed", 0),
    ):
        project.lay({"verdict": verdict})
        result = project.run("reconcile", "--json")
        assert (result.json["receipts"][0]["metadata"]["finding"], result.code) == (finding, code)
    assert ws.send(shell(script)).replayed
    assert len(project.tree()["key"]) == 37


def test_a_repeat_uses_the_sealed_observer_or_brings_its_own(ws):
    ws.send(shell("exit 1", observe="true"))
    ws.send(shell("exit 2"))
    assert ws.send(shell("exit 1")).replayed
    assert ws.send(shell("exit 2")).outcome == "unknown"
    assert ws.send(shell("exit 2", observe="true")).replayed


def test_the_folder_is_in_the_intent_but_the_root_is_not(project):
    project.lay({"sub/file": ""})
    for folder in (".", "sub"):
        project.run("send", "command", "-C", folder, "--", "sh", "-c", "echo >>ran")
    moved = shutil.move(project.root, project.root.with_name("moved"))
    with surefoot.Workspace(moved) as workspace:
        assert workspace.send(shell("echo >>ran")).replayed
    assert [(moved / each).read_text() for each in ("ran", "sub/ran")] == ["\n", "\n"]


def test_a_command_that_waits_for_itself_is_refused(ws, project):
    project.lay({"again": f"{' '.join(COMMAND)} send command --wait 5 -- sh again"})
    assert "waiting for this very command" in ws.send(Command(["sh", "again"])).result.output


def test_the_command_dies_with_surefoot(project):
    argv = ("flock", "lock", "sh", "-c", "touch started; sleep 60")
    with project.start("send", "command", "--", *argv) as process:
        wait_for((project / "started").exists)
        process.kill()

    def is_free():
        with open(project / "lock") as lock:
            try:
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
            except BlockingIOError:
                return False

    wait_for(is_free)


def test_a_copy_of_the_workspace_observes_in_its_own_folder(ws, project):
    command = surefoot.Command(["sh", "-c", "exit 9"], observe="touch looked")
    assert ws.send(command).outcome == "unknown"
    copy = shutil.copytree(project.root, project.root.with_name("copy"))
    with surefoot.Workspace(copy) as workspace:
        assert workspace.reconcile()[0].outcome == "done"
    assert ((copy / "looked").exists(), (project / "looked").exists()) == (True, False)
