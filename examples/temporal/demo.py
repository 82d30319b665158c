"""A worker is killed during a charge. Temporal retries on another, which does not charge again.

Start `temporal server start-dev` first, or set TEMPORAL_ADDRESS.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from temporalio.client import Client


async def main(folder: Path) -> None:
    address, name = os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"), folder.name
    worker = [sys.executable, Path(__file__).resolve().with_name("checkout.py"), address, name]
    # A journal and a key of the demo's own.
    env = {key: value for key, value in os.environ.items() if not key.startswith("SUREFOOT_")}
    env["SUREFOOT_HOME"] = str(folder / "home")
    (work := folder / "work").mkdir()

    client = await Client.connect(address)
    checkout = await client.start_workflow("Checkout", "order-17", id=name, task_queue=name)
    subprocess.run(worker, cwd=work, env=env)
    print("The first worker was killed after the bank took the charge.")
    with subprocess.Popen(worker, cwd=work, env=env) as second:
        try:
            result = await checkout.result()
        finally:
            second.terminate()
    charges = (work / "charges").read_text().split()
    print(f"The workflow got {result}. Charges: {len(charges)}")


with tempfile.TemporaryDirectory(prefix="surefoot-") as temporary:
    asyncio.run(main(Path(temporary)))
