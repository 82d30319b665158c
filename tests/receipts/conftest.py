import hashlib
import json
import shutil
import time

import pytest
from project import Project, edit, write

import surefoot

DAYS = ["2026-03-01", "2026-03-02", "2026-03-03"]
NOON = 1_772_366_400 * 10**9  # of the first


class Folder:
    """Receipt files, as somebody with an editor has them."""

    def __init__(self, path):
        self.path = path

    def day(self, index):
        return self.path / f"{DAYS[index]}.jsonl"

    def lines(self, index):
        return self.day(index).read_bytes().splitlines(keepends=True)

    def alter(self, index, how):
        self.day(index).write_bytes(b"".join(how(*self.lines(index))))

    def id(self, index, number):
        return json.loads(self.lines(index)[number - 1])["id"]

    @property
    def chain(self):
        return surefoot.ReceiptChain(self.path)

    def problem(self, **options):
        """The kind, the file's name and the line."""
        verdict = self.chain.verify(**options)
        assert not verdict.ok
        return verdict.kind, verdict.file.rpartition("/")[2], verdict.line

    @staticmethod
    def rehashed(line, without=(), **changes):
        fields = json.loads(line) | changes
        return _hashed({k: v for k, v in fields.items() if k not in ("receipt_hash", *without)})


def _encoded(fields):
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.replace("\\u001b", "\\u001B").encode()  # as Elixir's encoder has it


def _hashed(fields):
    stated = "sha256:" + hashlib.sha256(_encoded(fields)).hexdigest()
    return _encoded(fields | {"receipt_hash": stated}) + b"\n"


def _three_days(root):
    project, real = Project(root), time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        for day in range(3):
            ahead = NOON + day * 86_400 * 10**9 - real()
            patch.setattr(time, "time_ns", lambda ahead=ahead: real() + ahead)
            project.apply(write("é.txt", str(day)))
            project.apply(edit("missing", "1", "2"))
            project.apply(write("b", ""), checks=["false"])
    return project


@pytest.fixture(scope="session")
def histories(tmp_path_factory, own_environment):
    """Two workspaces, each with three receipts on each of three days."""
    return [_three_days(tmp_path_factory.mktemp("history")) for _ in range(2)]


@pytest.fixture
def ours(histories, project):
    return Folder(shutil.copytree(histories[0].state / "receipts", project / "ours"))


@pytest.fixture
def other(histories):
    return Folder(histories[1].state / "receipts")


@pytest.fixture
def in_workspace(histories, project):
    shutil.copytree(histories[0].root, project.root, dirs_exist_ok=True)
    return Folder(project.state / "receipts")


@pytest.fixture
def ggen(project):
    """A log of ggen_igniter's. Each day, the recipe `models` is kept, refused and rolled back."""
    folder = Folder(project / "ggen")
    folder.path.mkdir()
    for day, date in enumerate(DAYS):
        before, after = (f"sha256:{n:064x}" for n in (day, day + 1))
        runs = [("alive", before, after), ("refused", None, None), ("compensated", after, after)]
        lines = []
        for number, (standing, pre, post) in enumerate(runs):
            at = f"{date}T10:00:0{number}Z"
            event = {"id": "evt_1", "activity": "RECONCILIATION_STARTED", "time": at}
            event |= {"objects": [{"type": "file", "id": "/app/a.ex"}], "attributes": {"n": 1}}
            fields = {
                **dict.fromkeys(("parent_hash", "source_hash", "plan_hash", "result_hash")),
                "id": f"rcpt_{day:08x}{number:08x}",
                "schema_version": "1",
                "metadata": {},
                "recipe_key": "models",
                "standing": standing,
                "reason": "\x1b[31mé",
                "started_at": at,
                "finished_at": at,
                "files": ["/app/a.ex"],
                "pre_run_hash": pre,
                "post_run_hash": post,
                "events": [event],
                "commands": [],
            }
            lines.append(_hashed(fields))
        folder.day(day).write_bytes(b"".join(lines))
    return folder
