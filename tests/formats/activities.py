"""A Temporal activity whose ids are the same in every release, as no server's would be."""

import asyncio
from dataclasses import replace

from temporalio import worker
from temporalio.testing import ActivityEnvironment

from surefoot.integrations.temporal import SurefootInterceptor, fenced


class _Calling(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input):
        return await input.fn(*input.args)


def ship(workspace, provider, order, run):
    @fenced("ship")
    async def activity(order: str) -> str:
        return provider.do(order)

    environment = ActivityEnvironment()
    ids = {"namespace": "shop", "workflow_id": order, "workflow_run_id": run, "activity_id": "1"}
    environment.info = replace(environment.info, **ids)
    inbound = SurefootInterceptor(workspace).intercept_activity(_Calling(None))
    call = worker.ExecuteActivityInput(activity, [order], None, {})
    return asyncio.run(environment.run(inbound.execute_activity, call))
