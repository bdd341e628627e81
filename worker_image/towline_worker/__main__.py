"""`python -m towline_worker` runs the agent. `towline.protocol.wire` lists its environment variables."""

import logging
import os
import signal
import sys


def main() -> int:
    # PID 1 ignores signals that have no handler, so one is installed before the slow imports.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from towline_worker.image import foreign

    environment = dict(os.environ)
    if root := foreign.runtime_root():
        foreign.isolate_openssl(root)

    import uvloop

    from towline_worker.agent.main import make_directory, serve
    from towline_worker.settings import BadSettings, read_settings

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        settings = read_settings(environment, root)
        directory = make_directory(settings)
    except (BadSettings, OSError) as error:
        hint = "; TOWLINE_SCRATCH must name a writable directory" if isinstance(error, OSError) else ""
        print(f"The worker cannot start: {error}{hint}", file=sys.stderr)
        return 2
    return uvloop.run(serve(settings, directory))


if __name__ == "__main__":
    sys.exit(main())
