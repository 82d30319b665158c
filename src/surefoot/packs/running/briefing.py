"""What a step is told: its prompt, and the files that it can read beside the workspace."""

import os
from collections.abc import Mapping

from surefoot.packs.pack import Pack, Step
from surefoot.packs.skills import Skills

_FILES = {
    "read-only": "The workspace is read-only. Say what you find in your answer.",
    "workspace-write": "You work on a copy, and your changes land if you exit successfully. "
    "`.git` and installed dependencies are read-only.",
}
_ACTIONS = {
    "none": "You may ask for no outward action.",
    "approval-required": 'To act on the outside, add "actions": a list of {"action": "git-push", '
    '"remote", "refspec"}, {"action": "http", "method", "url", "data"?, "headers"?} or '
    '{"action": "command", "argv", "observe"?}. Each is sent after this step, in order, and only '
    "once a person has approved it.",
}
_PROMPT = """\
# {pack}: {step}

{purpose}

## The operator's task

{task}

## Your skill

{skill}

## How this run works

- Nobody can answer a question. {files}
- The skill's other files are in {folder}/skills/{slug}/.
- {artifacts}
- {folder}/earlier/ has, for each earlier step and try, what it printed (STEP.N.txt), the files
  that it changed (.files) and the actions that were done for it (.actions).
- {folder}/verify/ has the commands that the operator bound to verifications. Run one with `sh`.
- You may write a JSON object to the file that $SUREFOOT_RESULT names. With {{"stop": "blocked" or
  "failed" or "unknown" or "needs-human-review" or "unsafe-to-continue", "why": "..."}} the run
  ends there. With {{"again": true}} this step runs another round. {actions}
"""


def prompt(pack: Pack, step: Step, skills: Skills, task: str, folder: str, out: bool) -> str:
    permissions, listed = pack.manifest.permissions, ", ".join(pack.manifest.artifacts)
    where = "Write each under $SUREFOOT_OUTPUT." if out else "They must exist when the run ends."
    return _PROMPT.format(
        pack=pack.manifest.id,
        step=step.id,
        purpose=step.purpose,
        task=task or "None was given beyond the above.",
        skill=skills.files[step.skill]["SKILL.md"].decode("utf-8-sig", "replace").strip(),
        files=_FILES[permissions.filesystem],
        folder=folder,
        slug=step.skill,
        artifacts=f"The pack's artifacts are {listed}. {where}",
        actions=_ACTIONS[permissions.external_actions],
    )


def lay_out(folder: str, skills: Skills, texts: Mapping[str, str]) -> None:
    """From the bytes that were checked, so that no step can change a later one's instructions."""
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    files |= {
        f"skills/{slug}/{name}": content
        for slug, contents in skills.files.items()
        for name, content in contents.items()
    }
    for name in ("earlier", "verify"):
        os.makedirs(f"{folder}/{name}")
    for name, content in files.items():
        os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
        with open(f"{folder}/{name}", "wb") as file:
            file.write(content)
    for slug, name in skills.executable:
        os.chmod(f"{folder}/skills/{slug}/{name}", 0o755)
