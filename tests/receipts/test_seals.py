"""A seal shows what the files alone cannot, and other tools can check it."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from project import write
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

import surefoot

SECOND, THIRD = "2026-03-02.jsonl", "2026-03-03.jsonl"


@pytest.fixture
def sealed(project, home):
    def seal(folder):
        (project / "seal.json").write_text(folder.chain.seal().envelope)
        (project / "signer.pem").write_text(surefoot.ReceiptChain.public_key())
        return {"seal": project / "seal.json", "public_key": project / "signer.pem"}

    return seal


def pem(key, password=None):
    locking = serialization.BestAvailableEncryption(password) if password else None
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        locking or serialization.NoEncryption(),
    )


def test_from_the_command_line_to_a_standard_library(project, home, in_workspace):
    assert project.run("receipts", "seal", "-o", "seal.json", "--json").json["receipts"] == 9
    public = project.run("receipts", "public-key").out
    (project / "signer.pem").write_text(public)
    assert (home / "signing-key.pem").stat().st_mode & 0o777 == 0o600

    envelope = Envelope.from_dict(json.loads((project / "seal.json").read_text()))
    envelope.verify([SSlibKey.from_crypto(serialization.load_pem_public_key(public.encode()))], 1)
    statement, head = json.loads(envelope.payload), json.loads(in_workspace.lines(2)[-1])
    assert envelope.payload_type == "application/vnd.in-toto+json"
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    digest = {"sha256": head["receipt_hash"].removeprefix("sha256:")}
    assert statement["subject"] == [{"name": head["id"], "digest": digest}]
    assert [day["sha256"] for day in statement["predicate"]["days"]] == [
        hashlib.sha256(in_workspace.day(day).read_bytes()).hexdigest() for day in range(3)
    ]

    project.apply(write("later", ""))
    result = project.run("receipts", "verify", "--seal=seal.json", "--public-key=signer.pem")
    assert (result.code, "The seal holds for 9; 1 came after." in result.out) == (0, True)
    assert project.run("receipts", "verify", "--seal=seal.json").code == 2
    kept = (project / "seal.json").read_text()
    assert project.run("receipts", "seal", "-o", "seal.json").code == 3
    assert (project / "seal.json").read_text() == kept


@pytest.mark.parametrize("log", ["ours", "ggen"])
def test_a_cut_tail_shows_only_with_the_seal(request, sealed, log):
    folder = request.getfixturevalue(log)
    pinned = sealed(folder)
    folder.alter(2, lambda a, b, c: [a, b, c[:50]])
    assert (folder.problem()[0], folder.problem(**pinned)) == ("torn", ("cut", THIRD, 3))
    folder.alter(2, lambda a, b, c: [a])
    assert (folder.chain.verify().ok, folder.problem(**pinned)) == (True, ("cut", THIRD, 2))
    folder.day(2).unlink()
    assert (folder.chain.verify().ok, folder.problem(**pinned)) == (True, ("cut", THIRD, 1))


def test_a_whole_other_chain_or_a_wiped_workspace_shows(project, sealed, ours, other):
    pinned = sealed(ours)
    assert other.problem(**pinned) == ("rewritten", "2026-03-01.jsonl", None)
    with project.open() as workspace:
        assert workspace.chain.verify(**pinned).kind == "cut"


@pytest.mark.parametrize(
    ("how", "kind"),
    [
        (lambda again, a, b, c: [a, c], "dropped"),
        (lambda again, a, b, c: [], "dropped"),
        (lambda again, a, b, c: [b, a, c], "rewritten"),
        (lambda again, a, b, c: [a, again(b, standing="alive"), c], "rewritten"),
        (lambda again, a, b, c: [a, b, c, again(c, id="rcpt_added")], "rewritten"),
    ],
)
def test_the_seal_covers_every_line_of_a_log_without_a_chain(sealed, ggen, how, kind):
    pinned = sealed(ggen)
    assert list(ggen.chain.verify(**pinned).unproved) == ["tail"]
    ggen.alter(1, lambda *lines: how(ggen.rehashed, *lines))
    assert (ggen.chain.verify().ok, ggen.problem(**pinned)) == (True, (kind, SECOND, None))


def test_later_receipts_and_line_endings_leave_a_seal_intact(sealed, ours):
    whole = ours.lines(2)
    ours.alter(2, lambda a, b, c: [a])
    pinned = sealed(ours)
    ours.day(2).write_bytes(b"".join(whole).replace(b"\n", b"\r\n"))
    pinned["seal"].write_text(pinned["seal"].read_text() + "\r\n", encoding="utf-8-sig")
    verdict = ours.chain.verify(**pinned)
    assert (verdict.ok, verdict.sealed, verdict.after_seal) == (True, 7, 2)


def test_only_the_pinned_key_counts(project, sealed, ours):
    pinned = sealed(ours)
    genuine = json.loads(pinned["seal"].read_text())
    ours.day(2).unlink()
    (project / "theirs.pem").write_bytes(pem(ed25519.Ed25519PrivateKey.generate()))
    theirs = json.loads(ours.chain.seal(key=project / "theirs.pem").envelope)
    theirs["signatures"][0]["keyid"] = genuine["signatures"][0]["keyid"]
    for forged in (theirs, genuine | {"payload": theirs["payload"]}, theirs | {"signatures": []}):
        pinned["seal"].write_text(json.dumps(forged))
        assert ours.problem(**pinned) == ("bad-signature", "seal.json", None)
    url_safe = base64.urlsafe_b64encode(base64.b64decode(genuine["signatures"][0]["sig"]))
    genuine["signatures"] = [*theirs["signatures"], {"sig": url_safe.decode()}]
    pinned["seal"].write_text(json.dumps(genuine))
    assert ours.problem(**pinned)[0] == "cut"


def test_a_broken_or_empty_chain_is_not_sealed(ours, ws):
    ours.alter(1, lambda a, b, c: [a, c])
    with pytest.raises(surefoot.Refused, match=f"not sealed.*{SECOND}:2"):
        ours.chain.seal()
    with pytest.raises(surefoot.Refused, match="no receipts"):
        ws.chain.seal()


def test_the_environment_gives_a_key_as_a_file_or_as_text(project, home, monkeypatch):
    key = project / "key.pem"
    key.write_bytes(pem(ed25519.Ed25519PrivateKey.generate()))
    for value in (str(key), key.read_text()):
        monkeypatch.setenv("SUREFOOT_SIGNING_KEY", value)
        assert surefoot.ReceiptChain.public_key() == surefoot.ReceiptChain.public_key(key=key)
    monkeypatch.setenv("SUREFOOT_SIGNING_KEY", "a-secret-in-hex")
    with pytest.raises(surefoot.Refused, match="SUREFOOT_SIGNING_KEY") as refusal:
        surefoot.ReceiptChain.public_key()
    assert ("secret" in refusal.value.message, home.exists()) == (False, False)


def test_a_bad_key_or_seal_is_refused_with_the_cause(project, home, sealed, ours):
    pinned, bad = sealed(ours), project / "bad"
    for content, cause in [
        (pem(ec.generate_private_key(ec.SECP256R1())), "not an Ed25519 private key"),
        (pem(ed25519.Ed25519PrivateKey.generate(), b"password"), "is encrypted"),
        (bytes(100_000), "larger than"),
    ]:
        bad.write_bytes(content)
        with pytest.raises(surefoot.Refused, match=cause):
            ours.chain.seal(key=bad)
    with pytest.raises(surefoot.Refused, match="not an Ed25519 public key"):
        ours.chain.verify(**pinned | {"public_key": home / "signing-key.pem"})
    for text in ("", "[]", pinned["seal"].read_text().replace("in-toto", "other")):
        bad.write_text(text)
        with pytest.raises(surefoot.Refused, match="not a seal"):
            ours.chain.verify(**pinned | {"seal": bad})
    (home / "signing-key.pem").chmod(0o644)
    with pytest.raises(surefoot.Refused, match="chmod 600"):
        ours.chain.seal()
