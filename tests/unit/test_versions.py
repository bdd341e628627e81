"""A task's version changes with the code that it can reach, and with nothing else."""

import os
import subprocess
import sys

import pytest

FILES = {
    "main.py": """
import dataclasses, towline, yaml
import flows, lab.deep

@dataclasses.dataclass
class Setting:
    names: frozenset = frozenset({"a", "b", "c"})
    def size(self): return 1

SETTING = Setting()

def scripted(): return lab.deep.other()

@towline.workflow
def flow():
    pickled = towline.task(lambda: SETTING.size() + lab.deep.scale(0), name="pickled")
    flows.first(), flows.second(), flows.reader(), pickled(), towline.task(scripted)()
    towline.task(map, name="given")(lab.deep.other, [])

for task in yaml.safe_load(flow.manifest())["spec"]["tasks"]:
    print(task["name"], task["call"] + task["version"])
""",
    "flows.py": """
import towline, lab
FACTOR = 2

@towline.task(retries=1)
def first(): return lab.scale(FACTOR)

@towline.task
def second(): return 10

@towline.task
def reader():
    from lab import table
    return table()

if __name__ == "__main__":
    first(), second()
""",
    "lab/__init__.py": "from .deep import scale\ndef table(): return open(__file__ + '/../data.csv')",
    "lab/deep.py": "def scale(x): return x * 3\ndef other(): return 4",
    "lab/data.csv": "1,2",
}


def versions(folder, files, seed):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    env = os.environ | {"PYTHONHASHSEED": seed}
    done = subprocess.run([sys.executable, "main.py"], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(line.split() for line in done.stdout.splitlines())


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return versions(tmp_path_factory.mktemp("before"), FILES, "1")


@pytest.mark.parametrize(
    ("edits", "changed"),
    [
        ({"\nimport ": "\n# moved\n\nimport ", "retries=1": "retries=5"}, set()),
        ({"return 10": "return 11", "1,2": "1,3"}, {"second", "reader"}),
        ({"FACTOR = 2": "FACTOR = 3", "self): return 1": "self): return 2"}, {"first", "pickled"}),
        ({"x * 3": "x * 5"}, {"first", "pickled"}),
        ({"return 4": "return 5"}, {"scripted", "given"}),
    ],
    ids=["layout and options", "a body and data", "a constant and a method", "a re-export", "an argument"],
)
@pytest.mark.slow
def test_an_edit_changes_the_versions_of_the_tasks_that_reach_it(before, tmp_path, edits, changed):
    files = dict(FILES)
    for old, new in edits.items():
        files = {name: text.replace(old, new) for name, text in files.items()}
    after = versions(tmp_path, files, "2")
    assert {name for name in before if before[name] != after[name]} == changed
