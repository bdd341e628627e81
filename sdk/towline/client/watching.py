"""Reads a Kubernetes watch in a thread, so that the caller can time out while no event arrives."""

import json
import queue
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager, suppress

from urllib3 import BaseHTTPResponse

from towline.client.backend import Json


def events(
    request: AbstractContextManager[BaseHTTPResponse], seconds: float
) -> Generator[Json | None, None, None]:
    """The events until the API server ends the watch, and None whenever there was none for `seconds`."""
    arrived: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
    opened: list[BaseHTTPResponse] = []
    stopped = threading.Event()

    def read() -> None:
        try:
            with request as response:
                opened.append(response)
                for line in filter(None, map(bytes.strip, () if stopped.is_set() else response)):
                    arrived.put(line)
            arrived.put(b"")
        except Exception as error:  # the caller raises it
            arrived.put(error)

    threading.Thread(target=read, name="towline-watch", daemon=True).start()
    try:
        while True:
            try:
                line = arrived.get(timeout=seconds)
            except queue.Empty:
                yield None
                continue
            if isinstance(line, Exception):
                raise line
            if not line:
                return
            yield json.loads(line)
    finally:
        stopped.set()
        for response in opened:
            with suppress(OSError, RuntimeError, ValueError):  # it has ended already
                response.shutdown()
