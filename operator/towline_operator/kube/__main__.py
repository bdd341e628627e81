"""Runs the operator in a pod: `python -m towline_operator.kube`."""

import logging
import os
import sys

import uvloop
from pydantic import ValidationError

from towline_operator.kube import logs
from towline_operator.kube.service import serve
from towline_operator.kube.settings import Settings


def main() -> None:
    try:
        settings = Settings.read(os.environ)
    except ValidationError as invalid:
        sys.exit("\n".join(f"TOWLINE_{str(e['loc'][0]).upper()}: {e['msg']}" for e in invalid.errors()))
    logs.configure(settings.log_level)
    # `uvloop.run` would wait for kopf's tasks to end, and so delay the next leader.
    status = uvloop.new_event_loop().run_until_complete(serve(settings))
    logging.shutdown()
    os._exit(status)


if __name__ == "__main__":
    main()
