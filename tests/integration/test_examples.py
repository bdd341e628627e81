"""Every example gives the result that its README promises."""

import json

import pytest
from tests.integration.shell import ROOT, Shell, examples


@pytest.mark.parametrize("file", examples())
def test_an_example_gives_its_result(file, tmp_path):
    done = Shell(tmp_path).towline("run", file, "--workers", 1, cwd=ROOT)
    assert json.loads(done.stdout) == examples()[file]


def test_the_readme_lists_every_example():
    files = [*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("examples/**/*.py")]
    workflows = {file for file in files if file.suffix == ".yaml" or "@towline.workflow" in file.read_text()}
    workflows -= set(ROOT.glob("examples/nightly/*"))  # it needs a bucket; see store/test_nightly.py
    workflows -= set(ROOT.glob("examples/mpi/*"))  # it needs Open MPI; see test_mpi.py
    assert workflows == {ROOT / argument.partition(":")[0] for argument in examples()}


def test_an_example_with_a_module_beside_it_runs_as_a_script(tmp_path):
    assert (
        Shell(tmp_path).python(ROOT / "examples/custom_executor/totals.py").stdout == "[55, 5050, 500500]\n"
    )
