"""The process of `towline debug`: it runs one task as a runner does, and opens pdb where that raises.

`towline.client.debugging` starts it with a directory, whose file `messages` defines and assigns the task, and
a socket on which it answers a runner's questions. Nothing is stored or published.
"""

import asyncio
import faulthandler
import io
import json
import os
import pdb
import sys
from pathlib import Path
from types import TracebackType
from typing import NoReturn

import msgspec

from towline import context
from towline.client import previews
from towline.data import encoded
from towline.protocol import references, urls, wire
from towline.text import say
from towline_worker.runner import failures
from towline_worker.runner.channel import Channel
from towline_worker.runner.protocol import Done, Order, OwnerInfo
from towline_worker.runner.serving import Server

_FAILED, _CANNOT_START = 1, 2


class _Debugger(Server):
    """A runner that is given its orders directly."""

    def carry_out(self, order: Order) -> Done:
        self._channel.working = True
        done = self._run(order)
        if "failure" in done:
            self._process_state.flush()
            os._exit(_CANNOT_START if done["failure"]["reason"] == "BadInput" else _FAILED)
        return done

    def _note_failure(self, error: BaseException, order: Order, done: Done) -> None:
        super()._note_failure(error, order, done)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        failure = done["failure"]
        say(failure["traceback"].rstrip() if failure["traceback"] else failure["message"])
        if self._channel.forked:
            return
        if isinstance(error, KeyboardInterrupt) and isinstance(error.__context__, asyncio.CancelledError):
            error = error.__context__  # asyncio answers Ctrl-C by cancelling the coroutine where it waits
        if failure["traceback"] and (traceback := _from_users_code(error.__traceback__)):
            debugger = pdb.Pdb(readrc=True)
            debugger.reset()
            debugger.interaction(None, traceback)
        elif failure["reason"] in ("CommandFailed", "MissingOutput") and sys.stdin.isatty():
            say("this shell is in the task's directory, which is removed when you leave it")
            os.spawnlp(os.P_WAIT, shell := os.environ.get("SHELL") or "sh", shell)


def _from_users_code(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_code.co_filename.startswith(failures.OUR_FILES):
        traceback = traceback.tb_next
    return traceback


def _refuse(message: str) -> NoReturn:
    say(f"error: {message}")
    sys.exit(_CANNOT_START)


def _secrets(task: wire.DefineTask) -> dict[str, str]:
    """From this machine's environment, as in a local run: the cluster's Secrets are never read."""
    found = {}
    for variable, template in task.env.items():
        for each in (each for each in references.find(json.loads(template)) if each.kind == "$secret"):
            if (key := each.target.partition("/")[2]) not in os.environ:
                _refuse(f"env {variable} needs the secret {each.target}; set the variable {key} to its value")
            found[each.target] = os.environ[key]
    return found


def _owner(dispatch: wire.DefineDispatch, folder: Path) -> OwnerInfo:
    code, directory = dispatch.code, None
    if code.bundle_data:
        from towline_worker.storage import bundles

        bundles.extract(io.BytesIO(code.bundle_data), directory := folder / "code")
    return {
        "dispatch": dispatch.dispatch,
        "trace": "",
        "sampled": False,
        "tracing": None,
        "name": dispatch.name,
        "namespace": dispatch.namespace,
        "scheduled_time": dispatch.scheduled_time,
        "worker": "debug",
        "host": os.uname().nodename,
        "local_store": False,
        "parameters": dispatch.parameters,
        "code": {
            "id": code.id,
            "source": code.source,
            "directory": str(directory) if directory else None,
            "functions": code.functions,
            "problem": None,
        },
    }


async def _download(url: str, target: Path) -> None:
    import aiohttp

    from towline_worker.storage import buckets, https, sources

    async def download_once() -> None:
        if url.startswith(urls.HTTPS):
            untimed = aiohttp.ClientTimeout(total=None, sock_connect=5)
            async with aiohttp.ClientSession(
                timeout=untimed, auto_decompress=False, skip_auto_headers=["Accept-Encoding"], trust_env=True
            ) as session:
                await https.download(session, url, target, None)
        else:
            await buckets.download(await buckets.find(url), target)

    await sources.retry_briefly(download_once)


def _fetch_urls(task: wire.DefineTask, inputs: dict[str, str], folder: Path) -> Order:
    from towline_worker.storage.store import TransferRejected

    order: Order = {"fetched": {}, "uploaded": {}}
    for number, (path, url) in enumerate(inputs.items()):
        try:
            if url in task.local_files:
                order["uploaded"][path] = task.local_files[url]
            else:
                urls.check_source(url)
                asyncio.run(_download(url, target := folder / f"input-{number}"))
                order["fetched"][path] = str(target)
        except (TransferRejected, urls.BadUrl) as error:
            _refuse(f"the input {path!r} cannot be fetched from {urls.shown(url)}: {error}")
    return order


def main(folder: Path, channel: Channel) -> None:
    dispatch, task, assign = wire.decode_to_worker((folder / "messages").read_bytes())
    assert isinstance(dispatch, wire.DefineDispatch) and isinstance(task, wire.DefineTask)
    faulthandler.enable()
    context.serve_counters(channel.count)
    runner = _Debugger(channel, None)
    order: Order = {
        "owner": _owner(dispatch, folder),
        "task": msgspec.to_builtins(task),
        "assign": msgspec.to_builtins(assign),
        "secrets": _secrets(task),
        "directory": str(folder / "work"),
        "outbox": str(folder / "results"),
    }
    if task.urls:
        found = runner.carry_out(order | {"resolve_urls": True})["result"]
        order |= _fetch_urls(task, json.loads(found)["inputs"], folder)
    if task.env:  # before any module is imported
        order["environment"] = runner.carry_out(order | {"resolve_env": True})["result"]
    if steps := [msgspec.to_builtins(each.invocation) for each in dispatch.setup]:
        runner.carry_out(order | {"steps": steps, "directory": str(folder / "setup")})
    done = runner.carry_out(order)
    result = previews.as_literal(previews.of_value(done.get("result", encoded.NULL)))
    say(f"it succeeded here, and returned {'a workflow, which is not run' if 'child' in done else result}")
    os._exit(0)  # a thread that the task has left must not keep the process


if __name__ == "__main__":
    descriptor, directory = int(sys.argv.pop()), Path(sys.argv.pop()).resolve()
    main(directory, Channel(descriptor))
