"""Turns a Dask graph into calls that hold none of its keys.

Many keys are random, and Dask orders some arguments by their hashes. A call here depends only on functions,
values and the graph's shape, so a program that is started again makes the same calls in the same order.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, NamedTuple, TypeVar

from dask.task_spec import Alias, DataNode, Task, TaskRef

from towline.dask.steps import EncodedStep, Operand

T = TypeVar("T")
_SHORT_TEXT = 100


@dataclass(eq=False, slots=True)
class Constant:
    value: Any


@dataclass(eq=False, slots=True)
class Step:
    """One function, applied to constants and to the results of other steps."""

    keywords: list[str]
    operands: list["Step | Constant"]  # the function, its positional arguments, and those of the keywords


class Call(NamedTuple):
    last: Step
    steps: list[EncodedStep]
    inputs: list[Step | Constant]  # a step here is the last of an earlier call


class Plan(NamedTuple):
    calls: Iterator[Call]  # each after those that it needs
    results: list[Step | Constant]


def plan(graph: Mapping[Any, Any], keys: list[Any], *, fuse: bool) -> Plan:
    """A call for each task that `keys` need. With `fuse`, a chain of tasks with no branches is one call."""
    for key in keys:
        if key not in graph:
            raise KeyError(f"{key!r} is not a key of the Dask graph")
    values = _convert_graph(graph, keys, {})
    results = [values[key] for key in keys]
    wanted = [each for each in results if isinstance(each, Step)]
    ends = {each for each in values.values() if isinstance(each, Step)}
    if fuse:
        ends -= _inside_chains(ends) - set(wanted)
    return Plan((_call(step, ends) for step in _in_order(wanted, _earlier_steps) if step in ends), results)


def _convert_graph(
    graph: Mapping[Any, Any], keys: list[Any], given: dict[Any, Step | Constant]
) -> dict[Any, Step | Constant]:
    def dependencies(key: Any) -> Iterator[Any]:
        for dependency in () if key in given else graph[key].dependencies:
            if dependency not in graph and dependency not in given:
                raise ValueError(f"the Dask task {key!r} needs {dependency!r}, which is not in the graph")
            yield dependency

    values = dict(given)
    for key in _in_order(keys, dependencies):
        if key not in given:
            values[key] = _convert(graph[key], values)
    return values


def _convert(node: Any, values: dict[Any, Step | Constant]) -> Step | Constant:
    if isinstance(node, Alias):
        return values[node.target]
    if isinstance(node, TaskRef):
        return values[node.key]
    if not isinstance(node, Task):
        return Constant(node.value if isinstance(node, DataNode) else node)
    if node.has_subgraph():  # tasks that Dask has fused
        graph, key, names, *arguments = node.args
        given = {name: _convert(each, values) for name, each in zip(names, arguments, strict=True)}
        return _convert_graph(graph, [key], given)[key]
    arguments = [_convert(each, values) for each in (*node.args, *node.kwargs.values())]
    return Step(list(node.kwargs), [Constant(node.func), *arguments])


def _inside_chains(ends: set[Step]) -> set[Step]:
    """The tasks that only one task needs, which needs no other."""
    needs = [
        {each for step in _steps_of(end, ends) for each in _earlier_steps(step) if each in ends}
        for end in ends
    ]
    dependents = Counter(each for needed in needs for each in needed)
    return {each for needed in needs if len(needed) == 1 for each in needed if dependents[each] == 1}


def _call(last: Step, ends: set[Step]) -> Call:
    steps = _steps_of(last, ends)
    own = set(steps)
    # Each input is an argument of its own, so that a large one that many calls share travels once.
    inputs = {
        _identity(each): each
        for step in steps
        for each in step.operands
        if each not in own and not _is_small(each)
    }
    positions = {identity: position for position, identity in enumerate([*inputs, *map(id, steps)])}

    def encode(operand: Step | Constant) -> Operand:
        is_inline = isinstance(operand, Constant) and _is_small(operand)
        return [operand.value] if is_inline else positions[_identity(operand)]  # type: ignore[union-attr]

    return Call(last, [[step.keywords, *map(encode, step.operands)] for step in steps], [*inputs.values()])


def _identity(operand: Step | Constant) -> int:
    return id(operand.value if isinstance(operand, Constant) else operand)


def _is_small(operand: Step | Constant) -> bool:
    if isinstance(operand, Step):
        return False
    kind = type(operand.value)
    return kind in (NoneType, bool, int, float) or (kind is str and len(operand.value) <= _SHORT_TEXT)


def _earlier_steps(step: Step) -> Iterator[Step]:
    return (each for each in step.operands if isinstance(each, Step))


def _steps_of(last: Step, ends: set[Step]) -> list[Step]:
    return list(_in_order([last], lambda step: (each for each in _earlier_steps(step) if each not in ends)))


def _in_order(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """All that `roots` need, depth first, each after what it needs. A long chain takes no recursion."""
    done: set[T] = set()
    for root in roots:
        path = {} if root in done else {root: iter(needs(root))}
        while path:
            current, rest = path.popitem()
            for needed in rest:
                if needed in path or needed == current:
                    raise ValueError(f"the Dask graph has a cycle through {needed!r}")
                if needed not in done:
                    path[current], path[needed] = rest, iter(needs(needed))
                    break
            else:
                done.add(current)
                yield current
