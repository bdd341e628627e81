"""How the user's code gets into a manifest: in a bundle, as source, or as a pickle."""

import base64
import importlib
import io
import os
import sys
import textwrap
import zipfile

import pytest

import towline
from towline.authoring import bundle
from towline.data import values
from towline.manifest import documents
from towline.protocol import limits

FLOW = """
import towline

@towline.task
def step():
    import lazy

@towline.workflow
def flow():
    return step()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a folder that Python imports from."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.syspath_prepend(root)

    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        return root

    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(root)):
            del sys.modules[name]


def spec_of(workflow):
    return documents.parse(workflow.manifest().encode())[-1].data["spec"]


def bundled(workflow):
    return zipfile.ZipFile(io.BytesIO(base64.b64decode(spec_of(workflow)["bundle"]["data"]))).namelist()


def flow():
    return importlib.import_module("flows").flow


def test_a_later_run_looks_for_imports_only_in_the_files_that_were_edited(project):
    project({"flows.py": FLOW, "lazy.py": "", "extra.py": "# imported after the edit"})
    assert "extra.py" not in bundled(flow())
    project({"lazy.py": "import extra  # an edit"})
    parsed = bundle._imports.cache_info().misses
    assert "extra.py" in bundled(flow())
    assert bundle._imports.cache_info().misses - parsed == len(["lazy.py", "extra.py"])


def test_the_bundle_has_what_the_tasks_import_and_nothing_else(project):
    project(
        {
            "flows.py": FLOW,
            "lazy.py": "import json, yaml\nfrom lab.deep import thing",
            "lab/__init__.py": "",
            "lab/deep.py": "import loose.part",
            "lab/table.csv": "",
            "lab/.env": "",
            "lab/__pycache__/old.pyc": "",
            "lab/env/pyvenv.cfg": "",
            "loose/part.py": "",
            "loose/results.csv": "",
            "unrelated.py": "",
            "passwords.txt": "",
        }
    )
    assert spec_of(flow())["tasks"][0]["call"] == "flows:step"
    assert bundled(flow()) == [
        "flows.py",
        "lab/__init__.py",
        "lab/deep.py",
        "lab/table.csv",
        "lazy.py",
        "loose/part.py",
    ]


def test_ignore_files_count_from_the_top_of_the_repository_down(project):
    files = ["__init__.py", "a.log", "keep.log", "b.tmp", "out/c.py", "sub/d.txt", "sub/e.py"]
    project({f"lazy/{name}": "" for name in files} | {"flows.py": FLOW, "lazy/sub/.gitignore": "/d.txt"})
    project(
        {
            "../.git/HEAD": "",
            "../.gitignore": "*.tmp",
            ".gitignore": "*.log\nout/",
            ".towlineignore": "!keep.log",
        }
    )
    assert bundled(flow()) == ["flows.py", "lazy/__init__.py", "lazy/keep.log", "lazy/sub/e.py"]


def test_a_project_in_an_ignored_folder_still_travels(project):
    project({"flows.py": FLOW, "../.git/HEAD": "", "../.gitignore": "*"})
    assert bundled(flow()) == ["flows.py"]


def test_an_ignored_module_that_holds_a_task_is_an_error(project):
    project({"flows.py": FLOW, ".gitignore": "flows.py"})
    with pytest.raises(towline.InvalidWorkflow, match=r"!flows\.py to \.towlineignore"):
        flow().manifest()


def test_the_digest_follows_the_content_and_not_the_time(project):
    root = project({"flows.py": FLOW, "lazy.py": "a = 1"})
    first = spec_of(flow())["bundle"]["digest"]
    os.utime(root / "lazy.py", (10**9, 10**9))
    assert spec_of(flow())["bundle"]["digest"] == first
    project({"lazy.py": "a = 2"})
    assert spec_of(flow())["bundle"]["digest"] != first


def test_include_adds_files_that_no_import_leads_to(project, monkeypatch):
    root = project({"flows.py": FLOW, "data/a.csv": "", "data/.secret.csv": "", "data/b.txt": ""})
    assert bundled(flow().with_options(include=["data/*.csv"])) == ["data/a.csv", "flows.py"]
    monkeypatch.setenv("HOME", str(root))
    for pattern, message in (
        ("nothing", "matches no file"),
        ("../x", "paths below"),
        ("**/*", "name a folder"),
    ):
        with pytest.raises(towline.InvalidWorkflow, match=message):
            flow().with_options(include=[pattern]).manifest()


def test_code_past_the_limit_names_its_largest_file(project):
    root = project({"flows.py": FLOW, "lazy/__init__.py": "", "lazy/weights.bin": ""})
    os.truncate(root / "lazy/weights.bin", limits.UNPACKED_BYTES + 1)
    with pytest.raises(towline.InvalidWorkflow, match=r"256 MiB.*weights\.bin.*\.towlineignore"):
        flow().manifest()


def test_a_module_that_starts_its_workflow_on_import_is_refused(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path / "home"))
    project({"flows.py": FLOW + "flow.run()"})
    with pytest.raises(towline.InvalidWorkflow, match="__main__"):
        flow()


@pytest.fixture
def script(project):
    """Runs text as a script would be, and gives a workflow of its function `step`, and its file."""

    def run(text):
        path = project({"script.py": text}) / "script.py"
        names = {"__name__": "__main__"}
        exec(compile(path.read_text(), str(path), "exec"), names)
        step = towline.task(names["step"])
        return towline.workflow(lambda: step(3)), path

    return run


def test_a_function_of_a_script_travels_as_source_with_what_it_uses(script, project):
    project({"lab.py": "def twice(x): return 2 * x"})
    workflow, _ = script("""
        import math as m, xml.dom.minidom, towline
        from lab import twice
        SCALES = {"a": (1, 10.0)}
        class OnlyInAnnotations: ...

        @towline.task
        def inner(x):
            return m.floor(twice(x) * SCALES["a"][1])

        if True:
            @towline.task(retries=1)
            def step(x: OnlyInAnnotations, plus=1):
                return sum(inner.map([x])) + plus, xml.dom.minidom.__name__
    """)
    spec, names = spec_of(workflow), {}
    exec(spec["source"], names)
    assert names["step"](3) == (61, "xml.dom.minidom")
    assert "functions" not in spec
    assert "xml.dom.minidom')" in spec["source"]
    assert bundled(workflow) == ["lab.py"]


@pytest.mark.parametrize(
    "text",
    [
        "step = lambda x: x + 4",
        "def make(n):\n  def step(x): return x + n\n  return step\nstep = make(4)",
        "class Four:\n  n = 4\ndef step(x): return x + Four.n",
        "N = 4\ndef step(x, n=N): return x + n\nN = 5",
        "import functools\n@functools.partial(functools.partial, n=4)\ndef step(x, n): return x + n",
        "def add(x): return x + 4\nold = add\ndef add(x): return 0\ndef step(x): return old(x) + add(x)",
    ],
    ids=["lambda", "closure", "class", "default", "decorated", "redefined"],
)
def test_a_function_that_source_cannot_carry_is_pickled(script, text):
    spec = spec_of(script(text)[0])
    assert "source" not in spec
    assert values.decode(spec["functions"][spec["tasks"][0]["call"]], None)(3) == 7


def test_a_script_that_was_edited_since_it_started_sends_the_function_that_is_loaded(script):
    workflow, path = script("def step(x): return x + 4")
    path.write_text("def step(x): return x - 4")
    (function,) = spec_of(workflow)["functions"].values()
    assert values.decode(function, None)(3) == 7


def test_a_pickle_takes_along_the_modules_that_it_needs(script, project):
    project({"kinds.py": "class Kind: ...", "lazy.py": "", "unused.py": ""})
    workflow, _ = script("""
        import kinds, unused
        def step(x, kind=kinds.Kind()):
            import lazy
    """)
    assert bundled(workflow) == ["kinds.py", "lazy.py"]
