"""Large arrays, between the last release and this version."""

from tests import released
from tests.integration.test_released import shell, starts

__all__ = ["shell"]

ARRAYS = """
import os
import numpy, towline

@towline.task
def double(array):
    print("double", file=open(os.environ["FOLDER"] + "/starts", "a"))
    return 2 * array

@towline.task
def bump(array):
    assert os.path.exists(os.environ["FOLDER"] + "/mended")
    array += 1
    return array

@towline.workflow(workers=1)
def flow():
    return bump(double(numpy.ones(100_000)))
"""


def test_large_arrays_pass_between_the_release_and_this_version_both_ways(shell):
    shell.write("flow.py", ARRAYS)
    shell.towline("run", "flow.py:flow", env=released.environment(), status=1)
    shell.write("mended", "")
    shell.towline("retry", "--local", "@latest", "flow.py:flow")
    assert starts(shell) == ["double"]
    program = "import towline; print(towline.get_run('@latest', local=True).result().sum())"
    assert shell.python("-c", program, env=released.environment()).stdout == "300000.0\n"
