"""A worker with one fenced activity. It works in the current folder, where a file is the bank."""

import asyncio
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import surefoot
    from surefoot.integrations.temporal import SurefootInterceptor, fenced


def find_charge(order: str) -> surefoot.Observed | surefoot.NotObserved:
    orders = Path("charges").read_text().split()
    if order in orders:
        return surefoot.Observed(f"ch_{orders.index(order) + 1}")
    return surefoot.NotObserved()


@activity.defn
@fenced("billing.charge", key="order", observe=find_charge)
async def charge(order: str) -> str:
    with open("charges", "a") as bank:
        print(order, file=bank)
    if activity.info().attempt == 1:  # the bank has the money, and nobody has heard of it
        os.kill(os.getpid(), signal.SIGKILL)
    return f"ch_{len(Path('charges').read_text().split())}"


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, order: str) -> str:
        return await workflow.execute_activity(
            charge, order, start_to_close_timeout=timedelta(seconds=2)
        )


async def main(address: str, queue: str) -> None:
    with surefoot.Workspace(".") as workspace:
        await Worker(
            await Client.connect(address),
            task_queue=queue,
            workflows=[Checkout],
            activities=[charge],
            interceptors=[SurefootInterceptor(workspace)],
            max_cached_workflows=0,  # or Temporal would first wait for the dead worker
        ).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
