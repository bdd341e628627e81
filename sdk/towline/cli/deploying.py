"""Implements `towline deploy`."""

import os
import sys
from contextlib import closing
from typing import Any

from towline.cli import loading
from towline.cli.options import Format
from towline.cli.starting import namespace_in
from towline.cli.terminal import print_data
from towline.client import deploying
from towline.client.connecting import connect
from towline.errors import InvalidWorkflow
from towline.manifest import writer
from towline.manifest.deployment import SCHEDULE, Deployment
from towline.text import say


def deploy(
    file: str,
    name: str | None,
    schedule: dict[str, Any],
    assignments: list[str],
    local: bool,
    namespace: str | None,
    context: str | None,
    output: Format | None,
) -> None:
    if schedule["timezone"] is not None and not schedule["cron"]:
        raise InvalidWorkflow("--timezone goes with --cron")
    if output and loading.is_python(file):
        _restart_with_fixed_hashes()
    with closing(loading.load_deployment(file, assignments, local)) as deployment:
        if name is not None:
            deployment.rename(name)
        if schedule["cron"]:
            deployment.add_schedule({key: value for key, value in schedule.items() if value is not None})
        if output:
            _print(deployment, namespace, output)
            return
        if not local:
            manifests = [manifest for manifest, _ in deployment.manifests()]
            namespace = namespace or deployment.target.namespace or namespace_in(file, manifests)
            context = context or deployment.target.context
        stored = deploying.deploy(connect(local=local, namespace=namespace, context=context), deployment)
    for each in stored:
        print(f"{each['kind'].lower()}/{each['metadata']['name']} deployed")
    if local and any(each["kind"] == SCHEDULE for each in stored):
        say("local schedules fire while `towline schedule serve` runs")


def _restart_with_fixed_hashes() -> None:
    """A pickle holds a set in the order of its hashes, which otherwise differs from process to process."""
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})


def _print(deployment: Deployment, namespace: str | None, output: Format) -> None:
    deployment.check({})
    manifests = deployment.printable()
    for each in manifests if namespace else ():
        each["metadata"]["namespace"] = namespace
    if output is Format.YAML:
        print(writer.dump(*manifests), end="")
    else:
        print_data({"apiVersion": "v1", "kind": "List", "items": manifests}, output)
