"""The files that one attempt fetches from URLs, and publishes to URLs."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from towline.data import archives, encoded
from towline.protocol import references, urls, wire
from towline_worker.execution.activity import ActivityFailed, Components
from towline_worker.runner.protocol import Urls
from towline_worker.storage import targets
from towline_worker.storage.sources import Copy
from towline_worker.storage.store import OnStall, TransferRejected, transfer_concurrently


def constant_urls(task: wire.DefineTask) -> Urls | None:
    """A task's URLs, or None if a runner must resolve their references."""
    found: Urls = {
        "inputs": {path: json.loads(template) for path, template in task.urls.items()},
        "publish": {name: json.loads(template) for name, template in task.publish.items()},
    }
    values = (*found["inputs"].values(), *found["publish"].values())
    return found if all(isinstance(each, str) for each in values) else None


@contextmanager
def _failing(reason: str, subject: str) -> Iterator[None]:
    try:
        yield
    except (TransferRejected, urls.BadUrl, archives.BadArchive) as error:
        raise ActivityFailed(reason, f"{subject}: {error}") from None
    except OSError as error:
        raise ActivityFailed(reason, f"{subject}: {error.strerror or type(error).__name__}") from None


class UrlFiles:
    """Its methods raise `ActivityFailed`. What they take from the cache is added to `pins`."""

    def __init__(
        self, components: Components, task: wire.DefineTask, assign: wire.Assign, given: Urls, pins: set[str]
    ) -> None:
        self._components, self._task, self._assign, self._pins = components, task, assign, pins
        self._sources, self._targets = dict(given["inputs"]), given["publish"]
        self.uploaded: dict[str, str] = {}  # the inputs that are the submitter's files, as encoded values
        self._copies: dict[str, Copy] = {}
        self._versions: dict[str, str] = {}
        for path, url in given["inputs"].items():
            with _failing("BadInput", f"the input {path!r}"):
                if url.startswith(urls.FILE):
                    self.uploaded[path] = self._versions[path] = self._local_file(self._sources.pop(path))
                else:
                    urls.check_source(url)
        for name, url in self._targets.items():  # now, and not after the task has done its work
            with _failing("BadInput", f"publish {name!r}"):
                self._check_target(url)

    def _local_file(self, url: str) -> str:
        if url not in self._task.local_files:
            raise urls.BadUrl(
                f"{urls.shown(url)} was not sent with the run; give its manifest to the `towline` command"
            )
        return self._task.local_files[url]

    def _check_target(self, url: str) -> None:
        urls.check_target(url)
        if url.startswith(urls.FILE) and not self._components.settings.watch_stdin:
            raise urls.BadUrl("file: works only in a local run; publish to a bucket")
        if url.startswith(urls.FILE) and not urls.local_path(url).startswith("/"):
            raise urls.BadUrl(f"{urls.shown(url)} comes from a reference, so its path must be absolute")

    @property
    def versions(self) -> str:
        """A digest of the versions of all inputs."""
        return encoded.digest_of(json.dumps(self._versions, sort_keys=True).encode())[:32]

    async def find_reusable(self) -> wire.Reusable | None:
        """The earlier outcome, if any, that was made from the present versions of the inputs."""

        async def look(path: str) -> None:
            with self._fetching(path):
                version = await self._components.sources.version(self._sources[path])
            if version is None:
                await self._fetch(path)
            else:
                self._versions[path] = version

        if self._assign.reusable:
            await transfer_concurrently(look, list(self._sources))
        fits = (
            each for each in self._assign.reusable if not self._versions or each.versions == self.versions
        )
        return next(fits, None)

    async def fetch(self) -> dict[str, str]:
        """The worker's copy of each input, by its path in the working directory."""
        await transfer_concurrently(self._fetch, [path for path in self._sources if path not in self._copies])
        return {path: str(copy.path) for path, copy in self._copies.items()}

    async def _fetch(self, path: str) -> None:
        reader = self._assign.dispatch, self._assign.node, self._assign.attempt
        with self._fetching(path):
            copy = await self._components.sources.fetch(self._sources[path], reader, self._pins)
        self._copies[path], self._versions[path] = copy, copy.version

    @contextmanager
    def _fetching(self, path: str) -> Iterator[None]:
        url = urls.shown(self._sources[path])
        with _failing("BadInput", f"the input {path!r} cannot be fetched from {url}"):
            yield

    async def publish(self, files: dict[str, str], scratch: Path, on_stall: OnStall) -> None:
        """`files` are the outputs as they are in the store. Directories are unpacked below `scratch`."""
        for number, name in enumerate(self._targets):
            body = json.loads(files[name])[encoded.STORED]
            url = self._target(name, is_file=body["format"] == archives.FILE)
            with _failing("BadResult", f"the output {name!r} cannot be published to {urls.shown(url)}"):
                cache, dispatch = self._components.cache, self._assign.dispatch
                source = await cache.fetch(dispatch, body["digest"], self._pins, on_stall)
                if body["format"] != archives.FILE:
                    await asyncio.to_thread(archives.unpack, source, body["format"], scratch / str(number))
                    source = scratch / str(number)
                await targets.publish(source, url, executable=body.get("executable", False))

    def _target(self, name: str, *, is_file: bool) -> str:
        url = self._targets[name]
        is_folder = url.endswith("/") or (url.startswith(urls.BUCKETS) and not urls.in_bucket(url).key)
        used = references.find(json.loads(self._task.publish[name]))
        parts = [url.removesuffix("/")]
        if self._assign.index is not None and not any(each.kind == "$item" for each in used):
            parts.append(str(self._assign.index))  # or the items would overwrite each other
        if is_file and is_folder:
            parts.append(PurePosixPath(self._task.outputs[name]).name)
        return "/".join(parts)
