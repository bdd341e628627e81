"""`flow.run()` gives what `flow()` gives, wherever the code is."""

import ast
import textwrap

import pytest
from jupyter_client.manager import start_new_kernel
from tests.integration.meaning import generating, table
from tests.integration.shell import Shell

COMPARE = """
@towline.workflow(workers=1, slots=2)
def flow(): return {name: body() for name, body in BODIES.items()}

def compare():
    before = {kind: dict(vars(kind)) for kind in globals().values() if isinstance(kind, type)}
    got = flow.run()
    for kind, members in before.items():
        assert all(vars(kind)[name] is member for name, member in members.items()), f"{kind} was changed"
    expected = {name: globals().get(f"EXPECTED_{name}") or body() for name, body in BODIES.items()}
    wrong = {name: (got[name], expected[name]) for name in BODIES if got[name] != expected[name]}
    assert not wrong, wrong
    print("compared", len(got))
"""


def renamed(text, suffix):
    """The program with a suffix on each of its globals, so that many fit in one namespace and one run."""
    tree = ast.parse(textwrap.dedent(text))
    own = {each.name for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    assigned = (node for each in tree.body if isinstance(each, ast.Assign) for node in ast.walk(each))
    own |= {node.id for node in assigned if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own = {name: f"{name}_{suffix}" for name in own if not name.startswith("do_") and name != "Row"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = own.get(node.id, node.id)
        elif isinstance(node, ast.Global):
            node.names = [own.get(name, name) for name in node.names]
        elif node in tree.body and hasattr(node, "name"):
            node.name = own.get(node.name, node.name)
    return ast.unparse(tree)


def cells(programs):
    bodies = ", ".join(f"{name!r}: body_{name}" for name in programs)
    texts = [renamed(text, name) for name, text in programs.items()]
    return [table.HEAD, *texts, f"BODIES = {{{bodies}}}", COMPARE]


def as_script(shell, texts):
    return shell.python(shell.write("flow.py", "\n".join([*texts, "compare()"]))).stdout  # with no main guard


def as_module(shell, texts):
    shell.write("flow.py", "\n".join(texts))
    return shell.python(
        shell.write("main.py", "import flow\nif __name__ == '__main__': flow.compare()")
    ).stdout


def with_no_file(shell, texts):
    return shell.python("-c", f"for cell in {[*texts, 'compare()']!r}: exec(cell)").stdout


def in_a_kernel(shell, texts):
    env, printed = shell.env | {"IPYTHONDIR": str(shell.folder / "ipython")}, []
    manager, kernel = start_new_kernel(cwd=shell.folder, env=env)

    def note(message):
        if message["content"].get("name") == "stdout":
            printed.append(message["content"]["text"])

    try:
        for cell in [*texts, "compare()"]:
            reply = kernel.execute_interactive(cell, timeout=120, output_hook=note)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    return "".join(printed)


@pytest.mark.parametrize("run", [as_script, as_module, in_a_kernel])
def test_each_usual_way_to_define_things_means_the_same_in_a_run(tmp_path, run):
    assert run(Shell(tmp_path), cells(table.PROGRAMS)) == f"compared {len(table.PROGRAMS)}\n"


@pytest.mark.parametrize(("run", "first"), [(as_script, 0), (as_module, 100), (with_no_file, 200)])
def test_generated_programs_mean_the_same_in_a_run(tmp_path, run, first):
    programs = {f"seed{seed}": generating.program(seed) for seed in range(first, first + 12)}
    assert run(Shell(tmp_path), cells(programs)) == "compared 12\n"
