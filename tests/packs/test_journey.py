"""Citadel's record of a run. Every hash is worked out again here, from the files."""

import json
from hashlib import sha256

import pytest
from harness.tracing import Traced
from packs.building import build_pack, step

RUN = ".planning/operations/run-1"
START, END = "2026-03-01T09:00:00.000Z", "2026-03-01T10:00:00.000Z"
HASH = "sha256:" + "a" * 64


def hashed(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return "sha256:" + sha256(text.encode()).hexdigest()


def item(step_id, status="passed", digest=HASH):
    return {
        "step_id": step_id,
        "status": status,
        "evidence_type": "test",
        "artifact_digest": digest,
    }


def journey(project, verb, *arguments):
    command = ("pack", "journey", verb, "--run-id", "run-1", *arguments)
    return Traced(project.root, *command, calls=()).finish()


def start(project, *arguments, **fields):
    build_pack(project.root, **{"steps": [step("b", "a"), step("a")], **fields})
    terms = ("--pack", "packs/lint", "--runtime", "codex", "--created-at", START)
    return journey(project, "start", *terms, *arguments)


def complete(project, *items, at=END):
    (path := project.root.parent / "evidence.json").write_text(json.dumps(items))
    return journey(project, "complete", "--evidence", path, "--completed-at", at)


def test_a_journey_from_start_to_receipt(project):
    def read(path):
        return json.loads((project / path).read_text())

    assert start(project).json == {"run_id": "run-1", "status": "running", "receipt_id": None}
    workflow, manifest = read("packs/lint/workflow.json"), read("packs/lint/citadel.pack.json")
    operation = read(f"{RUN}/operation.json")
    assert operation == {
        "protocol_version": "0.1",
        "kind": "operation_spec",
        "operation_id": "operation-lint",
        "title": manifest["description"],
        "objective_digest": hashed({"pack": "acme/lint", "version": "1.0.0", "workflow": workflow}),
        "step_ids": ["b", "a"],
        "policy_digests": [hashed(manifest["permissions"])],
        "created_at": START,
    }
    described = project.run("pack", "inspect", "lint").json
    assert read(f"{RUN}/pack.json")["pack_digest"] == described["digest"]

    result = complete(project, item("a", "failed"), item("b"), item("a"), item("else", "odd"))

    assert (result.code, result.json["status"]) == (0, "passed")
    run, evidence = read(f"{RUN}/run.json"), read(f"{RUN}/evidence.json")
    assert (run["spec_digest"], run["completed_at"]) == (hashed(operation), END)
    assert run["step_attempt_ids"] == ["attempt-b-1", "attempt-a-2"]
    assert evidence[1]["evidence_id"] == "evidence-a-2"
    assert evidence[1]["subject_digest"] == hashed(
        {"operation_id": "operation-lint", "step_id": "a"}
    )
    envelope = read(path := f".planning/receipts/{result.json['receipt_id']}.json")
    receipt = envelope["receipt"]
    assert (envelope["receipt_digest"], envelope["signature"]) == (hashed(receipt), None)
    assert (receipt["run_digest"], receipt["operation_digest"]) == (hashed(run), hashed(operation))
    assert receipt["evidence_digests"] == sorted(map(hashed, evidence))
    assert receipt.pop("receipt_id") == f"receipt-{hashed(receipt)[7:31]}"
    assert path in (project / ".planning/handoffs/run-1.md").read_text()
    assert "complete already" in complete(project, item("a")).err


@pytest.mark.parametrize(
    ("items", "status"),
    [
        ([item("a", "blocked"), item("b", "failed")], "failed"),
        ([item("a", "blocked")], "blocked"),
        ([item("a")], "unknown"),
    ],
)
def test_the_worst_step_decides_and_is_no_success(project, items, status):
    start(project)
    result = complete(project, *items)
    assert (result.code, result.json["status"]) == (1, status)
    for each in json.loads((project / RUN / "evidence.json").read_text()):
        assert each["artifact_digest"] == (HASH if each["status"] == "passed" else None)


def test_a_run_is_completed_only_as_it_was_started(project):
    assert "journey start" in complete(project).err
    start(project)
    before = project.tree()
    early, bare = (
        complete(project, at="2026-01-01T00:00:00.000Z"),
        complete(project, item("a", digest=None)),
    )
    assert (early.code, bare.code, project.tree()) == (3, 3, before)
    assert "`started_at`" in early.err and "`artifact_digest`" in bare.err
    project.lay({f"{RUN}/operation.json": before[f"{RUN}/operation.json"].replace('"b",', "")})
    assert "`spec_digest`" in complete(project, item("a")).err


@pytest.mark.parametrize(
    ("arguments", "fields", "code", "said"),
    [
        (("--run-id", "../x"), {}, 2, "--run-id"),
        (("--created-at", "2026-02-30T00:00:00.000Z"), {}, 2, "a real time"),
        ((), {"runtimes": ["claude-code"]}, 3, "`runtimes`"),
        ((), {"description": "two\nlines"}, 3, "`description`"),
        ((), {"steps": [step("1st")]}, 3, "`step_ids[0]`"),
    ],
)
def test_what_a_journey_cannot_record(project, arguments, fields, code, said):
    result = start(project, *arguments, **fields)
    assert (result.code, result.out) == (code, "") and said in result.err
    assert not (project / ".planning").exists()
