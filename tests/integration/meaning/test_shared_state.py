"""State that only one process could share is sent along, refused or warned of, and a cache is left alone."""

import pytest
from tests.integration.shell import Shell

import towline

HEAD = "import random, time, logging, numpy as np\nfrom towline import task\n"
ADD = "@task\ndef add(rows): rows.append(1)\n"
COUNT = "N = 0\n@task\ndef count(x):\n    global N\n    N += 1\n"

REFUSED = {
    "a seed and a map": (
        "random.seed(0)\ndef body(): task(lambda n: random.random()).map([1, 2])",
        r"the items of 'lambda' draw from the stream that random.seed\(\)",
    ),
    "a NumPy seed and two calls": (
        "np.random.seed(0)\ndraw = task(lambda: np.random.rand())\ndef body(): draw(), draw()",
        "numpy.random.seed",
    ),
    "a seed and a later draw of the body": (
        "from random import seed, gauss\ndef body(): seed(1), task(lambda: gauss())(), gauss()\nseed(0)",
        "'lambda' and the workflow draw",
    ),
    "a seed under a condition": (
        "if True: random.seed(7)\nDATA = random.randbytes(9000)\n"
        "def body(): task(lambda n: random.random()).map([1, 2])",
        "random.seed",
    ),
    "a helper's write": (
        "S = {}\ndef put(k): S[k + 1] = 1\ndef body(): task(lambda: put(1))(), task(lambda: S.get(2))()",
        "reads the global 'S'",
    ),
    "a class attribute": (
        "class S: n = 0\ndef put(): S.n += 1\ndef body(): task(put)(), task(lambda: S.n)()",
        "reads the global 'S'",
    ),
    "a flag": (
        "ON = False\ndef put():\n    global ON\n    ON = True\n"
        "def body(): task(put)(), task(lambda: 1 if ON else 0)()",
        "reads the global 'ON'",
    ),
    "a closure": (
        "def body():\n    rows = []\n    task(lambda: rows.append(1))(), task(lambda: len(rows))()",
        "'rows'",
    ),
    "a returned global": (
        "ROWS = []\ndef body():\n    task(lambda: ROWS.append(1))()\n    return ROWS",
        "the workflow returns 'ROWS'",
    ),
    "an argument": (ADD + "def body(): add(rows := []), task(len)(rows)", "task 'add' changes"),
    "a result": (ADD + "def body(): add(rows := task(list)()), task(len)(rows)", "task 'add' changes"),
}
WARNED = {
    "a running total": (COUNT + "    return N\ndef body(): count.map([1, 2])", "adds to 'N'"),
    "an argument of a task with a result": (
        "@task\ndef add(rows):\n    rows[0] = 1\n    return 2\ndef body(): add(rows := [0]), task(sum)(rows)",
        "task 'add' changes",
    ),
}
ACCEPTED = {
    "a seed for the script's data": "random.seed(0)\ndef body(): task(abs).map([random.random(), 1])",
    "a seed and a random pause": "random.seed(0)\n@task\ndef step(n):\n    delay = random.random()\n"
    "    time.sleep(delay + random.random())\ndef body(): step.map([1, 2])",
    "a seed and generators of their own": "random.seed(0), np.random.seed(0)\ndef body(): "
    "task(lambda n: random.Random(n).random() + np.random.default_rng(n).normal()).map([1, 2])",
    "a seed that is not given": "S = None\nrandom.seed(S)\nif S: np.random.seed(1), random.seed(12345)\n"
    "def body(): task(lambda n: random.random()).map([1, 2])",
    "a client as an argument": "class Db: ...\n@task\ndef put(db): db.insert(1)\n"
    "def body(): put(db := Db()), task(repr)(db)",
    "a total that each call resets": "C = {}\n@task\ndef step(n):\n    C['n'] = 0\n    C['n'] += n\n"
    "    return C['n']\ndef body(): step.map([1, 2])",
    "no seed": "def body(): task(lambda n: random.random()).map([1, 2])",
    "a generator and one item": "R = random.Random(1)\ndef body(): task(lambda n: R.random()).map([1])",
    "a counter that is logged": COUNT + "def body(): count.map([1, 2]), task(lambda: logging.info(N))()",
    "another key": "C = {'a': 1}\ndef put(): C['b'] = 1\n"
    "def body(): task(put)(), task(lambda: C['a'] + C.get('a'))()",
    "a reader that can load for itself": "M = None\ndef load(): return 1\ndef warm():\n    global M\n"
    "    M = load()\ndef body(): task(warm)(), task(lambda: load() if M is None else M)()",
    "a copied argument": "@task\ndef add(rows):\n    rows = list(rows)\n    rows.append(1)\n"
    "def body(): add(rows := []), task(len)(rows)",
    "an argument that each call sets": "@task\ndef fit(c, n): c['n'] = n\n"
    "def body(): fit(c := {}, 1), fit(c, 2)",
}


@pytest.fixture
def build(tmp_path, monkeypatch):
    def build(text):
        (path := tmp_path / "script.py").write_text(HEAD + text)
        names = {"__name__": "__main__", "__file__": str(path)}
        monkeypatch.setattr("towline.capture.namespaces.script", lambda: names)
        exec(compile(HEAD + text, path, "exec"), names)
        return towline.workflow(names["body"]).manifest()

    return build


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_change_that_another_process_would_miss_is_refused(build, text, cause):
    with pytest.raises(towline.InvalidWorkflow, match=cause):
        build(text)


@pytest.mark.parametrize(("text", "cause"), WARNED.values(), ids=WARNED)
def test_a_change_that_may_matter_gets_one_warning(build, caplog, text, cause):
    build(text)
    assert [cause in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("text", ACCEPTED.values(), ids=ACCEPTED)
def test_state_that_decides_no_result_is_accepted_in_silence(build, caplog, text):
    assert "kind: Dispatch" in build(text) and not caplog.messages


def test_a_task_draws_what_it_would_after_the_programs_seed(tmp_path):
    script = """
@task(cache=True)
def draw(): return [random.random(), float(np.random.rand())]
@towline.workflow(workers=1, slots=1)
def flow():
    found = []
    for n in (1, 2):
        random.seed(n), np.random.seed(n)
        found.append(draw())
    return found
print(flow.run() == flow())
"""
    shell = Shell(tmp_path)
    assert shell.python(shell.write("flow.py", f"import towline\n{HEAD}{script}")).stdout == "True\n"
