"""Each parser against something that is not Surefoot: `git apply`, or plain operations on text."""

import base64
import json
import re
import subprocess

from hypothesis import assume, given
from hypothesis import strategies as st
from inputs.bench import (
    GIT_ENV,
    applied,
    examples,
    git,
    git_diff,
    lay_out,
    refusal,
    scratch,
    tree_of,
)

# Lines that look like the syntax of one format or another.
LINES = [b"a\n", b"b\n", b"\n", b" \n", b"-- \n", b"-- a\n", b"++ b\n", b"@@\n", b"```\n", b"---\n"]
LINES += [b"\\ x\n", b"*** End Patch\n", b"diff --git a/f b/f\n", b" 1 file changed\n"]
lines = st.lists(st.sampled_from(LINES), min_size=1, max_size=20)


@st.composite
def revised(draw, old):
    new = list(old)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(new)))
        new[at : at + draw(st.integers(0, 2))] = draw(st.lists(st.sampled_from(LINES), max_size=2))
    assume(new and new != old)
    return new


@st.composite
def revisions(draw, count=2, distinct=False):
    """Versions of one file. With `distinct`, a hunk of the first fits in one place only."""
    versions = [draw(lines)]
    if distinct:
        versions = [[b"%s%d\n" % (line[:-1], at) for at, line in enumerate(versions[0])]]
    while len(versions) < count:
        versions.append(draw(revised(versions[-1])))
    return [b"".join(version) for version in versions]


def by_git(root, tree, patch, *options):
    git(lay_out(root, tree), "apply", *options, stdin=patch)
    return tree_of(root)


@examples(25)
@given(revisions(), st.sampled_from(["-U0", "-U1", "-U3"]), st.booleans(), st.sampled_from("fgh"))
def test_a_plain_diff_gives_what_git_apply_gives(versions, context, unended, other):
    before = {"d/e f": versions[0], "g": b"g\n"}
    after = {"d/e f": versions[1][: -1 if unended else None] or b"x", other: b"other\n"}
    with scratch() as root:
        lay_out(root / "a", before), lay_out(root / "b", after)
        command = ["diff", "-rN", context, "a", "b"]
        patch = subprocess.run(command, cwd=root, env=GIT_ENV, capture_output=True).stdout
        assert by_git(root / "oracle", before, patch, "--unidiff-zero") == after
        assert applied(root / "work", before, patch) == after


@examples(25)
@given(revisions(distinct=True), st.integers(1, 5), st.booleans())
def test_a_diff_of_a_file_that_has_shifted_gives_what_git_apply_gives(versions, shift, binary):
    # Git ties a hunk without full context to the file's edge, so keep the edges away.
    old, new = (b"1\n2\n3\n4\n" + version + b"6\n7\n8\n9\n" for version in versions)
    shifted = {"f": (b"\0\n" if binary else b"top\n") * shift + old}
    with scratch() as root:
        patch = git_diff(root / "repo", {"f": old}, {"f": new})
        assert applied(root / "work", shifted, patch) == by_git(root / "oracle", shifted, patch)


@examples(25)
@given(revisions(distinct=True), st.data())
def test_a_diff_of_a_file_that_has_changed_is_refused_if_git_apply_refuses_it(versions, data):
    old, new = versions
    changed = {"f": old.replace(data.draw(st.sampled_from(old.splitlines(True))), b"changed\n")}
    with scratch() as root:
        patch = git_diff(root / "repo", {"f": old}, {"f": new}, "-U2")
        try:
            wanted = by_git(root / "oracle", changed, patch)
        except subprocess.CalledProcessError:
            refusal(root / "work", changed, patch, "no-match")
        else:
            assert applied(root / "work", changed, patch) == wanted


@examples(15)
@given(revisions(count=3), st.sampled_from(["--stat", "--no-signature", "--cover-letter"]))
def test_a_series_of_mails_gives_what_git_apply_gives(versions, option):
    with scratch() as root:
        repo, before = root / "repo", {"f": versions[0]}
        git(lay_out(repo, {}), "init", "-q", "--template=")
        for version in versions:
            git(lay_out(repo, {"f": version}), "add", "-A")
            git(repo, "commit", "-q", "-m", "Subject\n\n- a point\n+ another")
        mails = git(repo, "format-patch", "--stdout", option, "-2")
        assert applied(root / "work", before, mails) == by_git(root / "oracle", before, mails)


@examples(25)
@given(revisions(distinct=True))
def test_an_envelope_gives_what_git_apply_gives_for_the_same_hunks(versions):
    before, after = ({"f": version} for version in versions)
    with scratch() as root:
        patch = git_diff(root / "repo", before, after)
        hunks = re.sub(rb"(?m)^@@.*", b"@@", patch[patch.index(b"\n@@") + 1 :])
        envelope = b"*** Begin Patch\n*** Update File: f\n%s*** End Patch\n" % hunks
        assert applied(root / "work", before, envelope) == by_git(root / "oracle", before, patch)


@examples(60)
@given(st.text(), st.binary(), st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_plan_writes_exactly_its_content(text, data, escaped, saved_as):
    changes = [
        {"op": "create", "path": "t", "content": text},
        {"op": "write", "path": "b", "content_base64": base64.encodebytes(data).decode()},
    ]
    plan = json.dumps({"changes": changes}, ensure_ascii=escaped).encode(saved_as)
    with scratch() as root:
        assert applied(root, {}, plan) == {"t": text.encode(), "b": data}


@examples(100)
@given(*(st.text("aé\n", min_size=n, max_size=m) for n, m in [(0, 12), (1, 2), (0, 3)]), st.data())
def test_an_edit_does_what_replacing_text_does(text, old, new, data):
    assume(old != new)
    every, ending = data.draw(st.booleans()), data.draw(st.sampled_from(["\n", "\r\n"]))
    assume("\n" in text or ending == "\n")
    before = {"f": text.replace("\n", ending).encode()}
    edit = {"op": "edit", "path": "f", "old": old, "new": new, "all": every}
    plan, places = json.dumps({"changes": [edit]}), len(re.findall(f"(?={old})", text))
    with scratch() as root:
        if places == 1 or (places and every):
            wanted = text.replace(old, new).replace("\n", ending).encode()
            assert applied(root, before, plan) == {"f": wanted}
        else:
            refusal(root, before, plan, "several-matches" if places else "no-match")
