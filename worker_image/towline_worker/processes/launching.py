"""The command line and environment with which every runner is started."""

import subprocess
from collections.abc import Sequence

from towline_worker.image.pythons import Python
from towline_worker.runner.protocol import HUGE_PAGES, TUNABLES_VARIABLE


def launch_runner(
    python: Python, arguments: Sequence[str], output: int, pass_fds: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    # -u also unbuffers C's stdio, and -P keeps the agent's directory off the import path.
    return subprocess.Popen(
        [*python.program, "-u", "-P", *python.runner, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=pass_fds,
        env={TUNABLES_VARIABLE: HUGE_PAGES} | python.environment,
        start_new_session=True,
    )
