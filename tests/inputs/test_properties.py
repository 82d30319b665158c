"""Generated input, with git as the oracle."""

import hashlib
import time

from hypothesis import assume, given
from hypothesis import strategies as st
from inputs.bench import (
    Link,
    Script,
    applied,
    apply,
    examples,
    git,
    git_diff,
    lay_out,
    scratch,
    tree_of,
)

from surefoot.files.diffing import render
from surefoot.files.inputs.patching import apply_hunks
from surefoot.files.inputs.reading import parse
from surefoot.files.versions import Version

PIECES = [b"a\n", b"b\n", b"c\n", b"\n", b"a\r\n", b"\r", b"-- a\n", b"++ b\n", b"- \n", b"@@\n"]
PIECES += [b"\\ x\n", b"```\n", b"\xe9", b"\xef\xbb\xbf", b" \t"]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map(b"".join)
names = st.sampled_from(["f", "g h", "d", "d/f", "d/e/é", 'q"', "a/b b/c"])


@st.composite
def related(draw, base):
    """Alike enough to give several hunks, renames and copies."""
    start, end = sorted(draw(st.integers(0, len(base))) for _ in range(2))
    return base[:start] + draw(texts)[:8] + base[min(end, start + 8) :]


@st.composite
def tree_pairs(draw, binary):
    content = related(draw(texts)).flatmap(related)
    kinds = [content, content, content.map(Script), st.sampled_from([Link("x"), Link("y z")])]
    entries = st.one_of(*kinds, *[content.map(lambda data: b"\0" + data * 9)] * binary)
    trees = [draw(st.dictionaries(names, entries, max_size=4)) for _ in range(2)]
    before, after = (
        {name: tree[name] for name in tree if not any(n.startswith(f"{name}/") for n in tree)}
        for tree in trees
    )
    assume(before != after)
    return before, after


@examples(30)
@given(tree_pairs(binary=True), st.sampled_from(["-U3", "-U1", "--no-prefix", "-C", "-B"]))
def test_a_git_diff_gives_gits_tree(trees, option):
    before, after = trees
    with scratch() as root:
        patch = git_diff(root / "repo", before, after, "--binary", "-M", option)
        assert applied(root / "work", before, patch) == after


def rendered(name, old, new):
    def described(entry):
        if entry is None:
            return None, None
        data = entry.text.encode() if isinstance(entry, Link) else getattr(entry, "content", entry)
        kind = "link" if isinstance(entry, Link) else "file"
        mode = 0o755 if isinstance(entry, Script) else 0o644
        return Version(kind, hashlib.sha256(data).hexdigest(), len(data), mode), data

    (before, old), (after, new) = described(old), described(new)
    return render(name, before, after, old, new)


@examples(30)
@given(tree_pairs(binary=False))
def test_git_and_surefoot_both_accept_a_rendered_diff(trees):
    before, after = trees
    patch = b"".join(rendered(n, before.get(n), after.get(n)) for n in sorted(before | after))
    with scratch() as root:
        assert applied(root / "work", before, patch) == after
        # git apply cannot write below a link that it is about to delete.
        if not isinstance(before.get("d"), Link):
            git(lay_out(root / "oracle", before), "apply", stdin=patch)
            assert tree_of(root / "oracle") == after


@examples(300)
@given(texts.flatmap(lambda old: st.tuples(st.just(old), related(old).flatmap(related) | texts)))
def test_hunks_round_trip(pair):
    old, new = pair
    assume(old != new)
    [diff] = parse(rendered("f", old, new))
    assert apply_hunks(old, diff.patches[0].hunks, "f") == new


def test_content_without_a_text_form_is_only_named():
    assert rendered("f", b"\0", b"a").endswith(b"Binary files a/f and b/f differ\n")
    huge = Version("file", "0" * 64, 1 << 40, 0o644)
    assert render("f", huge, None, None, None).endswith(b"Binary files a/f and /dev/null differ\n")


def test_a_large_repetitive_file_renders_and_patches_in_bounded_time():
    old = b"".join(b"%d\n" % (n if n % 50 == 0 else n % 3) for n in range(100_000))
    new = old.replace(b"0\n1\n2\n0\n", b"0\n2\n")
    started = time.process_time()
    [diff] = parse(rendered("f", old, new))
    assert apply_hunks(old, diff.patches[0].hunks, "f") == new
    assert time.process_time() - started < 5


TREE = {"f": b"a\r\nb\nc", "g": b"x\n"}
DIFF = (
    b"diff --git a/f b/f\nindex 1234567..89abcde 100644\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n"
    b" a\r\n-b\n+B\n c\n\\ No newline at end of file\n"
    b'diff --git a/g "b/\\303"\nold mode 100644\nnew mode 100755\n'
    b'rename from g\nrename to "\\303"\n'
    b"diff --git a/n b/n\nnew file mode 100644\nindex " + b"0" * 40 + b".."
    b"f76dd238ade08917e6712764a16a22005a50573d\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n"
)
SEEDS = [
    DIFF,
    b"From 1 Mon Sep 17 00:00:00 2001\nSubject: x\n\n---\n 3 files changed\n\n"
    + DIFF
    + b"-- \n2\n",
    b"```\n--- o/g\t2020-01-01\n+++ n/g\t1970-01-01 00:00:00.0 +0000\n@@ -1 +0,0 @@\n-x\n```\n",
    b"*** Begin Patch\n*** Update File: f\n*** Move to: h\n@@ a\n-b\n+B\n c\n*** End of File\n"
    b"*** Add File: n\n+n\n*** Delete File: g\n*** End Patch\n",
    b'{"changes": [\n{"op": "edit", "path": "f", "old": "a\\nb", "new": "", "all": true},\n'
    b'{"op": "write", "path": "n", "content_base64": "AAE=", "mode": "0644"}\n]}',
]


@st.composite
def mutated(draw):
    data = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        lines = st.sampled_from(b"\n".join(SEEDS).splitlines(keepends=True))
        if draw(st.booleans()):
            at = data.rfind(b"\n", 0, at) + 1
        inserted = draw(st.binary(max_size=2) | st.sampled_from(PIECES) | lines)
        data = data[:at] + inserted + data[at + draw(st.sampled_from([0, 1, 2, 9, 999])) :]
    return data


@examples(150)
@given(mutated())
def test_damaged_input_is_applied_or_refused(data):
    with scratch() as root:
        receipt = apply(lay_out(root, TREE), data)
        assert receipt.standing in ("alive", "refused")
        assert receipt.standing == "alive" or tree_of(root) == TREE
