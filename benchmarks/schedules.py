"""How soon a schedule's run starts, and what 1,000 idle schedules cost, on the cluster of the kubeconfig.

tests/e2e/on-cluster .venv/bin/python -m benchmarks.schedules
"""

import time
from datetime import datetime

from tests.e2e.kubectl import fresh_namespace, resource, wait_until

IDLE, INSTANTS = 1000, 2


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def main():
    with fresh_namespace() as kubectl:
        kubectl.pool(minWorkers=1)
        dispatch = {"tasks": [{"name": "work", "command": ["true"]}]}
        idle = [
            resource("DispatchSchedule", f"idle-{number}", {"cron": "0 0 29 2 *", "dispatch": dispatch})
            for number in range(IDLE)
        ]
        kubectl("create", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": idle})
        wait_until(lambda: all("status" in each for each in kubectl.items("dps")), "the statuses", interval=2)
        wait_until(lambda: kubectl.status("workerpool", "default").get("ready"), "a worker")

        def versions():
            return {each["metadata"]["resourceVersion"] for each in kubectl.items("dps")}

        before, began = versions(), time.time()
        kubectl.create(resource("DispatchSchedule", "due", {"cron": "* * * * *", "dispatch": dispatch}))
        time.sleep(60 * INSTANTS - time.time() % 60 + 3)  # polling would compete for the CPU
        for run in kubectl.items("dispatches"):
            name, instant = run["metadata"]["name"], seconds(run["spec"]["scheduledTime"])
            run_start = seconds(kubectl.finished(name)["startedAt"]) - instant
            task_start = seconds(kubectl.nodes(name)["work"]["startedAt"]) - instant
            print(f"{name}: the run started after {run_start:.3f} s, and its task after {task_start:.3f} s")
        print(
            f"{len(before - versions())} of {IDLE} idle schedules were written in {time.time() - began:.0f} s"
        )
        kubectl(
            "delete", "--raw", f"/apis/towline.dev/v1alpha1/namespaces/{kubectl.namespace}/dispatchschedules"
        )


if __name__ == "__main__":
    main()
