"""The cache and `retry` reuse an outcome when its inputs are equal, and at no other time."""

import json
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from tests.integration.shell import Shell

PRELUDE = """
import dataclasses, json, os, pathlib, time
import towline

def note(text):
    with open(os.environ["STARTS"], "a") as file:
        print(text, file=file)

@towline.task
def same(value):
    return value
"""


class Flow(Shell):
    """A script whose workflow is `flow`, and whose tasks note their starts."""

    def define(self, text):
        self.env["STARTS"] = str(self.folder.parent / "starts")
        self.write("flow.py", PRELUDE + textwrap.dedent(text))

    def go(self, *arguments, slots=1, **options):
        """The result, and what has started."""
        starts = self.folder.parent / "starts"
        starts.write_text("")
        done = self.towline(*arguments, "--workers", 1, "--slots", slots, **options)
        return json.loads(done.stdout or "null"), sorted(starts.read_text().splitlines())

    def start(self, *options, seed=0, status=0, **parameters):
        given = [word for name, value in parameters.items() for word in ("-p", f"{name}={value}")]
        return self.go(
            "run", "flow.py:flow", *given, *options, env={"PYTHONHASHSEED": str(seed)}, status=status
        )

    def retry(self, *options, **more):
        return self.go("retry", "--local", "@latest", *options, **more)

    def explain(self, task):
        return self.towline("explain", "--local", "@latest", task).stdout

    def cached(self, *task):
        entries = json.loads(self.towline("cache", "list", *task, "--local", "-o", "json").stdout)
        return sorted(each["task"] for each in entries)


@pytest.fixture
def flow(tmp_path):
    return Flow(tmp_path)


def test_the_order_of_keywords_and_of_dicts_counts_where_a_task_can_see_it(flow):
    flow.define("""
        @towline.task(cache=True)
        def header(nested=(), **columns):
            return "".join([*columns, *(nested and nested[0])])

        @towline.task(cache=True)
        def named(a, z):
            note("named")

        @towline.workflow
        def flow(names="za"):
            columns = dict.fromkeys(names, 0)
            named(**columns)
            pending = {name: same(0) for name in names}
            return [header(**columns), header([columns]), header(same([columns])), header([pending])]

        if __name__ == "__main__":
            print(flow.manifest())
    """)
    assert flow.start(names="az") == (["az"] * 4, ["named"])
    assert flow.retry("flow.py:flow", "--no-cache") == (["za"] * 4, [])
    assert flow.start() == (["za"] * 4, [])
    flow.write("flow.yaml", flow.python("flow.py").stdout)  # its keys are sorted as it is read
    assert flow.go("run", "flow.yaml", "--no-cache")[0] == ["za"] * 4


def test_equal_values_hit_under_any_hash_seed_as_constants_results_and_picked_parts(flow):
    flow.define("""
        @dataclasses.dataclass
        class Options:
            tags: set

        @towline.task
        def make(noise):
            note("make")
            letters = set("abcdefgh")
            return {"x": [Options(letters), {frozenset(letters)}], "noise": noise}

        @towline.task
        def plain(noise, size):
            return {"x": "x" * size, "noise": noise}

        @towline.task(cache=True)
        def use(label, value):
            note(label)

        @towline.workflow
        def flow(noise: int):
            use("constant", [Options(set("abcdefgh")), {"deep": frozenset("stuvwxyz")}])
            use("result", make(0))
            use("part of a pickle", make(noise)["x"])
            use("small part", plain(noise, 1)["x"])
            use("stored part", plain(noise, 9000)["x"])
            use("changed part", make(noise)["noise"])
    """)
    assert len(flow.start(seed=1, noise=1)[1]) == 9
    assert flow.start(seed=2, noise=2)[1] == ["changed part", "make", "make", "make"]
    assert "cache hit" in flow.explain("use")
    assert "in argument 2" in flow.explain("use-6")


def test_a_map_runs_only_its_new_item_wherever_its_list_comes_from(flow):
    flow.define("""
        @towline.task
        def listed(first, last, kind="list"):
            items = [f"{number:040}" for number in range(first, last)]
            return tuple(items) if kind == "tuple" else {"x": items} if kind == "dict" else items

        @towline.task(cache=True)
        def work(item, label):
            note(label)
            towline.task_metadata()["attempt"]
            return int(min(item) if isinstance(item, set) else item)

        @towline.workflow
        def flow(first: int, last: int):
            numbers = list(range(first, last))
            return [
                work.map(numbers, "inline"),
                work.map([f"{number:040}" for number in numbers], "stored"),
                work.map([{f"{number:040}", "x", "y"} for number in numbers], "pickles"),
                work.map(listed(first, last), "result"),
                work.map(listed(first, last, "tuple"), "tuple"),
                work.map(listed(first, last, "dict")["x"], "part"),
                work.map(same.map(numbers), "each"),
            ]
    """)
    labels = ["each", "inline", "part", "pickles", "result", "stored", "tuple"]
    assert Counter(flow.start(first=1, last=101)[1]) == dict.fromkeys(labels, 100)
    assert flow.start(seed=1, first=1, last=102) == ([list(range(1, 102))] * 7, labels)
    assert flow.start(seed=2, first=0, last=102) == ([list(range(102))] * 7, labels)
    shown = flow.towline("get", "--local", "@latest").stdout
    assert "707 reused" in shown and shown.count("102/102 items, 101 reused") == 7
    told = flow.explain("work")
    assert "1 item: cache miss: nothing is cached for this item" in told and "100 items: cache hit" in told


def test_an_item_that_can_see_its_index_is_reused_only_at_that_index(flow):
    flow.define("")
    source = """
        import towline
        def asks(item): return [item, towline.task_metadata()["index"]]
        def given(item, task_metadata): return [item, dict(task_metadata)["index"]]
        def pair(item, index): return [item, index]
    """
    item = {"$item": "value"}
    tasks = {
        "asks": {"call": "asks", "args": [item]},
        "given": {"call": "given", "args": [item]},
        "pair": {"call": "pair", "args": [item, {"$item": "index"}]},
        "command": {"command": ["sh", "-c", 'echo "[$0, $TOWLINE_INDEX]"', item], "parse": "json"},
    }
    file = flow.manifest(
        "indexed",
        source=textwrap.dedent(source),
        parameters={"items": [7, 8]},
        defaults={"cache": True},
        tasks=[{"name": name, "forEach": {"$param": "items"}} | task for name, task in tasks.items()],
        result=[{"$from": name} for name in tasks],
    )
    flow.go("run", file)
    assert flow.go("run", file, "-p", "items=[6,8,7]")[0] == [[[6, 0], [8, 1], [7, 2]]] * 4
    assert "items (4 reused)" in flow.towline("get", "--local", "@latest").stdout


def test_a_task_that_takes_a_path_runs_again_when_its_files_change(flow, tmp_path):
    data = tmp_path / "data"
    (data / "inner").mkdir(parents=True)
    file, other = data / "inner/file", tmp_path / "other"
    flow.define(f"""
        FILE, OTHER = {str(file)!r}, {str(other)!r}

        @dataclasses.dataclass
        class Job:
            source: pathlib.Path

        @towline.task(cache=True)
        def find():
            return pathlib.Path(FILE)

        @towline.task(cache=True)
        def read(value, label):
            note(label)
            return open(FILE).read() if label != "item" else value.read_text()

        @towline.task
        def publish():
            note("follower")

        @towline.workflow
        def flow():
            file, other = pathlib.Path(FILE), pathlib.Path(OTHER)
            publish().after(first := read(file, "file"))
            return [
                first,
                read(file.parents[1], "folder"),
                read({{"jobs": [(Job(file),)]}}, "deep"),
                read(find(), "result"),
                read(same.map([other] * 40 + [file]), "gathered"),
                read.map([file, other], "item")[0],
            ]
    """)
    affected = ["deep", "file", "folder", "follower", "gathered", "item", "result"]
    file.write_text("one")
    other.write_text("constant")
    assert flow.start()[0] == ["one"] * 6
    assert flow.start() == (["one"] * 6, ["follower"])
    assert flow.retry("--no-cache") == (["one"] * 6, [])
    file.write_text("two")
    assert flow.retry() == (["two"] * 6, affected)
    assert flow.start() == (["two"] * 6, affected)
    assert "in the files at its Paths" in flow.explain("read")
    (data / "inner/new").touch()
    assert flow.start()[1] == ["folder", "follower"]
    file.unlink()
    flow.start(status=1)
    assert f"not cacheable: its Path {file} cannot be checked" in flow.explain("read")


def test_an_item_sees_what_the_item_before_it_has_written_to_a_shared_folder(flow, tmp_path):
    (tmp_path / "data").mkdir()
    flow.define(f"""
        FOLDER = {str(tmp_path / "data")!r}

        @towline.task
        def write(pair):
            if (name := pair[0]) == "late" and pair[1] != "keep":  # once the first item has been looked up
                while "read" not in open(os.environ["STARTS"]).read():
                    time.sleep(0.02)
                pathlib.Path(FOLDER, name).write_text(pair[1])
            return name

        @towline.task(cache=True)
        def read(name, folder):
            return name == "late" and (folder / name).read_text()

        @towline.task
        def report(text):
            note("read")
            return text

        @towline.workflow
        def flow(text):
            return report.map(read.map(write.map([["early", ""], ["late", text]]), pathlib.Path(FOLDER)))[1]
    """)
    (tmp_path / "data/late").write_text("old")
    assert flow.go("run", "flow.py:flow", "-p", "text=keep", slots=2)[0] == "old"
    assert flow.go("run", "flow.py:flow", "-p", "text=new", slots=2)[0] == "new"


def test_a_retry_whose_uploaded_argument_is_lost_says_to_give_the_file(flow):
    flow.define("""
        @towline.task
        def fail(data):
            return 1 / int(os.environ.get("MENDED", 0))

        @towline.workflow
        def flow():
            return fail(bytes(9000))
    """)
    flow.start(status=1)
    (upload,) = (each for each in flow.home.glob("store/v1/local/*/objects/*") if each.stat().st_size > 9000)
    upload.write_text("damaged")
    assert "give retry the workflow's file" in flow.towline("retry", "--local", "@latest", status=2).stderr
    assert flow.retry("flow.py:flow", env={"MENDED": "1"})[0] == 1


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_text(f'"{"z" * 9000}"')], ids=["missing", "damaged"]
)
def test_a_harmed_object_costs_one_run_of_its_task(flow, harm):
    flow.define("""
        @towline.task(cache=True)
        def large(letter):
            note(letter)
            return letter * 9000

        @towline.task
        def first(*texts):
            return [text[0] for text in texts]

        @towline.workflow
        def flow():
            return first(large("a"), large("b"))
    """)

    def harm_all(pattern):
        found = [path for path in flow.home.glob(pattern) if path.read_bytes().startswith(b'"aaa')]
        for path in found:
            harm(path)
        assert found

    flow.start()
    harm_all("store/v1/local/cache/*/objects/*")
    assert flow.start() == (["a", "b"], ["a"])
    assert "its entry was damaged" in flow.explain("large")
    assert flow.start() == (["a", "b"], [])
    harm_all("store/v1/local/**/objects/*")
    assert flow.retry() == (["a", "b"], ["a"])
    assert "its outcome there is damaged" in flow.explain("large")
    assert flow.retry() == (["a", "b"], [])
    for entry in flow.home.glob("store/v1/local/cache/*/entry"):
        entry.write_text(entry.read_text().replace("9002", "9003"))
    assert flow.start() == (["a", "b"], ["a", "b"])


def test_a_cached_child_workflow_outlives_its_run_with_all_that_its_result_names(flow):
    flow.define("""
        @towline.task
        def large(number):
            note("large")
            return str(number) * 5000

        @towline.workflow
        def inner():
            return {f"key{number:02}": large(number) for number in range(45)}

        @towline.task(cache=True)
        def outer():
            return inner()

        @towline.task
        def sizes(found):
            return sum(map(len, found.values()))

        @towline.workflow
        def flow():
            return sizes(outer())
    """)
    assert flow.start() == (400_000, ["large"] * 45)
    flow.towline("delete", "--local", "@latest")
    assert flow.start() == (400_000, [])
    assert flow.retry("--refresh", "outer") == (400_000, ["large"] * 45)


def test_the_cache_can_be_passed_over_refreshed_listed_and_cleared(flow):
    flow.define("""
        @towline.task(cache=True)
        def draw(label):
            note(label)
            return os.urandom(8).hex()

        @towline.workflow
        def flow():
            draw.with_options(name="brief", cache_ttl="1ms")("brief")
            draw.with_options(name="everywhere", run_on="everyWorker")("everywhere")
            return [draw.with_options(name=name)(name) for name in "ab"]

        if __name__ == "__main__":
            choices = {}, {"refresh": ["b"]}, {"no_cache": True}
            print(json.dumps([flow.with_options(**each).run() for each in choices]))
            towline.get_run("@latest", local=True).with_options(refresh=["a"]).retry().result()
    """)
    always = ["brief", "everywhere"]
    (a, b), _ = flow.start()
    assert "nothing is cached for this task" in flow.explain("a")
    assert flow.start("--no-cache")[1] == ["a", "b", *always]
    assert "the run has noCache" in flow.explain("a")
    assert flow.start() == ([a, b], always)
    assert "its entry has expired" in flow.explain("brief")
    assert "not cacheable: it has runOn" in flow.explain("everywhere")

    fresh, started = flow.start("--refresh", "a")
    assert (fresh[0] != a, fresh[1], started) == (True, b, ["a", *always])
    assert "it is refreshed" in flow.explain("a")
    assert flow.start()[0] == fresh
    assert flow.retry("--refresh", "b*")[1] == ["b", *always]
    assert (
        "did you mean 'brief'" in flow.towline("run", "flow.py:flow", "--refresh", "breif", status=2).stderr
    )

    plain, refreshed, uncached = json.loads(flow.python("flow.py").stdout)
    assert refreshed[0] == plain[0] and len({plain[1], *refreshed, *uncached}) == 5
    assert "it is refreshed" in flow.explain("a") and "reused from" in flow.explain("b")

    flow.towline("cache", "clear", "--local")
    flow.start()
    assert (flow.cached(), flow.cached("a")) == (["a", "b"], ["a"])
    assert flow.towline("cache", "list", "--local").stdout.split()[:3] == ["KEY", "TASK", "RUN"]
    assert flow.towline("cache", "clear", "a", "--local").stdout == "1 cache entry removed\n"
    assert flow.start()[1] == ["a", *always]
    assert flow.towline("cache", "clear", "--local").stdout == "2 cache entries removed\n"
    assert flow.cached() == []
