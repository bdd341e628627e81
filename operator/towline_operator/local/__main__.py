"""`python -m towline_operator.local UID`: the engine of a local run. `towline.local.home` starts it."""

import gc
import importlib
import json
import logging
import os
import sys

from towline_operator.local.environment import skip_pydantic_plugins

# Imported before the fork, so that it is done once.
_SHARED_WITH_THE_WORKER = (
    "tenacity",
    "towline.protocol.wire",
    "towline.store.layout",
    "towline.telemetry.otel",
)


def _import_aiohttp() -> None:
    """Import aiohttp without its loading the system's CA certificates, which is slow and not needed here."""
    before = dict(os.environ)
    os.environ["SSL_CERT_FILE"] = os.devnull
    import aiohttp  # noqa: F401

    del os.environ["SSL_CERT_FILE"]
    os.environ.update(before)


def main() -> None:
    gc.disable()  # imports create almost no garbage, and collections would slow them
    skip_pydantic_plugins()
    _import_aiohttp()
    import uvloop

    for name in _SHARED_WITH_THE_WORKER:
        importlib.import_module(name)
    from towline_operator.local.prefork import PreforkedWorker

    preforked = PreforkedWorker() if sys.platform == "linux" else None

    from towline.local.home import Home
    from towline_operator.local.pools import Sizing
    from towline_operator.local.shell import LocalShell

    gc.enable()
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")

    async def run(uid: str = sys.argv[1], ready: int | None = None, **sizing: int | None) -> bool:
        return await LocalShell(Home(), uid, Sizing(**sizing), preforked=preforked, ready=ready).run()

    line = sys.stdin.buffer.readline()
    gave_up = line and not uvloop.run(run(**json.loads(line)))
    # Skip the slow interpreter shutdown, which the client would wait for.
    os._exit(os.EX_IOERR if gave_up else 0)


if __name__ == "__main__":
    main()
