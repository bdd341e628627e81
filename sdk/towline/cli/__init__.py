"""The command line.

`commands/` declares the commands (start there to add one), and `app` puts them together. The longer ones do
their work in `starting`, `following`, `listing`, `results`, `explaining`, `controlling` and `reporting`.
`loading`, `python_files` and `arguments` turn FILE and `-p` into a submission. `progress`, `live`, `tree` and
`terminal` draw.
"""

import atexit
import gc
import sys


def main() -> None:
    gc.set_threshold(20_000)  # most of what a command makes, it keeps
    atexit.register(gc.freeze)  # and nobody should wait for that to be searched on the way out
    if sys.argv[1:2] == ["run"]:
        from towline.client import engine

        engine.start_ahead()
    from towline.cli import app

    app.main()
