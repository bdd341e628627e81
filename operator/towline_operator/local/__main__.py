"""`python -m towline_operator.local UID`: the engine of a local run, as the client starts it."""

import argparse
import logging

import uvloop

from towline.home import Home
from towline_operator.local.pools import Sizing
from towline_operator.local.shell import LocalShell


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uid")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--slots", type=int)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")
    await LocalShell(Home(), arguments.uid, Sizing(arguments.workers, arguments.slots)).run()


if __name__ == "__main__":
    uvloop.run(main())
