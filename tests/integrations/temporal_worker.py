"""A worker process: ADDRESS QUEUE ROLE. It polls once it has read a line.

Its workspace is the current folder. The "first" hangs after each effect, until `../go` exists.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from temporalio import activity, worker
from temporalio.client import Client

import surefoot
from surefoot.integrations.temporal import SurefootInterceptor, fenced

ADDRESS, QUEUE, ROLE = sys.argv[1:]
EFFECTS = Path("../effects")


@dataclass
class Charge:
    order: str
    by: str


def note(path, word):
    with open(path, "a") as file:
        file.write(f"{word}\n")


def hang():
    note("../hanging", activity.info().activity_type)
    while ROLE == "first" and not Path("../go").exists():
        time.sleep(0.02)


def find(order):
    return order in EFFECTS.read_text().split() and surefoot.Observed(Charge(order, "observer"))


@activity.defn
@fenced("blind")
def blind(order: str) -> Charge:
    note(EFFECTS, order)
    hang()
    return Charge(order, ROLE)


@activity.defn
@fenced("observed", observe=find)
async def observed(order: str) -> Charge:
    note(EFFECTS, order)
    await asyncio.to_thread(hang)
    return Charge(order, ROLE)


@activity.defn
@fenced("idempotent", idempotent_for=3600)
def idempotent(order: str) -> Charge:
    seen = Path("..", surefoot.current_action().idempotency_key)
    if not seen.exists():
        seen.touch()
        note(EFFECTS, order)
    hang()
    return Charge(order, ROLE)


@activity.defn
@fenced("unreported")
def unreported(order: str) -> Charge:
    note(EFFECTS, order)
    return Charge(order, ROLE)


@activity.defn
def unmarked(order: str) -> Charge:
    note(EFFECTS, order)
    hang()
    return Charge(order, ROLE)


class Outside(worker.Interceptor):
    def intercept_activity(self, next):
        return Watching(next)


class Watching(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input):
        note(f"../{ROLE}-took", activity.info().activity_type)
        result = await super().execute_activity(input)
        if input.fn is unreported:  # the journal has the result, and Temporal does not
            await asyncio.to_thread(hang)
        return result


async def main():
    client = await Client.connect(ADDRESS)
    with surefoot.Workspace(".") as workspace, ThreadPoolExecutor(20) as threads:
        workspace.reconcile()  # connects, so that the activities' short time-outs are enough
        print("ready", flush=True)
        input()
        await worker.Worker(
            client,
            task_queue=QUEUE,
            activities=[blind, observed, idempotent, unreported, unmarked],
            activity_executor=threads,
            max_concurrent_activities=20,
            interceptors=[Outside(), SurefootInterceptor(workspace)],
        ).run()


asyncio.run(main())
