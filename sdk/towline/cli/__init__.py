"""The command line.

`commands/` declares the commands (start there to add one), and `app` puts them together. The longer ones do
their work in `starting`, `deploying`, `following`, `run_list`, `listing`, `results`, `explaining`,
`controlling`, `scheduling` and `reporting`. `options` and `selectors` hold the options that commands share.
`loading` and `python_files` turn FILE and `-p` into a submission. `progress`, `live`, `tree`, `console` and
`terminal` draw.
"""

import atexit
import gc
import sys


def main() -> None:
    gc.set_threshold(20_000)  # a command keeps most of its objects, so collecting often wastes time
    atexit.register(gc.freeze)  # skips the garbage collection at exit
    if sys.argv[1:2] == ["run"]:
        from towline.client import engine

        engine.prestart()
    from towline.cli import app

    app.main()
