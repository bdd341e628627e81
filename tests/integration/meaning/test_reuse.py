"""What the cache and a retry reuse, as code is edited and Towline is upgraded."""

import json

import pytest
from tests import released
from tests.integration.shell import Shell

import towline

# Each module has a task `step` that reaches the number 111 by a way of its own.
FILES = {
    "table.py": """
        STEPS, LIMITS = {}, {"top": 0}
        def register(function):
            STEPS[function.__name__] = function
            return function
        class Plugin:
            kinds = {}
            def __init_subclass__(cls): cls.kinds[cls.__name__] = cls
        class Base: ...
        def hook(): return 0
    """,
    "decorator.py": """
        from table import STEPS, register
        @register
        def scale(): return 111
        def step(): return STEPS["scale"]()
    """,
    "elsewhere.py": "import plugins, table\ndef step(): return table.STEPS['far']()",
    "plugins.py": "import table\n@table.register\ndef far(): return 111",
    "lazy.py": "def step():\n    import late, table\n    return table.STEPS['late']()",
    "late.py": "from table import register\n@register\ndef late(): return 111",
    "subclass.py": """
        from table import Plugin
        class Mine(Plugin):
            size = 111
        def step(): return Plugin.kinds["Mine"].size
    """,
    "descendants.py": """
        import table
        class Mine(table.Base):
            size = 111
        def step(): return table.Base.__subclasses__()[0].size
    """,
    "assigned.py": """
        from table import LIMITS
        _ = LIMITS.setdefault("low", 111)
        def step(): return LIMITS["low"]
    """,
    "patched.py": "import patches, table\ndef step(): return table.hook()",
    "patches.py": "import table\ntable.hook = lambda: 111",
    "by_name.py": "import named\ndef step(): return getattr(named, 'n' + 'umber')()",
    "named.py": "def number(): return 111",
    "itself.py": """
        import sys
        def number(): return 111
        def step(): return getattr(sys.modules[__name__], "n" + "umber")()
    """,
    "computed/__init__.py": """
        from importlib import import_module
        def step(): return import_module("computed." + "part").NUMBER
    """,
    "computed/part.py": "NUMBER = 111",
    "data/__init__.py": """
        import inspect, pathlib
        def step(): return int(pathlib.Path(inspect.getfile(step)).with_name("n.txt").read_text())
    """,
    "data/n.txt": "111",
    "instance.py": """
        class Thing:
            def size(self): return 111
        def make(): return Thing()
    """,
    "settings.py": "NUMBER = 0\ndef step(): return NUMBER",
    "main.py": """
        import functools, importlib, sys, towline, yaml
        import instance, settings
        KINDS = {}
        class Base:
            def __init_subclass__(cls): KINDS[cls.__name__] = cls
        class Mine(Base):
            def size(self): return 111
        @functools.cache
        def remembered(): return 111
        def tagged(): return tagged.number
        tagged.number = settings.NUMBER = 111
        def size(thing): return thing.size()

        @towline.workflow
        def flow():
            for name in sys.argv[1:]:
                towline.task(importlib.import_module(name).step, name=name)()
            towline.task(size, name="upstream")(towline.task(instance.make, name="make")())
            towline.task(lambda: KINDS["Mine"]().size(), name="script-subclass")()
            towline.task(lambda: remembered(), name="script-cache")()
            towline.task(tagged, name="script-attribute")()
            towline.task(len, name="unrelated")([])

        for task in yaml.safe_load(flow.manifest())["spec"]["tasks"]:
            print(task["name"], task["call"] + task["version"])
    """,
}
WAYS = {
    "decorator": "decorator.py",
    "elsewhere": "plugins.py",
    "lazy": "late.py",
    "subclass": "subclass.py",
    "descendants": "descendants.py",
    "assigned": "assigned.py",
    "patched": "patches.py",
    "by_name": "named.py",
    "itself": "itself.py",
    "computed": "computed/part.py",
    "data": "data/n.txt",
    "settings": "main.py",
}


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_an_edit_changes_the_version_however_the_code_is_reached(shell):
    def versions(number, seed, *ways):
        for name, text in FILES.items():
            shell.write(name, text.replace("111", number))
        env = {"PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": "1"}
        return dict(line.split() for line in shell.python("main.py", *ways, env=env).stdout.splitlines())

    assert versions("111", "1", *WAYS) == versions("111", "2", *WAYS)
    # The ways that go through `table` are tried one by one, since in one process each would show the others.
    alone = ["decorator", "elsewhere", "lazy", "subclass", "descendants", "assigned", "patched"]
    for ways in [*([each] for each in alone), [each for each in WAYS if each not in alone]]:
        before, after = versions("111", "1", *ways), versions("222", "1", *ways)
        assert {name for name in before if before[name] == after[name]} == {"unrelated"}


FLOW = """
import dataclasses, enum, os, sys, towline
import steps

class Grade(enum.Enum):
    GOOD = 1
@dataclasses.dataclass
class Marked:
    grade: Grade
def prepare(): os.environ["PREPARED"] = "yes"

@towline.task
def plain(n, extra): return steps.note("plain", n + len(extra))
@towline.task
def mark(n): return Marked(steps.note("mark", Grade.GOOD))
@towline.task
def passed(marked): return steps.note("passed", marked.grade.value)
@towline.task
def last(marked, *numbers):
    assert os.path.exists(steps.FOLDER + "/ok"), "broken"
    return [marked == Marked(Grade.GOOD), *numbers]

@towline.workflow(workers=1, local=True, setup=[prepare])
def flow():
    marked = mark(plain(1, ("a", {"b", "c"})))
    numbers = passed(marked), steps.scale.map([1, 2]), towline.task(lambda: steps.note("lambda", 4))()
    return last(marked, *numbers)

if __name__ == "__main__":
    print((towline.get_run(sys.argv[1], local=True).retry(flow) if sys.argv[1:] else flow.submit()).result())
"""
STEPS = """
import towline
from table import STEPS, register
FOLDER = {folder!r}
def note(name, value):
    with open(FOLDER + "/starts", "a") as file:
        print(name, file=file)
    return value
@register
def times(n): return n * {factor}
@towline.task
def scale(n): return note("scale", STEPS["times"](n))
"""


@pytest.mark.parametrize("how", ["script", "file"])
def test_a_retry_of_a_released_run_reuses_what_is_unchanged(shell, how):
    def write_steps(factor):
        shell.write("steps.py", STEPS.format(folder=str(shell.folder), factor=factor))

    def retry(*file):
        (shell.folder / "starts").write_text("")
        if file and how == "script":
            result = shell.python("flow.py", name).stdout.replace("True", "true")
        else:
            result = shell.towline("retry", "--local", name, *file, "-o", "json").stdout
        return json.loads(result), set((shell.folder / "starts").read_text().split())

    shell.env["PYTHONDONTWRITEBYTECODE"] = "1"
    shell.write("table.py", FILES["table.py"])
    shell.write("flow.py", FLOW)
    write_steps(10)
    start = shell.python if how == "script" else lambda *a, **k: shell.towline("run", *a, **k)
    assert "broken" in start("flow.py", env=released.environment(), status=1).stderr
    name = shell.python(
        "-c", "import towline; print(towline.get_run('@latest', local=True).name)"
    ).stdout.strip()
    shell.write("ok", "")

    assert retry() == ([True, 1, [10, 20], 4], set())
    assert retry("flow.py") == ([True, 1, [10, 20], 4], set())
    shell.write("flow.py", FLOW.replace("*numbers]", "*numbers, 0]"))
    assert retry("flow.py") == ([True, 1, [10, 20], 4, 0], set())
    write_steps(100)
    result, starts = retry("flow.py")
    assert (result, "scale" in starts) == ([True, 1, [100, 200], 4, 0], True)


def test_cached_values_are_of_the_scripts_own_classes(shell):
    script = """
        import dataclasses, enum, os, pydantic, towline
        class Grade(enum.Enum):
            GOOD = 1
        class User(pydantic.BaseModel):
            grade: Grade
        def main():
            @dataclasses.dataclass
            class Stamp:
                text: str
            make = towline.task(lambda: [User(grade=1), Stamp(os.urandom(4).hex())], cache=True)
            check = towline.task(lambda made: [made[0] == User(grade=Grade.GOOD), type(made[1]) is Stamp])
            made, checked = towline.workflow(lambda: [made := make(), check(made)], workers=1).run()
            assert checked == [True, True] and made[0] == User(grade=Grade.GOOD) and type(made[1]) is Stamp
            print(made[1].text)
        main()
    """
    shell.write("flow.py", script)
    assert len({shell.python("flow.py", env={"PYTHONHASHSEED": seed}).stdout for seed in "12"}) == 1


def test_a_script_runs_once_and_brings_what_it_changed_in_its_modules(shell):
    shell.write("lab/__init__.py", "")
    config = """
        import os, pathlib
        RATE, OPTIONS, HERE, PID = 1, dict(depth=1), pathlib.Path(__file__).parent, os.getpid()
        def describe(): return [RATE, OPTIONS["depth"], hook(), PID == os.getpid(), HERE.name]
        def hook(): return "plain"
    """
    shell.write("lab/config.py", config)
    script = """
        import towline
        from lab import config
        print("started")
        LEVEL = PREPARED = 0
        def prepare():
            global PREPARED
            PREPARED = 1
        @towline.task
        def step():
            from .config import describe
            return [LEVEL, PREPARED, describe()]
        @towline.workflow(workers=1, setup=[prepare])
        def flow(): return [step(), towline.task(config.describe)()]
        if __name__ == "__main__":
            LEVEL = config.RATE = config.OPTIONS["depth"] = 2
            config.hook = lambda: "patched"
            print(flow.run(), PREPARED)
    """
    shell.write("lab/flow.py", script)
    done, described = shell.python("-m", "lab.flow"), [2, 2, "patched", True, "lab"]
    assert (done.stdout, done.stderr) == (f"started\n{[[2, 1, described], described]} 0\n", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "RNG = random.Random(1)\ndef body(): task(lambda n: RNG.random()).map([1, 2])",
            "seeded generator 'RNG'",
        ),
        ("def body(): task(lambda n, rng: rng.random()).map([1, 2], random.Random(1))", "'argument 2'"),
        (
            "N = 0\ndef put():\n    global N\n    N = 1\ndef body(): task(put)(), task(lambda: N)()",
            "reads the global 'N', which task 'put' changes",
        ),
        ("ROWS = []\ndef body(): task(lambda: ROWS.append(1))(), task(lambda: len(ROWS))()", "global 'ROWS'"),
        ("ROWS = (n for n in [])\ndef body(): task(lambda: next(ROWS))()", "global 'ROWS' cannot be pickled"),
        (
            "DATA = bytearray(20 << 20)\nstep = task(lambda: DATA[0])\n"
            "def body():\n    for n in range(40):\n        DATA[0] = n > 30\n        step()",
            "changed in place, and are too large",
        ),
    ],
    ids=[
        "a seeded generator",
        "a generator as an argument",
        "a global between tasks",
        "a list between tasks",
        "an unpicklable global",
        "a large variable",
    ],
)
def test_what_a_run_cannot_mean_is_refused_with_its_cause(text, message):
    names = {"__name__": "__main__", "task": towline.task}
    exec(f"import random\n{text}", names)
    with pytest.raises(towline.InvalidWorkflow, match=message):
        towline.workflow(names["body"]).manifest()


def test_the_cache_misses_when_the_file_at_a_default_path_has_changed(shell):
    script = """
        import pathlib, uuid, towline
        DATA = pathlib.Path("data.txt").absolute()
        @towline.task(cache=True)
        def read(path=DATA): return path.read_text(), uuid.uuid4()
        flow = towline.workflow(lambda: read(), workers=1)
        DATA.write_text("old")
        first, second = flow.run(), flow.run()
        DATA.write_text("newer")
        print(first == second, flow.run()[0])
    """
    assert shell.python(shell.write("flow.py", script)).stdout == "True newer\n"


def test_a_manifests_source_is_run_again_after_an_edit_to_a_registered_class(shell):
    def manifest(number):
        source = (
            "KINDS = {}\nclass Base:\n    def __init_subclass__(cls): KINDS[cls.__name__] = cls\n"
            f"class Mine(Base): size = {number}\ndef step(): return KINDS['Mine'].size"
        )
        return shell.manifest("flow", source=source, tasks=[{"name": "step", "call": "step", "cache": True}])

    assert shell.towline("run", manifest(1)).stdout == "1\n"
    assert shell.towline("retry", "--local", "@latest", manifest(2)).stdout == "2\n"
    assert shell.towline("run", manifest(3)).stdout == "3\n"


def test_a_module_that_was_edited_since_its_import_is_refused(shell):
    shell.write("steps.py", "def step(): return 1")
    script = """
        import pathlib, towline, steps
        flow = towline.workflow(lambda: towline.task(steps.step)())
        while pathlib.Path("steps.py").stat().st_mtime < towline.capture.decorated.IMPORTED_AT:
            pathlib.Path("steps.py").write_text("def step(): return 2")
        flow.manifest()
    """
    assert (
        "steps.py was edited after it was imported"
        in shell.python(shell.write("flow.py", script), status=1).stderr
    )
