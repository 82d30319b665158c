"""A recipe's standing, from its receipts alone."""

import json
import shutil
from itertools import count

import pytest
from harness.tracing import swap_of
from project import Project

import surefoot


@pytest.fixture
def sync(project, ws):
    numbers = count()

    def sync(files, recipe="api", **options):
        output = Project(project.root.parent / f"output-{next(numbers)}")
        output.lay(files)
        return ws.sync(recipe, output.root, **options)

    return sync


def standing(project):
    return surefoot.ReceiptChain(project.state / "receipts").standing("api")


def test_failures_other_recipes_and_new_sets_of_outputs_are_no_break(project, sync):
    receipts = [
        sync({"a": "1"}),
        sync({"a": "2", "b": "2"}),
        sync({"a": "3", "b": "3"}, checks=["false"]),
        sync({"b": "4"}),
    ]
    sync({"c": "1"}, recipe="other")
    receipts += [sync({"b": "4"}, on_stale="prune"), sync({"b": "4"})]
    assert [each.standing for each in receipts][1:5] == ["alive", "compensated", "refused", "alive"]
    shutil.copytree(project.state / "receipts", project / "bare")
    result = project.run("receipts", "standing", "api", "--dir=bare", "--json")
    assert (result.code, result.json["status"], result.json["receipts"]) == (0, "unbroken", 6)
    assert (result.json["standing"], result.json["receipt"]) == ("alive", receipts[-1].to_dict())
    result = project.run("receipts", "standing", "absent")
    assert (result.code, result.out) == (1, "no receipts  absent\n")


@pytest.mark.parametrize(
    ("outputs", "expected", "actual"),
    [
        ({"a": "2"}, "post_run_hash", "pre_run_hash"),
        ({"a": "2", "b": "2"}, "result_hash", "pre_state_hash"),
    ],
)
def test_a_hand_edit_is_located(project, sync, outputs, expected, actual):
    first = sync({"a": "1"})
    project.lay({"a": "by hand"})
    assert sync(outputs).standing == "refused"
    assert (standing(project).status, standing(project).standing) == ("unbroken", "refused")
    over = sync(outputs, on_edit="overwrite")
    project.lay({"a": "again"})
    sync(outputs, on_edit="overwrite")
    assert standing(project).first_break == {
        "at_index": 2,
        "receipt_id": over.id,
        "expected_pre_run_hash": first.to_dict()[expected],
        "actual_pre_run_hash": over.to_dict()[actual],
    }
    result = project.run("receipts", "standing", "api")
    assert (result.code, over.id in result.out) == (1, True)


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("undos", ["one", "two", "undone again"])
def test_an_undo_moves_the_expectation(project, ws, sync, undos, edited):
    sync({"a": "1"})
    sync({"a": "2"})
    sync({"a": "3", "b": "3"})
    undo = ws.undo()
    if undos != "one":
        undo = ws.undo(undo.id if undos == "undone again" else None)
    assert (project / "a").read_text() == {"one": "2", "two": "1", "undone again": "3"}[undos]
    if edited:
        project.lay({"a": "by hand"})
    assert sync({"a": "4", "b": "4"}, on_edit="overwrite").standing == "alive"
    assert standing(project).status == ("broken" if edited else "unbroken")


@pytest.mark.parametrize("how", ["in part", "out of turn", "parked"])
def test_what_no_receipt_has_the_hash_of_is_no_break(project, ws, sync, how):
    first = dict.fromkeys("abcdefgh", "1")  # `a` and `h` are far enough apart in the manifest
    sync(first)
    second = sync(first | {"a": "2"})
    if how == "parked":
        parked = sync(first | {"a": "3"}, checks=["echo other > a; false"])
        assert parked.standing == "compensation_failed"
        ws.resolve(parked.id, "keep", why="test")
    else:
        sync(first | {"a": "3" if how == "in part" else "2", "h": "3"})
        undo = ws.undo(paths=["a"]) if how == "in part" else ws.undo(second.id)
        assert undo.standing == "alive", undo.reason
    assert sync(first | {"a": "4"}, on_edit="overwrite").standing == "alive"
    assert standing(project).status == "unbroken"


def test_a_sync_that_recovery_settled_keeps_its_place(project, sync):
    sync({"a": "1", "b": "1"})
    output = Project(project.root.parent / "killed")
    output.lay({"a": "2", "b": "2"})
    with project.traced("sync", "api", "--from", output.root) as run:
        run.until(swap_of("b"))
    sync({"a": "3", "b": "3"})
    assert (standing(project).status, standing(project).receipts) == ("unbroken", 3)


def test_an_altered_line_gives_no_standing(project, sync):
    sync({"a": "1"}, checks=["false"])
    (path,) = (project.state / "receipts").iterdir()
    path.write_bytes(path.read_bytes().replace(b'"compensated"', b'"alive"'))
    found = standing(project)
    assert (found.status, found.standing) == ("unverified", None)
    assert (found.verification.kind, found.verification.line) == ("altered", 1)
    assert project.run("receipts", "standing", "api").code == 1


def test_ggen_igniters_receipts_follow_the_plain_rule(ggen):
    found = ggen.chain.standing("models")
    assert (found.status, found.standing, found.receipts) == ("unbroken", "compensated", 9)
    ggen.day(1).unlink()
    assert ggen.chain.standing("models").first_break == {
        "at_index": 3,
        "receipt_id": ggen.id(2, 1),
        "expected_pre_run_hash": json.loads(ggen.lines(0)[2])["post_run_hash"],
        "actual_pre_run_hash": json.loads(ggen.lines(2)[0])["pre_run_hash"],
    }
