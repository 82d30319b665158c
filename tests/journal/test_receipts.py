"""Receipt files: their format, and that altering one shows."""

import hashlib
import json
import shutil

import pytest
from project import edit, write

import surefoot


@pytest.fixture
def log(project):
    project.apply(write("é.txt", "1"))
    project.apply(edit("missing", "1", "2"))
    project.apply(write("b", ""), checks=["printf '\\033[1m\\377'; false"])
    project.undo()
    (path,) = (project.state / "receipts").iterdir()
    return path


def test_every_attempt_has_a_line_that_anyone_can_check(project, log):
    previous, standings = None, []
    for line in log.read_bytes().splitlines():
        fields = json.loads(line)
        stated = fields.pop("receipt_hash")
        text = json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        assert stated == "sha256:" + hashlib.sha256(text.encode()).hexdigest()
        assert (fields["previous_hash"], fields["schema_version"]) == (previous, "1")
        previous = stated
        standings.append(fields["standing"])
    assert standings == ["alive", "refused", "compensated", "alive"]
    assert surefoot.ReceiptChain(log.parent).verify() == surefoot.Verification(True, 4)


@pytest.mark.parametrize(
    "alter",
    [
        lambda a, b, c, d: [a, b.replace(b'"refused"', b'"alive"'), c, d],
        lambda a, b, c, d: [a, c, d],
        lambda a, b, c, d: [a, c, b, d],
        lambda a, b, c, d: [a, a, b, c, d],
    ],
)
def test_tampering_is_located_and_never_mended(project, log, alter):
    log.write_bytes(altered := b"".join(alter(*log.read_bytes().splitlines(keepends=True))))
    bare = shutil.copytree(log.parent, project.root.parent / "bare")
    for where in ([], ["--dir", bare]):
        result = project.run("receipts", "verify", *where, "--json")
        assert (result.code, result.json["line"]) == (1, 2)
    project.apply(write("later", ""))
    assert log.read_bytes().startswith(altered)


@pytest.mark.parametrize("left", [0, 0.4, 0.99])
def test_a_missing_or_torn_tail_is_written_again_from_the_journal(project, log, left):
    whole = log.read_bytes()
    log.write_bytes(whole[: int(len(whole) * left)])
    verdict = project.run("receipts", "verify", "--json").json
    assert (verdict["ok"], verdict["receipts"], log.read_bytes()) == (True, 4, whole)
    assert verdict["rewritten"] > 0
    log.write_bytes(whole[: int(len(whole) * left)])
    project.apply(write("later", ""))
    assert log.read_bytes().startswith(whole)
    assert surefoot.ReceiptChain(log.parent).verify() == surefoot.Verification(True, 5)
