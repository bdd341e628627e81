"""Loads `file.py:workflow`, and gives it the `-p` options as its arguments."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import towline
from towline.authoring import arguments, deployments
from towline.authoring.dispatches import build
from towline.authoring.workflows import Workflow
from towline.errors import InvalidWorkflow
from towline.manifest import parameters
from towline.manifest.deployment import Deployment
from towline.manifest.submission import Submission
from towline.protocol.references import suggest
from towline.text import say


def load(file: str, name: str | None, assignments: list[str]) -> Submission:
    workflow = _workflow_in(file, name)
    with _users_code("the workflow cannot be built"):
        bound = arguments.bind(workflow.fn, assignments)
        return build(workflow, bound.args, bound.kwargs)


def load_deployment(file: str, name: str | None, assignments: list[str]) -> Deployment:
    workflow = _workflow_in(file, name)
    with _users_code("the workflow cannot be deployed"):
        deployment = deployments.of_workflow(workflow)
        arguments.convert(workflow.fn, assignments)  # a wrong value fails now, and not at the first run
        parameters.override(deployment.only_template(), assignments)
        return deployment


def _workflow_in(file: str, name: str | None) -> Workflow[..., Any]:
    if not (path := Path(file).absolute()).is_file():
        raise InvalidWorkflow(f"there is no file {file}")
    with _users_code(f"{file} cannot be imported"):
        module = _import(path)
    return _choose(file, module, name)


@contextmanager
def _users_code(failure: str) -> Iterator[None]:
    """Run the user's code with its prints sent to standard error. If it raises, show only its frames."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        ours = (os.path.dirname(towline.__file__), "<frozen ", os.path.dirname(os.__file__))
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
        if frames:
            say("".join(["Traceback (most recent call last):\n", *traceback.format_list(frames)]).rstrip())
        if isinstance(error, InvalidWorkflow):
            raise
        raise InvalidWorkflow(
            f"{failure}: {''.join(traceback.format_exception_only(error)).strip()}"
        ) from None


def _import(path: Path) -> types.ModuleType:
    """Import a file under a module's name, and not as `__main__`, so that workers can import it too."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    if len(parts) > 1 and path.stem.isidentifier():
        sys.path.insert(0, str(root))
        return importlib.import_module(".".join(parts))
    sys.path.insert(0, str(path.parent))
    name = re.sub(r"\W|^(?=\d)", "_", path.stem)
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _choose(file: str, module: types.ModuleType, name: str | None) -> Workflow[..., Any]:
    found = {key: value for key, value in vars(module).items() if isinstance(value, Workflow)}
    if not found:
        raise InvalidWorkflow(f"{file} has no workflow; mark a function with @towline.workflow")
    if name in found or (not name and len(found) == 1):
        return found[name or next(iter(found))]
    problem = f"has no workflow {name!r}{suggest(name, found)}" if name else "has several workflows"
    raise InvalidWorkflow(f"{file} {problem}; write {' or '.join(f'{file}:{each}' for each in found)}")
