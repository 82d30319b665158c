import json
import os

import pytest
from packs.building import build_pack
from packs.publishing import done, refusal

from surefoot import Refused
from surefoot.packs import skills
from surefoot.packs.pack import load


@pytest.fixture
def source(project):
    build_pack(project.root)
    project.lay({"skills/scan/bin/é.sh": "true\n"})
    (project / "skills/scan/bin/é.sh").chmod(0o755)
    done("keygen", project.root.parent / "acme.key")
    return project


def signing(source):
    return ["sign", "lint", "--root", source.root, "--key", source.root.parent / "acme.key"]


def loaded(source):
    return load(str(source / "packs/lint"), None)


def refused(source, pack=None):
    with pytest.raises(Refused) as caught:
        skills.read_checked(pack or loaded(source), str(source.root))
    return caught.value


def test_signing_pins_files_and_modes_inside_the_digest(source):
    files = {"scan": {"SKILL.md": b"Instructions for scan.\n", "bin/é.sh": b"true\n"}}
    expected = files, {("scan", "bin/é.sh")}
    assert skills.read_checked(loaded(source), str(source.root)) == (*expected, False)
    first = done(*signing(source))
    assert first["content_digest"] == f"sha256:{loaded(source).digest}"
    assert done(*signing(source)) == first
    (source / "skills/scan/bin/é.sh").chmod(0o644)
    (source / "skills/scan/SKILL.md").chmod(0o755)
    assert skills.read_checked(loaded(source), str(source.root)) == (*expected, True)
    assert done(*signing(source))["content_digest"] != first["content_digest"]


@pytest.mark.parametrize(
    ("name", "content", "word"),
    [
        ("SKILL.md", "Other orders.", "changed"),
        ("SKILL.md", None, "missing"),
        ("bin/é.sh", None, "removed"),
        ("bin/.more", "", "added"),
    ],
)
def test_a_difference_is_refused_by_name(source, name, content, word):
    done(*signing(source))
    path = source / f"skills/scan/{name}"
    path.unlink() if content is None else path.write_text(content)
    error = refused(source)
    assert (error.code, error.path) == ("skill-changed", str(path))
    assert word in error.message


def test_pins_that_were_swapped_after_the_pack_was_checked_do_not_count(source):
    done(*signing(source))
    checked = loaded(source)
    source.lay({"skills/scan/SKILL.md": "Other orders."})
    done(*signing(source))
    assert refused(source, checked).code == "bad-pack"


def test_newer_pins_are_refused(source):
    source.lay({f"packs/lint/{skills.PINS}": json.dumps({"schema_version": 2, "other": 1})})
    assert refused(source).code == "newer-format"


def test_links_are_followed_only_among_the_skills(source):
    source.lay({"skills/shared/style.md": "Be brief.", ".env": "secret"})
    (source / "skills/scan/style.md").symlink_to("../shared/style.md")
    found = skills.read_checked(loaded(source), str(source.root))
    assert found.files["scan"]["style.md"] == b"Be brief."
    (source / "skills/scan/env").symlink_to("../../.env")
    assert "leads out" in refused(source).message


@pytest.mark.parametrize("kind", ["pipe", "huge", "many"])
def test_what_cannot_be_a_skill_is_not_signed(source, kind):
    path = source / "skills/scan/odd"
    if kind == "pipe":
        os.mkfifo(path)
    else:
        path.touch()
        os.truncate(path, skills.MOST_BYTES if kind == "huge" else 0)
        for number in range(skills.MOST_ENTRIES if kind == "many" else 0):
            os.link(path, f"{path}{number}")
    assert refusal(*signing(source))["code"] == "bad-skill"
    assert skills.PINS not in loaded(source).files
