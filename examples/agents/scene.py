"""What these examples share: a task, a scripted model's plan, and two crashes.

The agent is to email Ann and then add a line to notes.txt. It is killed just after the email has
left, restarted, killed again just after the edit has landed, and restarted. Nothing uses a network.
"""

import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import surefoot

# Before any framework loads.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

TASK = "Tell Ann that we shipped, and note it."
PLAN = [
    ("send_email", {"to": "ann@example.com", "text": "We shipped."}),
    ("edit_file", {"path": "notes.txt", "old": "# Notes\n", "new": "# Notes\nTold Ann.\n"}),
]
# Stands in for the tests that a change must pass, and for a crash while they run.
CHECK = "if [ -e ../kill-in-edit ]; then rm ../kill-in-edit; kill -9 $AGENT_PID; fi"


def next_call(results_seen):
    """The scripted model: a call with a new id, as a real model gives, or None when it is done."""
    if results_seen < len(PLAN):
        return f"call_{os.urandom(6).hex()}", *PLAN[results_seen]
    return None


def send_email(to: str, text: str) -> str:
    """Send an email."""
    with open("../sent.txt", "a") as sent:
        sent.write(f"{to}: {text}\n")
    _die_once("kill-in-send")
    return "sent"


def edit_file(path: str, old: str, new: str) -> str:
    """Replace text in a file."""
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))
    _die_once("kill-in-edit")
    return "edited"


def file_tools(workspace):
    return workspace.file_tools(checks=[CHECK])


def ask_a_person(workspace, question):
    """Here the person finds the email among those sent, and runs `surefoot resolve ID --done`."""
    print(f"  interrupted: {question['message']}")
    assert Path("../sent.txt").read_text()
    workspace.resolve(question["id"], "done", why="It is in the sent folder.", result="sent")
    print("  a person resolved it as done")


def play(agent, compare=True):
    """`agent(workspace)` runs the task. Without a workspace, it does so without Surefoot."""
    for protected in (False, True) if compare else (True,):
        print("With Surefoot" if protected else "Without Surefoot")
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "work").mkdir()
            (folder / "work/notes.txt").write_text("# Notes\n")
            for name in ("kill-in-send", "kill-in-edit"):
                (folder / name).touch()
            while (code := _live(agent, folder, protected)) == -signal.SIGKILL:
                print("  killed, and restarted")
            if code:
                sys.exit(code)
            emails = len((folder / "sent.txt").read_text().splitlines())
            edits = (folder / "work/notes.txt").read_text().count("Told Ann.")
            print(f"  emails: {emails}, edits: {edits}")


def _live(agent, folder, protected):
    """One life of the agent. It is forked, so that the framework is imported only once."""
    sys.stdout.flush()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        sys.stdout.reconfigure(line_buffering=True)
        os.chdir(folder / "work")
        os.environ.pop("SUREFOOT_STATE", None)
        os.environ.update(SUREFOOT_HOME=str(folder / "home"), AGENT_PID=str(os.getpid()))
        agent(surefoot.Workspace(".") if protected else None)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _die_once(marker):
    if (path := Path("..", marker)).exists():
        path.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
