"""Apart from the activities, since Temporal's sandbox imports this again for every run."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy


@workflow.defn
class Calls:
    """Makes the same call once or more, and returns the results as they arrived."""

    @workflow.run
    async def run(self, name: str, arguments: list, options: dict) -> list:
        retries = RetryPolicy(
            timedelta(seconds=0.05), 1, non_retryable_error_types=options.get("final")
        )
        terms = {
            "args": arguments,
            "retry_policy": retries,
            "start_to_close_timeout": timedelta(seconds=options.get("timeout", 30)),
        }
        execute = workflow.execute_local_activity
        if not options.get("local"):
            execute = workflow.execute_activity
            terms |= {
                "task_queue": options.get("queue"),
                "heartbeat_timeout": timedelta(seconds=options.get("heartbeat", 0)),
                "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            }
        return [await execute(name, **terms) for _ in range(options.get("times", 1))]
