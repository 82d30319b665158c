"""`sync` under faults: the outputs are whole, and the manifest is with them."""

from dataclasses import dataclass

from harness import checking
from harness.checking import differences

MANIFEST = "surefoot-manifest.jsonl"
OLD = {"same.txt": "same\n", "changed.txt": "old\n", "d/dropped.txt": "dropped\n"}
NEW = {"same.txt": "same\n", "changed.txt": "new\n", "n/added.txt": "added\n"}


@dataclass(frozen=True)
class SyncScenario:
    flags: tuple
    after: dict | None
    may_park: bool = False
    in_depth: bool = False

    def arrange(self, bench):
        bench.create({})
        for name, files in (("old", OLD), ("new", NEW)):
            for path, text in files.items():
                (bench.folder / name / path).parent.mkdir(parents=True, exist_ok=True)
                (bench.folder / name / path).write_text(text)
        bench.after_laying()
        assert bench.run("sync", "api", "--from", bench.folder / "old").code == 0
        return SyncTrial(self, bench)


class SyncTrial:
    def __init__(self, scenario, bench):
        self.scenario = scenario
        self.bench = bench
        self._sync = ("sync", "api", "--from", bench.folder / "new", "--on-stale", "prune")
        self.arguments = (*self._sync, *scenario.flags)
        self.before = bench.tree()
        self.earlier = checking.read_receipts(bench)

    def check(self, results, *, may_park=False, ignoring=()):
        bench = self.bench
        receipts, left = checking.recover(bench, results)
        assert receipts[: len(self.earlier)] == self.earlier, "an earlier receipt is lost"
        new = receipts[len(self.earlier) :]
        sync, advances = new[:1], new[1:]
        assert {each["operation"] for each in advances} <= {"manifest"}, advances
        if left:
            assert may_park or self.scenario.may_park, f"parked with no cause: {left}"
            assert bench.run("resolve", left[0]["id"], "--finish", "--why", "test").code == 0
            assert bench.run(*self._sync, "--dry-run").code == 0, "finished, yet out of date"
            return "parked"
        if not sync or sync[0]["standing"] != "alive":
            assert not advances, "the manifest advanced without a kept sync"
            self._require(self.before, "not kept")
            return "before"
        assert self.scenario.after is not None, "a sync that failed its build stayed"
        assert [each["standing"] for each in advances].count("alive") == 1, advances
        self._require({**self.scenario.after, MANIFEST: bench.tree().get(MANIFEST)}, "kept")
        assert sync[0]["result_hash"] == checking.hash_on_disk(bench, NEW)
        assert bench.run(*self._sync, "--dry-run").code == 0, "kept, but the manifest is behind"
        assert bench.run("undo").code == 0
        self._require(self.before, "undone")
        return "after"

    def _require(self, wanted, standing):
        assert not (wrong := differences(self.bench.tree(), wanted)), f"{standing}, but {wrong}"


RECIPE_SCENARIOS = {
    "sync": SyncScenario((), NEW, in_depth=True),
    "sync-broken": SyncScenario(("--build", "false"), None),
    "sync-formatted": SyncScenario(
        ("--after", "sed -i s/new/NEW/ changed.txt"), {**NEW, "changed.txt": "NEW\n"}, may_park=True
    ),
}
