"""The manual's Python runs. A fragment is put in a script that has what it leaves out."""

import re
import textwrap

import pytest
from tests.integration.docs.pages import blocks
from tests.integration.shell import Shell

BLOCKS = [block for block in blocks("python") if block.page != "docs/getting-started.md"]
PROGRAMS = [block for block in BLOCKS if "__main__" in block.text]
HEAD = """
import logging, towline

workflow = towline.workflow(local=True, workers=1)
"""

# By words of the fragment: the script, with the fragment at BLOCK, and what it prints.
SCRIPTS = {
    "def decide(state)": (
        """
        @towline.task
        def step(state):
            return {"error": state["error"] / 10_000}
        BLOCK
        print(refine.run({"error": 1})["error"] < 1e-6)
        """,
        "True",
    ),
    "def halve(n)": (
        """
        BLOCK
        import inspect, json, subprocess, sys
        manifest = halve(4) | {"metadata": {"name": "halve"}}
        manifest["spec"]["source"] = inspect.getsource(halve)
        subprocess.run([sys.executable, "-m", "towline", "run", "-"], input=json.dumps(manifest), text=True)
        """,
        '"done"',
    ),
    "open=True": (
        """
        fetch = towline.task(lambda month: month.split("-"), name="fetch")
        count, report = towline.task(len), towline.task(lambda text: text.upper(), name="report")
        summary = towline.task(lambda: "fine", name="summary")
        survey = workflow(lambda: summary()).with_options(name="survey")
        BLOCK
        print(run.wait().phase, run.task_result("len"), run.task_result("report"))
        """,
        "Succeeded [4, 2] FINE",
    ),
    "towline.Pipeline(name)": (
        """
        simulate = towline.task(lambda name, seed: seed, name="simulate")
        analyse, go_on = towline.task(sum), towline.task(bool)
        report = towline.task(lambda name: name.upper(), name="report")
        @workflow
        def study(samples):
            BLOCK
        run = study.submit(["a", "b"])
        print(run.wait().phase, run.task_result("a/sum"), run.task_result("b/report"))
        """,
        "Succeeded 120 B",
    ),
    "allocation = {": (
        """
        import yaml
        ensemble = workflow(lambda: towline.task(int)()).with_options(name="ensemble")
        type(ensemble).submit = type(ensemble).manifest  # no machine here has eight GPUs
        BLOCK
        workers = yaml.safe_load(run)["spec"]["workers"]
        print(workers["maxWorkers"], workers["template"]["spec"]["priorityClassName"])
        """,
        "8 batch",
    ),
    'towline.counter("download"': (
        """
        @towline.task
        def elect(_):
            downloads = []
            download_the_model = lambda: downloads.append(1)
            BLOCK
            return len(downloads)
        print(sorted(workflow(lambda: elect.map(range(3))).run()))
        """,
        "[0, 0, 1]",
    ),
    "start_as_current_span": ("BLOCK\nprint(workflow(lambda: fit([])).run())", "None"),
    "otelTraceID": (
        """
        @towline.task
        def speak():
            BLOCK
            logging.warning("hello")
        run = workflow(lambda: speak()).submit()
        print(run.wait().trace_id == run.logs("speak").split()[0])
        """,
        "True",
    ),
    'towline.command("ls"': (
        """
        @workflow
        def listing():
            BLOCK
        print("/data" in listing.manifest())
        """,
        "True",
    ),
    'namespace="lab"': (
        """
        squares = towline.workflow(lambda count: towline.task(abs)(count), name="squares")
        type(squares).submit = type(squares).manifest  # there is no cluster
        BLOCK
        print("parallelism: 20" in run)
        """,
        "True",
    ),
}


@pytest.mark.parametrize("block", PROGRAMS, ids=str)
def test_a_program_prints_what_its_comment_says(block, tmp_path):
    shell = Shell(tmp_path)
    promised = re.search(r"print\(.*\)  # (.+)", block.text)[1]
    assert shell.python(shell.write("program.py", block.text)).stdout == f"{promised}\n"


@pytest.mark.parametrize("block", [block for block in BLOCKS if block not in PROGRAMS], ids=str)
def test_a_fragment_works_in_its_surroundings(block, tmp_path):
    found = [each for words, each in SCRIPTS.items() if words in block.text]
    assert len(found) == 1, "give this fragment an entry in SCRIPTS"
    (script, printed), shell = found[0], Shell(tmp_path)
    filled = re.sub(
        r"(?m)^( *)BLOCK$", lambda at: textwrap.indent(block.text, at[1]), textwrap.dedent(script)
    )
    assert shell.python(shell.write("fragment.py", HEAD + filled)).stdout == f"{printed}\n"
