"""An edit through the SDK's client: `surefoot mcp` against the npm reference server. Needs npm."""

import sys
import time
from pathlib import Path
from statistics import median

from measuring import main, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from mcp_servers.clients import SUREFOOT, connect, reference

ROUNDS, EDITS_A_ROUND = 20, 25
TEXT = "".join(f"value_{number} = {number}\n" for number in range(200)) + "turn = 0\n"


async def edits(client, path, first):
    """Timed inside the client's loop, so that no trip between threads pads both figures."""
    taken = []
    for turn in range(first, first + EDITS_A_ROUND):
        change = {"oldText": f"turn = {turn}\n", "newText": f"turn = {turn + 1}\n"}
        started = time.perf_counter()
        result = await client.call_tool("edit_file", {"path": str(path), "edits": [change]})
        taken.append(time.perf_counter() - started)
        assert not result.is_error, result
    return taken


def edit(folder):
    command = reference() or sys.exit("This benchmark needs npm.")
    paths = [folder / name / "values.py" for name in ("ours", "theirs")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(TEXT)
    with connect(*SUREFOOT, paths[0].parent) as ours, connect(*command, paths[1].parent) as theirs:
        samples = [], []
        for first in range(0, ROUNDS * EDITS_A_ROUND, EDITS_A_ROUND):
            for server, path, taken in zip((ours, theirs), paths, samples, strict=True):
                server.succeed("read_text_file", path=str(path))
                taken += server.portal.call(edits, server.client, path, first)
    assert paths[0].read_text() == paths[1].read_text() != TEXT
    report("MCP edit / the reference server's", *map(median, samples), at_most=2.5)


if __name__ == "__main__":
    main(edit)
