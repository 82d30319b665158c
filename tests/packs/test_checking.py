"""The commands that only read: list, inspect, verify and certify."""

from packs.building import build_pack


def pack(project, *arguments):
    return project.run("pack", *arguments)


def test_list_and_inspect_describe_a_pack_and_keep_its_text_inert(project):
    description = "Café \x1b[2J\x9b\u202e"
    folder = build_pack(project.root, description=description)
    listed, inspected = pack(project, "list"), pack(project, "inspect", "lint", "--force")
    assert '\n  "description": "Café \\u001b[2J\\u009b\\u202e",\n' in inspected.out
    described = inspected.json
    assert (described.pop("root"), described["description"]) == (str(folder), description)
    assert described["digest"]["files"] == ["citadel.pack.json", "workflow.json"]
    assert listed.json == {"schema_version": 1, "packs": [described | {"path": "packs/lint"}]}


def test_a_failed_check_exits_with_1_and_no_pack_with_3(project):
    build_pack(project / "tree", runtimes=["codex"])
    build_pack(project / "broken", version="1")
    passed = pack(project, "verify", "lint", "--root", "tree", "--runtime", "codex")
    assert (passed.code, passed.json["status"], passed.json["errors"]) == (0, "passed", [])
    failed = pack(project, "verify", "packs/lint", "--root", "broken")
    assert (failed.code, list(failed.json)) == (1, ["status", "checks", "errors"])
    assert "citadel.pack.json: `version`" in failed.json["errors"][0]
    absent = pack(project, "verify", "none", "--root", "tree")
    assert (absent.code, absent.out) == (3, "") and "acme/lint" in absent.err


def test_certify_runs_nothing_and_ignores_a_digest(project):
    build_pack(project.root, verification=[{"id": "v", "command": "touch ran", "required": True}])
    before = project.tree()
    result = pack(project, "certify", "lint", "--digest", "wrong")
    assert (result.code, result.json["status"]) == (1, "unknown")
    assert [check["checked"] for check in result.json["checks"]] == [True, True, False]
    assert project.tree() == before and not project.state.exists()
