"""The three packs that ship with Surefoot, each on a real repository with bound commands."""

import subprocess

import pytest
from packs.running import approve, bound, command, kill_when, long_sleep, needs_sandbox, run

pytestmark = [needs_sandbox, pytest.mark.usefixtures("home")]
CHECK = "python3 -B check.py"


def git(project, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=project.root, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(project, files):
    project.lay(files)
    git(project, "add", *files)
    git(project, "commit", "-qm", "Change")
    return git(project, "rev-parse", "HEAD")


def start(project, pack, files):
    git(project, "init", "-qb", "main")
    commit(project, files)
    assert command(project, "pack install", pack, "--project", ".", "--runtime", "codex").code == 0


def statuses(found):
    return {each["id"]: each["status"] for each in found["verifications"]}


def test_ci_recovery(project):
    files = {"sums.py": "def add(a, b): return a - b\n", "other.py": ""}
    start(
        project, "ci-recovery", {**files, "check.py": "import sums; assert sums.add(1, 2) == 3\n"}
    )
    notes, check = ".planning/ci-recovery", 'sh "$SUREFOOT_GIVEN/verify/check"'
    steps = {
        "diagnose": f"! {check} && mkdir -p {notes} && echo 'File: sums.py' >{notes}/diagnosis.md",
        "repair": "sed -i 's/a - b/a + b/' sums.py",
        "rerun": f"{check}; echo exit $?",
        "hand_off": f"echo 'Result: passing' >{notes}/handoff.md",
    }

    def recover(**changed):
        return run(project, f"--verify=check={CHECK}", pack="ci-recovery", **steps | changed)

    code, found = recover(repair="echo 'x = 1' >other.py")
    assert code == 1 and set(statuses(found).values()) == {"failed"}, found
    assert project.undo().standing == "alive" and git(project, "diff") == ""
    code, found = recover()
    assert (code, found["skills_pinned"]) == (0, True), found
    assert git(project, "diff", "--name-only") == "sums.py"
    assert command(project, "pack certify", "ci-recovery", "--run", found["conversation"]).code == 0


def test_migration_campaign_across_a_kill(project):
    modules = {f"m{number}.py": "from old import f\n" for number in range(5)}
    check = "import m0, m1, m2, m3, m4\n"
    start(project, "migration-campaign", {**modules, "new.py": "f = 1\n", "check.py": check})
    notes = ".planning/migration"
    batch = f"""
        left() {{ cut -f2 {notes}/progress.txt | grep -Fvx -f - {notes}/inventory.txt; }}
        for file in $(left | head -n $BATCH_SIZE); do
            sed -i 's/from old/from new/' $file; printf 'done\\t%s\\n' $file >>{notes}/progress.txt
        done
        if [ -n "$(left)" ]; then echo '{{"again": true}}' >$SUREFOOT_RESULT; fi"""
    steps = {
        "inventory": f"mkdir -p {notes}; grep -l old m*.py >{notes}/inventory.txt; "
        f"touch {notes}/progress.txt",
        "batch": batch,
        "report": f"wc -l {notes}/progress.txt >{notes}/report.md",
    }
    flags = ("--env=BATCH_SIZE=2", f"--verify=tests={CHECK}")
    stuck = bound(steps | {"batch": f"{batch}; [ $SUREFOOT_ROUND = 1 ] || {long_sleep()}"})
    kill_when(project, long_sleep(), "migration-campaign", "--allow-write", *flags, *stuck)
    assert git(project, "diff", "--name-only").split() == ["m0.py", "m1.py"]
    code, found = run(project, *flags, pack="migration-campaign", **steps)
    assert (code, found["resumed"]) == (0, True), found
    assert project.tree()[f"{notes}/progress.txt"] == "".join(f"done\t{m}\n" for m in modules)
    sloppy = f"echo m9.py >>{notes}/inventory.txt; for f in m?.py; do echo >>$f; done"
    sloppily = {**steps, "inventory": "true", "batch": sloppy}
    found = run(project, *flags, pack="migration-campaign", **sloppily)[1]
    assert statuses(found) == {"tests": "passed", "coverage": "failed", "batches": "failed"}


def test_release_steward(project):
    start(project, "release-steward", {"check.py": "assert True\n"})
    remote, live = project.root.parent / "remote.git", project.root.parent / "live"
    git(project, "init", "-q", "--bare", str(remote))
    git(project, "remote", "add", "origin", str(remote))
    git(project, "push", "-q", "origin", "main")
    landed = [git(project, "rev-parse", "HEAD")]
    git(project, "switch", "-qc", "topic")
    landed += [commit(project, {name: ""}) for name in ("first", "second")]
    notes = ".planning/release"
    push = '{"action": "git-push", "remote": "origin", "refspec": "%s:refs/heads/main"}'
    deploy = f'{{"actions": [{{"action": "command", "argv": ["mkdir", "{live}"]}}]}}'
    steps = {
        "review": f"mkdir -p {notes}; git log main..topic >{notes}/review.md; "
        f"git rev-list --reverse main..topic | sed 's,$, origin main,' >{notes}/queue.txt",
        "verify": f"cut -d' ' -f1 {notes}/queue.txt | while read c; do mkdir /tmp/$c; "
        f"git archive $c | tar -xC /tmp/$c && (cd /tmp/$c && {CHECK}) || exit 1; done",
        "land": f"again=true; [ $SUREFOOT_ROUND = $(wc -l <{notes}/queue.txt) ] && again=false; "
        f"""printf '{{"actions": [{push}], "again": %s}}' """
        f"$(sed -n ${{SUREFOOT_ROUND}}p {notes}/queue.txt | cut -d' ' -f1) "
        "$again >$SUREFOOT_RESULT",
        "deploy": f"echo '{deploy}' >$SUREFOOT_RESULT",
        "record": f"cat {notes}/queue.txt $SUREFOOT_GIVEN/earlier/*.actions >{notes}/record.md",
    }
    for so_far in landed:
        code, found = run(project, pack="release-steward", **steps)
        assert (code, git(project, "-C", remote, "rev-parse", "main")) == (4, so_far), found
        assert not live.exists()
        approve(project, found)
    code, found = run(project, f"--verify=tests={CHECK}", pack="release-steward", **steps)
    assert code == 0 and live.is_dir(), found
    assert [len(step["receipts"]) for step in found["steps"]] == [1, 1, 2, 1, 1]
    project.lay({"only-here": ""})
    found = run(
        project, "--resume", "--verify=tests=ls only-here", pack="release-steward", **steps
    )[1]
    assert (statuses(found)["tests"], statuses(found)["landed-tests"]) == ("passed", "failed")
