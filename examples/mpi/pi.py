"""An MPI program as a gang, with one rank on each of three workers."""

import json
import sys
from pathlib import Path

from launcher import mpirun

import towline


@towline.task(
    gang={"size": 3, "spread": "worker"},
    inputs={"integrate.py": Path(__file__).with_name("integrate.py")},
    timeout="5m",
)
def integrate(steps: int):
    output = mpirun(sys.executable, "integrate.py", str(steps))
    return output and json.loads(output)


@towline.workflow(workers=3)
def pi(steps: int = 100_000):
    return integrate(steps)[0]


if __name__ == "__main__":
    print(pi.run())
