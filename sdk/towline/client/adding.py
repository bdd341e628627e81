"""Adds tasks to an open run. The cost of adding one does not grow with the size of the run."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towline.client import tasks
from towline.client.backend import Json
from towline.client.late_requests import Uploader
from towline.errors import InvalidWorkflow, TowlineError
from towline.graph import Graph, extend, names_needed

if TYPE_CHECKING:
    from towline.client.run import Run


class Adder:
    """Reads the run's Nodes once, and then keeps its own copy of the graph up to date."""

    def __init__(self, run: "Run[Any]") -> None:
        self._run, self._uploader = run, Uploader(run)
        self._added = tasks.applied_definitions(run.nodes())

    @cached_property
    def _checked(self) -> tuple[Graph, set[str]]:
        """The graph, and the tasks in it that cannot run yet."""
        graph = self._run.compiled()
        return graph, set(tasks.join(graph, self._added))

    def is_taken(self, name: str) -> bool:
        """Other clients may add tasks too, so the backend is asked about a name that seems free."""
        run = self._run
        if name in self._added or name in run.graph.ids or name in run.graph.groups:
            return True
        return run.backend.has_node(run.snapshot, name)

    def check_open(self) -> None:
        run = self._run
        if run.status().phase.terminal or not run.backend.spec(run.snapshot).get("open"):
            raise TowlineError(f"{run.name} is not open, so it takes no more tasks")

    def add(self, specs: dict[str, Json], uploads: Mapping[str, Path]) -> None:
        """All are checked before any is sent, and an identical existing task is skipped."""
        run = self._run
        self.check_open()
        new = {task: spec for task, spec in specs.items() if self._added.get(task) != spec["definition"]}
        for task in new:
            if task in self._added or task in run.graph.ids or task in run.graph.groups:
                raise InvalidWorkflow(
                    f"{run.name} has another task or group named {task!r}; choose a new name"
                )
        try:
            self._check({task: spec["definition"] for task, spec in new.items()})
            self._uploader.upload(uploads)
            for task, spec in new.items():
                run.backend.add_node(run.snapshot, task, spec)
                self._added[task] = spec["definition"]
        except BaseException:
            vars(self).pop("_checked", None)  # the cached graph may now have tasks that were never sent
            raise

    def _check(self, definitions: dict[str, Json]) -> None:
        """A task whose parents have not been added yet cannot be checked, and is left to the operator."""
        graph, unusable = self._checked
        needs = {task: names_needed(each) for task, each in definitions.items()}
        waiting: dict[str, list[str]] = {}
        for task, needed in needs.items():
            needed -= {name for name in needed if name in graph.ids or name in graph.groups} - unusable
            for parent in needed:
                waiting.setdefault(parent, []).append(task)
        ready = [task for task, needed in needs.items() if not needed]
        for task in ready:
            if problem := extend(graph, len(graph.ids), task, definitions[task])[1]:
                raise InvalidWorkflow(problem)
            for child in waiting.get(task, ()):
                needs[child].remove(task)
                ready += [] if needs[child] else [child]
