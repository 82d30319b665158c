"""The cost of a pack's digest."""

import json
import sys
from pathlib import Path

from measuring import SUREFOOT, main, medians, peak_mib, report, report_memory, run

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/packs"))
from building import build_pack

FILES = 10_000
LINE = "line {} of file {}, as a pack's author might write it\n"


def digest(folder):
    files = {
        f"part{number // 50}/note{number}.md": "".join(LINE.format(n, number) for n in range(80))
        for number in range(FILES - 2)
    }
    pack = build_pack(folder, files=files)
    verify = (SUREFOOT, "pack", "verify", str(pack))
    paths = json.loads(run(*verify, cwd=folder))["pack"]["digest"]["files"]
    assert len(paths) == FILES
    ours, summing, start = medians(
        11,
        lambda: run(*verify, cwd=folder),
        lambda: run("sha256sum", *paths, cwd=pack),
        lambda: run(SUREFOOT, "status", cwd=folder),
    )
    print(f"sha256sum: {summing * 1000:.0f} ms; start-up, as `status`: {start * 1000:.0f} ms")
    report("verify / (sha256sum + start-up)", ours, summing + start, at_most=1.5)
    report("(verify - start-up) / sha256sum", ours - start, summing, at_most=1.5)
    report_memory("10,000-file verify", peak_mib(*verify, cwd=folder))


if __name__ == "__main__":
    main(digest)
