"""`pack registry verify`, on registries that our own commands made and somebody then altered."""

import json
import shutil
from base64 import b64decode, b64encode
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from packs.building import build_pack
from packs.publishing import Registry, done, public, refusal


@pytest.fixture
def registry(project):
    registry = Registry(project.root.parent / "registry")
    for name in ("a", "a-b"):
        build_pack(project.root, name)
    registry.publish(project.root, "a", "a-b")
    return registry


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def alter(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def signed_again(registry):
    """As a careless operator would, with another tool."""
    key = serialization.load_pem_private_key(registry.key.read_bytes(), None)

    def sign(file):
        file["index_digest"] = f"sha256:{sha256(canonical(file['index'])).hexdigest()}"
        file["signature"]["signature_base64"] = b64encode(
            key.sign(canonical(file["index"]))
        ).decode()

    alter(registry.path, sign)


def statuses(registry):
    verdict = registry.verdict()
    return verdict["status"], [each["reason_code"] for each in verdict["entries"]]


def test_what_we_sign_is_what_the_format_says(project, registry):
    file = json.loads(registry.path.read_text())
    registry_key, publisher_key = (
        serialization.load_pem_public_key(public(key).read_bytes())
        for key in (registry.key, registry.publisher_key)
    )
    registry_key.verify(b64decode(file["signature"]["signature_base64"]), canonical(file["index"]))
    digest = f"sha256:{sha256(canonical(file['index'])).hexdigest()}"
    for entry in file["index"]["entries"]:
        publisher_key.verify(b64decode(entry.pop("publisher_signature_base64")), canonical(entry))
    result = project.run("pack", "registry", "inspect", *registry.flags)
    passed = {"version": "1.0.0", "status": "verified", "reason_code": "SIGNATURES_VERIFIED"}
    assert result.out.startswith('{\n  "status"')
    assert (result.code, file["index_digest"]) == (0, digest)
    assert result.json == {
        "status": "verified",
        "reason_code": "REGISTRY_VERIFIED",
        "errors": [],
        "index_digest": digest,
        "registry_id": "main",
        "entries": [{"pack_id": name, **passed} for name in ("acme/a-b", "acme/a")],
    }


def test_faults_of_the_whole_file(registry):
    whole = registry.path.read_bytes()
    for change, named in [
        (lambda f: f["index"].update(registry_id="other"), "`index_digest`"),
        (lambda f: f["index"]["entries"].reverse(), "acme/a-b@1.0.0 before acme/a@1.0.0"),
        (lambda f: f["index"]["entries"].append(f["index"]["entries"][1]), "twice"),
        (lambda f: f["index"]["entries"][1].update(publisher_id="x"), "index.entries[1]"),
        (lambda f: f["index"].update(generated_at="2026-02-30T00:00:00.000Z"), "generated_at"),
        (lambda f: f["signature"].update(public_key="x"), "signature.public_key"),
        (lambda f: f["signature"].update(signature_base64="AA"), "base64"),
        (lambda f: f.update(schema_version=True), "schema_version"),
    ]:
        alter(registry.path, change)
        verdict = registry.verdict()
        assert verdict["reason_code"] == "INVALID_REGISTRY_ENVELOPE"
        assert named in verdict["errors"][0]
        registry.path.write_bytes(whole)
    alter(registry.path, lambda f: f["index"].update(schema_version=1.0))
    assert registry.verdict()["status"] == "verified"
    alter(registry.path, lambda f: f["signature"].update(signature_base64=""))
    assert list(registry.verdict().values()) == ["invalid", "REGISTRY_SIGNATURE_INVALID", []]
    alter(registry.path, lambda f: f["signature"].update(key_id="other"))
    assert list(registry.verdict().values()) == ["unknown", "REGISTRY_SIGNER_NOT_TRUSTED", []]


def test_entries_are_judged_by_pin_then_signature_then_revocation(registry):
    registry.revoke("acme/a@1.0.0", "BY_VERSION")
    assert statuses(registry) == ("invalid", ["SIGNATURES_VERIFIED", "BY_VERSION"])
    registry.revoke("acme", "BY_PUBLISHER")
    assert statuses(registry) == ("invalid", ["BY_PUBLISHER", "BY_PUBLISHER"])
    registry.revoke("acme/a", "BY_PACK")
    assert statuses(registry) == ("invalid", ["BY_PUBLISHER", "BY_PACK"])
    other = f"sha256:{'0' * 64}"
    alter(registry.path, lambda f: f["index"]["entries"][0].update(content_digest=other))
    signed_again(registry)
    assert statuses(registry) == ("invalid", ["PUBLISHER_SIGNATURE_INVALID", "BY_PACK"])
    key_id = json.loads(registry.trust.read_text())["publishers"][0]["key_id"]
    done("registry", "unpin", "acme", key_id, "--trust-roots", registry.trust)
    assert statuses(registry) == ("unknown", ["PUBLISHER_NOT_PINNED_FOR_PACK"] * 2)
    registry.pin(registry.publisher_key, "--pack", "acme/a")
    assert statuses(registry) == ("invalid", ["PUBLISHER_NOT_PINNED_FOR_PACK", "BY_PACK"])


def test_trust_must_lie_apart_from_the_registry_and_behind_no_link(registry):
    def fault(trust=registry.trust):
        error = refusal("registry", "verify", "--registry", registry.path, "--trust-roots", trust)
        assert error["code"] == "bad-trust"
        return error["message"]

    def name_key(path):
        alter(registry.trust, lambda f: f["registry"].update(public_key_path=path))

    (registry.folder / "link.json").symlink_to("trust.json")
    assert "symbolic link" in fault(registry.folder / "link.json")
    assert "registry's folder" in fault(shutil.copy(registry.trust, registry.path.parent))
    shutil.copy(public(registry.key), registry.path.parent)
    (registry.folder / "linked").symlink_to(".")
    for path, cause in [
        ("public/registry.pub.pem", "registry's folder"),
        ("linked/registry.pub.pem", "symbolic link"),
        ("absent.pem", "not a file"),
        ("../registry/registry.pub.pem", "'..'"),
    ]:
        name_key(path)
        assert "registry.public_key_path" in fault()
        assert cause in fault()


def test_a_key_of_another_kind_is_an_error_only_in_use(registry):
    spare = registry.pin(registry.keygen("spare"), "--pack", "acme/a")["publishers"]
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    other = X25519PrivateKey.generate().public_key().public_bytes(*form)
    (registry.folder / spare[1]["public_key_path"]).write_bytes(other)
    assert registry.verdict()["status"] == "verified"
    (registry.folder / spare[0]["public_key_path"]).write_bytes(other)
    assert refusal("registry", "verify", *registry.flags)["code"] == "bad-key"


def test_what_is_no_registry_is_an_error(registry):
    for content in (b"", b"[]", b"{}", b"\xef\xbb\xbf" + registry.path.read_bytes()):
        registry.path.write_bytes(content)
        error = refusal("registry", "verify", *registry.flags)
        assert (error["code"], error["path"]) == ("bad-registry", str(registry.path))
