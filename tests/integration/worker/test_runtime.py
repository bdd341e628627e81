"""The agent, run from the runtime, among the packages and variables of an image that has nothing of ours."""

import ensurepip
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path
from unittest.mock import ANY

import pytest
from tests.integration.worker.scripted import DISPATCH, code, invocation
from tests.packaging import interpreters
from tests.programs import give_up
from tests.wheels import write_index, write_wheel

from towline.protocol import runtime, wire

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the runtime is for containers")

THEIRS = ("aiohttp", "cloudpickle", "msgspec", "pydantic", "uvloop")
SOURCE = """
    import importlib, importlib.util, multiprocessing, os, sys

    def versions(*names):
        return [importlib.import_module(name).VERSION for name in names]

    def visible(*names):
        return [name for name in names if importlib.util.find_spec(name)]

    def prefix():
        return sys.prefix

    def adder(amount):
        return lambda number: number + amount

    def apply(function, number):
        return function(number)

    def spawn():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(eval, ["__import__('towline').__name__"])

    def decorate():
        import towline
        double = towline.task(lambda number: 2 * number)
        towline.workflow(lambda: double(1))
        return double(21)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A runtime, away from where it was made."""
    folder = tmp_path_factory.mktemp("runtime")
    pip = next(Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or ensurepip.__path__[0]).rglob("pip-*.whl"))
    subprocess.run([sys.executable, "-m", "towline_worker.assembly", folder / "made", pip], check=True)
    return (folder / "made").rename(folder / "moved")


@pytest.fixture
def image(tmp_path):
    """A virtual environment with no pip, and with other things under the names of the agent's libraries."""
    venv.create(image := tmp_path / "image", symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": image})
    for name in (*THEIRS, "rope"):
        zipfile.ZipFile(write_wheel(tmp_path, name, "0.1")).extractall(packages)
    return image


@pytest.fixture
def tools(tmp_path):
    """The only folder on the PATH of an image with no Python."""
    (tools := tmp_path / "tools").mkdir()
    (tools / "sh").symlink_to(shutil.which("sh"))
    return tools


@pytest.fixture
def start(operator, root):
    async def start(path, **variables):
        await operator.start_agent(python=runtime.python(str(root)), PATH=path, **variables)
        await operator.define(SOURCE)
        return operator

    return start


@pytest.fixture
def index(tmp_path):
    url = write_index(tmp_path / "index").as_uri()
    return {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": os.devnull, "PIP_EXTRA_INDEX_URL": url}


async def prepare(worker, *requirements, steps=()):
    await worker.send(wire.Prepare(code=code(SOURCE), steps=list(steps), requirements=list(requirements)))
    return (await worker.expect(wire.Prepared, setup=wire.POOL_SETUP)).error


async def test_tasks_get_the_images_python_and_packages_and_none_of_the_agents(start, image):
    worker = await start(image / "bin")
    assert await worker.run("prefix") == str(image)
    assert await worker.run("versions", *THEIRS) == ["0.1"] * len(THEIRS)
    assert await worker.run("visible", "yarl", "multidict", "typing_extensions", "pip") == []
    assert await worker.run("spawn") == "towline"
    assert await worker.run("decorate") == 42


@pytest.mark.parametrize("version", ["3.12", "3.13"])
async def test_the_images_python_may_be_another_version_than_the_runtimes(start, index, tmp_path, version):
    if not (python := interpreters.find(version)):
        give_up(f"python{version} is not installed")
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    worker = await start(tmp_path / "image/bin", **index)
    assert await prepare(worker, "rope") is None
    assert await worker.run("platform:python_version_tuple") == (*version.split("."), ANY)
    assert await worker.run("versions", "rope") == ["2.0"]


async def test_pickled_functions_travel_both_ways_whatever_cloudpickle_the_image_has(start, image):
    worker = await start(image / "bin")
    assert (await worker.run("adder", 2))(3) == 5
    inputs = {"f": worker.store(lambda number: number * 7)}
    assert await worker.run("apply", {"$from": "f"}, 6, inputs=inputs) == 42


async def test_the_agent_takes_no_library_from_the_image_and_commands_keep_its_variables(
    start, root, tools, tmp_path
):
    (theirs := tmp_path / "theirs").mkdir()
    for name in ("libssl.so.3", "libz.so.1", "libm.so.6", "libstdc++.so.6", "asyncio.py", "openssl.cnf"):
        (theirs / name).write_text("not what its name says")
    variables = dict.fromkeys(("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME"), str(theirs))
    variables["OPENSSL_CONF"] = str(theirs / "openssl.cnf")
    worker = await start(tools, **variables)
    for name, value in variables.items():
        assert await worker.run(command=["sh", "-c", f'echo "${name}"']) == value
    mapped = {line.split()[-1] for line in Path(f"/proc/{worker.agent.pid}/maps").read_text().splitlines()}
    assert [path for path in mapped if ".so" in path and not path.startswith(str(root))] == []


async def test_a_user_with_no_home_gets_one(start, tools):
    worker = await start(tools, HOME="/")
    assert await worker.run(command=["sh", "-c", 'echo hi > ~/file && echo "$HOME"']) != "/"


async def test_python_code_is_refused_with_the_reason_where_there_is_no_python_for_it(start, tools):
    worker = await start(tools)
    for fields in ({"call": "prefix"}, {"command": ["sh"], "executor": "mine:Executor"}):
        failure = await worker.failure(**fields)
        assert (failure.reason, failure.traceback) == ("CodeError", None)
        assert "needs an image with Python 3.11 or later, and it has none on its PATH" in failure.message
    assert "cannot be installed: Python code needs an image with" in await prepare(worker, "rope")


@pytest.fixture
def old_python(tools, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 1)")
    (tools / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    (tools / "python").chmod(0o755)
    return tools


async def test_a_python_that_is_too_old_is_named_and_commands_still_run(start, old_python):
    worker = await start(old_python)
    assert f"{old_python}/python will not do: it is Python 3.9;" in (await worker.failure("prefix")).message
    assert await worker.run(command=["sh", "-c", "echo fine"]) == "fine"


@pytest.mark.parametrize("named", [False, True])
async def test_another_python_is_found_or_can_be_named(start, old_python, image, named):
    if named:
        worker = await start(old_python, TOWLINE_PYTHON=image / "bin/python")
    else:
        worker = await start(f"{old_python}:{image}/bin")
    assert await worker.run("prefix") == str(image)


async def test_with_no_python_a_dispatchs_setup_runs_only_its_commands(start, tools, tmp_path):
    worker = await start(tools)
    steps = [invocation("prefix"), invocation(command=["sh", "-c", f"echo ran > {tmp_path}/note"])]
    await worker.define(SOURCE, dispatch="other", setup=[wire.SetupStep(step, "worker") for step in steps])
    await worker.send(wire.Prepare("other"))
    await worker.expect(wire.Prepared, setup="other", error=None)
    assert (tmp_path / "note").read_text() == "ran\n"


async def test_requirements_add_only_what_the_image_lacks_and_come_before_setup(start, image, index):
    worker = await start(image / "bin", **index)
    assert (
        await prepare(worker, "knot", steps=[wire.SetupStep(invocation("versions", "knot"), "process")])
        is None
    )
    assert await worker.run("versions", "knot", "rope", "pydantic") == ["1.0", "0.1", "0.1"]
    assert await worker.run(command=["knot"]) == "1.0"


async def test_a_requirement_wins_over_the_images_version_and_leaves_that_in_place(start, image, index):
    worker = await start(image / "bin", PYTHONHOME=sys.base_prefix, PIP_USER="1", **index)
    assert await prepare(worker, "rope>=2") is None
    assert await worker.run("versions", "rope") == ["2.0"]
    untouched = [f"{image}/bin/python", "-c", "import rope; rope.main()"]
    assert await worker.run(command=untouched) == "0.1"


async def test_a_worker_of_our_own_image_installs_requirements_once(operator, index, tmp_path):
    await operator.start_agent(TOWLINE_SLOTS=2, **index)
    assert await prepare(operator, "rope==1.0") is None
    shutil.rmtree(tmp_path / "index")
    assert await prepare(operator, "rope==1.0") is None
    await operator.define(SOURCE, dispatch=DISPATCH)
    for fresh in (False, True):
        assert await operator.run("versions", "rope", fresh_process=fresh) == ["1.0"]


@pytest.mark.parametrize(
    ("requirement", "said"),
    [("rope==9", "No matching distribution found for rope==9"), ("--help", "Invalid requirement: '--help'")],
)
async def test_a_requirement_that_fails_is_reported_and_none_is_an_option(operator, index, requirement, said):
    await operator.start_agent(**index)
    error = await prepare(operator, requirement)
    assert error.startswith("pip could not install its requirements") and said in error
