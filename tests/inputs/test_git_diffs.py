"""Patches that git and diff really wrote."""

import os
import random
import subprocess

import pytest
from inputs.bench import Link, Script, applied, apply, git, git_diff, lay_out, refusal, tree_of

from surefoot.core import limits


def text(seed, count=30):
    return b"".join(b"%s line %d\n" % (seed, number) for number in range(count))


NOISE = b"\0" + random.Random(0).randbytes(5000)
BEFORE = {
    "edited": text(b"e"),
    "renamed": text(b"r"),
    "old/only": text(b"o"),
    "with space": b"a\n",
    'q"é\t\n': b"a\n",
    "crlf": b"a\r\nb\r\n",
    "latin": b"caf\xe9\n",
    "no newline": b"a\nb",
    "dashes": b"-- a\n- \n--\n",
    "empty": b"",
    "tool": b"run\n",
    "delta": NOISE,
    "blob": b"\0gone",
    "link": Link("edited"),
    "becomes link": b"x\n",
    "becomes file": Link("edited"),
    "becomes folder": b"y\n",
    "becomes leaf/a/b": b"z\n",
}
AFTER = {
    "edited": text(b"e").replace(b"line 3\n", b"three\n").replace(b"e line 25\n", b""),
    "copied": text(b"e") + b"more\n",
    "new/näme d": Script(text(b"r") + b"more\n"),
    "with space": b"b\n",
    'q"é\t\n': b"b\n",
    "crlf": b"a\r\nb\nc\r\n",
    "latin": b"caf\xe8\n",
    "no newline": b"a\nb\nc",
    "dashes": b"++ b\n",
    "tool": Script(b"run\n"),
    "delta": NOISE[:2000] + b"changed" + NOISE[2100:],
    "literal": b"\0\1\2",
    "link": Link("tool"),
    "becomes link": Link("tool"),
    "becomes file": b"w\n",
    "becomes folder/f": b"v\n",
    "becomes leaf": b"u\n",
    "new/__init__.py": b"",
}


@pytest.mark.parametrize(
    "options", ["-M -C", "--no-renames", "--no-prefix -C", "-U0", "-B -M", "--src-prefix=i/ -U9"]
)
def test_every_kind_of_entry(tmp_path, options):
    patch = git_diff(tmp_path / "repo", BEFORE, AFTER, "--binary", *options.split())
    assert applied(tmp_path / "work", BEFORE, patch) == AFTER
    assert not (tmp_path / "work/old").exists()


def test_two_files_swap_names(tmp_path):
    before = {"a": text(b"first", 200), "b": text(b"2", 300)}
    after = {"a": before["b"], "b": before["a"]}
    patch = git_diff(tmp_path / "repo", before, after, "-B", "-M")
    assert b"rename from" in patch
    assert applied(tmp_path / "work", before, patch) == after


def test_joined_diffs_build_on_each_other(tmp_path):
    trees = [{"a": text(b"a")}, *({name: text(b"a", 31)} for name in "abc"), {}]
    patch = b"".join(git_diff(tmp_path / "repo", *trees[at : at + 2]) for at in range(3))
    assert applied(tmp_path / "work", trees[0], patch) == trees[3]


@pytest.mark.parametrize("options", ["", "--no-signature", "--signature=-bye", "--base=HEAD~2"])
def test_a_series_of_mails_whose_messages_quote_diffs(tmp_path, options):
    repo = tmp_path / "repo"
    quoted = git_diff(repo, {"tool": b"run\n"}, {"tool": b"wrong\n"}, "--stat", "-p").decode()
    last = {**AFTER, "zz": b"- \n", "copied": b"again\n"}
    for tree in (BEFORE, AFTER, last):
        git(lay_out(repo, tree), "add", "-A")
        git(repo, "commit", "-qm", f"Change\n\n- like this:\n---\n{quoted}\nOr not.")
    mails = git(repo, "format-patch", "--stdout", "--cover-letter", "-2", *options.split())
    assert applied(tmp_path / "work", BEFORE, mails) == last
    cut = mails[: mails.rindex(b"diff --git")]
    assert refusal(tmp_path / "work", BEFORE, cut, "truncated")


@pytest.mark.parametrize("zone", ["UTC", "EST5", "IST-5:30"])
def test_recursive_diff_with_epoch_dates(tmp_path, zone):
    before = {"src/f": b"a\n", "gone/g": b"g\n", "a b": b"1\n", "emptied": b"x\n"}
    after = {"src/f": b"b\n", "made/h": b"h", "a b": b"2\n", "emptied": b""}
    lay_out(tmp_path / "old", before), lay_out(tmp_path / "new", after)
    environment = {**os.environ, "TZ": zone}
    command = ["diff", "-ruN", "old", "new"]
    patch = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout
    assert applied(tmp_path / "work", before, patch) == after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_patch_saved_on_windows(tmp_path, encoding):
    before = {"unix": b"a\nb\n", "windows": b"a\r\nb\r\n"}
    after = {"unix": b"a\nx\nb\n", "windows": b"a\r\nx\r\nb\r\n", "new": "é\n".encode()}
    patch = git_diff(tmp_path / "repo", before, after).decode()
    saved = patch.replace("\r\n", "\n").replace("\n", "\r\n").encode(encoding)
    assert applied(tmp_path / "work", before, saved) == after


def test_a_cut_patch_is_refused_unless_it_is_itself_a_whole_patch(tmp_path):
    before = {"a": text(b"a", 12), "b": b"old\n"}
    after = {"a": before["a"].replace(b"a line 4", b"x").replace(b"a line 8", b"y"), "b": b"new\n"}
    patch = git_diff(tmp_path / "repo", before, after)
    work = lay_out(tmp_path / "work", before)
    second = patch.rindex(b"diff --git")
    for size in set(range(len(patch) - 1)) - {second - 1, second}:
        assert apply(work, patch[:size]).standing == "refused", patch[:size]
    assert tree_of(work) == before
    assert applied(work, before, patch.rstrip()) == after  # the index line proves it whole


def test_binary_patches_are_verified_and_bounded(tmp_path, monkeypatch):
    before, after, work = {"f": NOISE}, {"f": bytes(100_000)}, tmp_path / "work"
    patch = git_diff(tmp_path / "repo", before, after, "--binary")
    assert refusal(work, {"f": NOISE + b"x"}, patch, "no-match")
    assert refusal(work, before, patch.replace(b"literal 100000", b"literal 10"), "bad-input")
    new_id = patch.split(b"..")[1][:40]
    assert "hash" in refusal(work, before, patch.replace(new_id, b"1" * 40), "bad-input")
    without_data = git_diff(tmp_path / "repo", before, after)
    assert "--binary" in refusal(work, before, without_data, "bad-input")
    monkeypatch.setattr(limits, "EDIT_BYTES", 50_000)
    assert refusal(work, before, patch, "too-large")


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        ("diff --git a/m b/m\nindex 1234567..89abcde 160000\n", "submodule"),
        ("diff --cc f\nindex 1,2..3\n--- a/f\n+++ b/f\n@@@ -1 -1 +1 @@@\n", "one parent"),
    ],
)
def test_entries_that_are_not_file_changes(tmp_path, patch, said):
    assert said in refusal(tmp_path, {}, patch, "bad-input")
