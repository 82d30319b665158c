"""Source trees with packs in them. Import it as `packs.building`."""

import json


def step(id, *depends_on, skill="scan"):
    return {"id": id, "skill": skill, "purpose": f"Do {id}.", "depends_on": list(depends_on)}


def build_pack(root, name="lint", *, folder=None, steps=None, files=None, **fields):
    """Writes `root/packs/NAME` and its skills, and returns that folder.

    `fields` replace the manifest's, and one that is None is left out."""
    steps = [step("scan")] if steps is None else steps
    publisher = fields.get("publisher") or {"id": "acme", "name": "Acme"}
    manifest = {
        "schema_version": 1,
        "id": f"{publisher['id']}/{name}",
        "name": name,
        "version": "1.0.0",
        "description": "Look for slips.",
        "publisher": publisher,
        "skills": sorted({each["skill"] for each in steps}) or ["scan"],
        "dependencies": [],
        "permissions": {"filesystem": "read-only", "network": "none", "external_actions": "none"},
        "capabilities": ["workspace"],
        "runtimes": ["claude-code", "codex"],
        "entry_workflow": "workflow.json",
        "artifacts": ["report.txt"],
        "verification": [{"id": "report", "command": "test -s report.txt", "required": True}],
        "stopping_conditions": ["verified", "failed"],
    }
    manifest = {key: value for key, value in (manifest | fields).items() if value is not None}
    workflow = {"schema_version": 1, "id": "main", "description": "The steps.", "steps": steps}
    pack = root / "packs" / (folder or name)
    _write(pack / "citadel.pack.json", json.dumps(manifest, indent=2))
    _write(pack / "workflow.json", json.dumps(workflow, indent=2))
    for path, content in (files or {}).items():
        _write(pack / path, content)
    for skill in manifest.get("skills", ()):
        if not (path := root / f"skills/{skill}/SKILL.md").exists():
            _write(path, f"Instructions for {skill}.\n")
    return pack


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
