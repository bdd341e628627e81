"""Fan-out and chain on Temporal's development server, with its database in a file. A task is an activity."""

import asyncio
import subprocess
import uuid
from datetime import timedelta

import work
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

_PENDING = 500  # its docs advise at most this many pending activities in one workflow
_TIMEOUT = timedelta(minutes=5)


@activity.defn
async def increment(x: int) -> int:
    return x + 1


@workflow.defn
class FanOut:
    @workflow.run
    async def run(self, count: int) -> list[int]:
        slots = asyncio.Semaphore(_PENDING)

        async def call(x: int) -> int:
            async with slots:
                return await workflow.execute_activity(increment, x, start_to_close_timeout=_TIMEOUT)

        return list(await asyncio.gather(*map(call, range(count))))


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, count: int) -> int:
        last = 0
        for _ in range(count):
            last = await workflow.execute_activity(increment, last, start_to_close_timeout=_TIMEOUT)
        return last


async def main() -> None:
    # The namespaces that this runs in end the server too.
    command = ["temporal", "server", "start-dev", "--headless", "--db-filename", "temporal.db"]
    subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while subprocess.run(["temporal", "operator", "cluster", "health"], capture_output=True).returncode:
        await asyncio.sleep(0.2)
    client, loop = await Client.connect("127.0.0.1:7233"), asyncio.get_running_loop()

    def run(name: str, count: int) -> object:
        started = client.execute_workflow(name, count, id=str(uuid.uuid4()), task_queue="tasks")
        return asyncio.run_coroutine_threadsafe(started, loop).result()

    async with Worker(
        client,
        task_queue="tasks",
        workflows=[FanOut, Chain],
        activities=[increment],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await asyncio.to_thread(work.time_workflows, lambda n: run("FanOut", n), lambda n: run("Chain", n))


if __name__ == "__main__":
    asyncio.run(main())
