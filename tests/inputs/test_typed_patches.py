"""Diffs and envelopes as people and models type them."""

import pytest
from inputs.bench import applied, refusal

HEAD = "--- a/f\n+++ b/f\n"
FILE = {"f": b"one\ntwo\n\nthree\nfour\n"}
BODY = " two\n\n-three\n+3\n four\n"


def envelope(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.mark.parametrize(
    "patch",
    [
        f"{HEAD}@@ -2,4 +2,4 @@\n{BODY}",
        f"{HEAD}@@ -2,4 +2,4 @@\n{BODY}   \n",
        f"{HEAD}@@ -40,4 +40,4 @@\n{BODY}",
        f"{HEAD}@@ -2,1 +2,1 @@\n{BODY}\n\n",
        f"{HEAD}@@ -2,9 +2,9 @@\n{BODY}",
        f"{HEAD}@@\n{BODY}".rstrip(),
        f"{HEAD}@@ ... @@\n{BODY}\nThat should do it.\n",
        f"Try:\n\n```diff\n{HEAD}@@ -1,7 +1,8 @@\n{BODY}```\n\n- spells three as 3\n",
        f"--- f.orig\n+++ f\n@@ -2,4 +2,4 @@\n{BODY}",
        f"diff --git a/f b/f\n@@ -2,4 +2,4 @@\n{BODY}",
        f"{HEAD}@@\n-three\n+x\n\n{HEAD}@@\n-x\n+3\n",
        envelope("*** Update File: f", BODY),
        envelope("*** Update File: f", "@@ -2,4 +2,4 @@", BODY).replace("\n", "\r\n"),
        "apply_patch <<'EOF'\n" + envelope("*** Update File: f", "@@ one", BODY) + "\nEOF\n",
    ],
)
def test_sloppy_but_certain(tmp_path, patch):
    assert applied(tmp_path, FILE, patch) == {"f": b"one\ntwo\n\n3\nfour\n"}


@pytest.mark.parametrize(
    ("patch", "code"),
    [
        (f"{HEAD}@@ -1,5 +1,5 @@\n-one\n+1\n two\n", "truncated"),
        (f"```diff\n{HEAD}@@\n-one\n+1\n", "truncated"),
        (f"{HEAD}@@\n-one\n+on", "truncated"),
        ("--- /dev/null\n+++ b/g\n@@ -0,0 +1,3 @@\n+a\n", "truncated"),
        ("*** Begin Patch\n*** Delete File: f\n", "truncated"),
        (f"{HEAD}@@\n-one\n+1\ntwo\n \n-three\n+3\n", "bad-input"),
        (f"{HEAD}@@\n-one\n+1\n\nAnd then:\n@@\n-four\n+4\n", "bad-input"),
        (f"{HEAD}@@\n-one\n+1\n two\n@@\n-two\n+2\n", "bad-input"),
        ("--- a/f\n+++ b/g\n@@\n-one\n+1\n", "bad-input"),
        (envelope("*** Add File: g", "+a", "b"), "bad-input"),
        (envelope("*** Update File: f"), "bad-input"),
        (envelope("*** Delete File: f").replace("\n", "\r"), "bad-input"),
        (f"{HEAD}@@\n+where\n", "no-match"),
        (f"{HEAD}@@\n-our\n+x\n", "no-match"),
        (f"{HEAD}@@\n-one \n+x\n", "no-match"),
        (f"{HEAD}@@ -1,2 +1,3 @@\n one\n two\n+\n", "no-match"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n", "no-match"),
        (envelope("*** Update File: f", "@@ five", "-four", "+4"), "no-match"),
        (f"{HEAD}@@ -0,0 +1 @@\n+new\n", "exists"),
        (envelope("*** Add File: f", "+new"), "exists"),
        (f"{HEAD}@@\n-one\n+1\n--- a/g\n+++ b/g\n@@\n-a\n+b\n", "missing"),
    ],
)
def test_uncertain_or_wrong(tmp_path, patch, code):
    assert refusal(tmp_path, FILE, patch, code)


def test_only_the_stated_line_decides_between_equal_places(tmp_path):
    tree = {"f": b"top\nx\nx\nx\n"}
    assert applied(tmp_path, tree, f"{HEAD}@@ -3 +3 @@\n-x\n+y\n") == {"f": b"top\nx\ny\nx\n"}
    moved = f"{HEAD}@@ -9 +9 @@\n-x\n+y\n"
    assert "lines 2, 3, 4" in refusal(tmp_path, tree, moved, "several-matches")
    shifted = f"{HEAD}@@ -2 +2 @@\n-top\n+TOP\n@@ -4 +4 @@\n-x\n+y\n"
    assert "lines 3, 4" in refusal(tmp_path, tree, shifted, "several-matches")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nC\r\nc\r\n"),
        (b"a\nb\r\nc\n", b"a\nB\r\nC\r\nc\n"),
        (b"\xef\xbb\xbfa\r\nb\r\nc", b"\xef\xbb\xbfa\r\nB\r\nC\r\nc"),
        (b"a\nb\nc\n\xe9", b"a\nB\nC\nc\n\xe9"),
    ],
)
def test_the_file_keeps_its_endings_and_mark(tmp_path, before, after):
    body = "@@\n a\n-b\n+B\n+C\n c"
    for patch in (HEAD + body, envelope("*** Update File: f", body)):
        assert applied(tmp_path, {"f": before}, patch) == {"f": after}


def test_every_section_of_an_envelope(tmp_path):
    patch = envelope(
        *("*** Add File: d/new", "+a", "+", "+b", "*** Add File: empty", "*** Delete File: old/x"),
        *("*** Update File: f", "*** Move to: g", "@@", "-x", "+y", "*** End of File"),
        *("*** Update File: log", "@@", "+last"),
    )
    before = {"old/x": b"", "f": b"x\nx\n", "log": b"first\r\n"}
    after = {"d/new": b"a\n\nb\n", "empty": b"", "g": b"x\ny\n", "log": b"first\r\nlast\r\n"}
    assert applied(tmp_path, before, patch) == after
    assert (tmp_path / "old").is_dir()


def test_anchors_narrow_the_place(tmp_path):
    methods = b"  def f():\n    pass\n  def g():\n    pass\n"
    tree = {"f": b"class A:\n" + methods + b"class B:\n" + methods}

    def under(*anchors):
        return envelope("*** Update File: f", *anchors, "-    pass", "+    done")

    after = tree["f"].replace(b"pass", b"done", 1)
    assert applied(tmp_path, tree, under("@@ class A:", "@@ def f():")) == {"f": after}
    assert "3, 5" in refusal(tmp_path, tree, under("@@ class A:"), "several-matches")
    assert "3, 8" in refusal(tmp_path, tree, under("@@ def f():"), "several-matches")


def test_an_envelope_does_not_mix_encodings(tmp_path):
    patch = envelope("*** Update File: f", "-a", "+é")
    assert "not UTF-8" in refusal(tmp_path, {"f": b"a\n\xe9\n"}, patch, "encoding")
