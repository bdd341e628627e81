"""A graph as boxes and arrows, with tasks that are alike folded into one box where there are many."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field

from towline.graph import ALL_TASKS, Graph, Vertex
from towline.profile import grouping

FEW_BOXES = 40  # this many can be read at a glance
_MANY_BOXES = 120
MAX_BOXES = 400  # no unfolding goes beyond this
_PARTS = 10  # how many boxes a large fold opens into


@dataclass(eq=False)
class Box:
    """One task, several tasks folded together or, with no members, the end of a group."""

    id: str  # a nested fold's id starts with that of the fold which contains it
    label: str
    members: list[Vertex]
    within: str | None = None  # the fold that it came out of


@dataclass
class Outline:
    boxes: list[Box] = field(default_factory=list)  # roughly, parents first
    arrows: list[tuple[int, int]] = field(default_factory=list)  # by position; folding can make cycles


def whole(graph: Graph) -> Outline:
    return _connect(graph, [_single(vertex) for vertex in _tasks(graph)])


def folded(graph: Graph, unfolded: Collection[str] = ()) -> Outline:
    boxes = [_fold(f"f{members[0].id}", members) for members in _partition(graph)]
    for wanted in sorted(unfolded, key=len):
        for at, box in enumerate(boxes):
            if box.id == wanted and len(box.members) > 1:
                if len(boxes) + len(parts := list(_unfold(box))) <= MAX_BOXES:
                    boxes[at : at + 1] = parts
                break
    return _connect(graph, boxes)


def _tasks(graph: Graph) -> list[Vertex]:
    depths = _depths(graph)
    return sorted(graph.tasks, key=lambda vertex: (depths[vertex.id], vertex.id))


def _depths(graph: Graph) -> dict[int, int]:
    depths: dict[int, int] = {}
    for vertex in map(graph.vertex, graph.order):
        depths[vertex.id] = max((depths[each] for each in vertex.parents), default=0) + (not vertex.is_group)
    return depths


def _partition(graph: Graph) -> list[list[Vertex]]:
    """Group the tasks into boxes, by the finest strategy that gives few enough."""
    tasks, depths = _tasks(graph), _depths(graph)
    deepest = max(depths.values(), default=1)
    strategies: list[tuple[Callable[[Vertex], Hashable], int]] = [
        (lambda each: each.id, FEW_BOXES),
        (lambda each: each.task.group or (grouping.kind_of(each.task), depths[each.id]), FEW_BOXES),
        (lambda each: grouping.kind_of(each.task), _MANY_BOXES),
        (lambda each: each.task.group or (grouping.function_of(each.task), depths[each.id]), _MANY_BOXES),
        (lambda each: grouping.function_of(each.task), _MANY_BOXES),
        (lambda each: depths[each.id] * _PARTS // deepest, _MANY_BOXES),
    ]
    for key, most in strategies:
        parts: dict[Hashable, list[Vertex]] = defaultdict(list)
        for vertex in tasks:
            parts[key(vertex)].append(vertex)
        if len(parts) <= most:
            break
    return list(parts.values())


def _single(vertex: Vertex, within: str | None = None) -> Box:
    return Box(f"t{vertex.id}", vertex.task.name, [vertex], within)


def _fold(id: str, members: list[Vertex], within: str | None = None) -> Box:
    if len(members) == 1:
        return _single(members[0], within)
    return Box(id, grouping.label_of([each.task for each in members]), members, within)


def _unfold(box: Box) -> Iterator[Box]:
    if len(box.members) <= FEW_BOXES:
        yield from (_single(each, box.id) for each in box.members)
        return
    size = 10
    while size * _PARTS * 2 < len(box.members):
        size *= 10
    for start in range(0, len(box.members), size):
        part = _fold(f"{box.id}.{start // size}", box.members[start : start + size], box.id)
        if len(part.members) > 1:
            part.label += f" · part {'.'.join(str(int(n) + 1) for n in part.id.split('.')[1:])}"
        yield part


def _connect(graph: Graph, boxes: list[Box]) -> Outline:
    place = {vertex.id: at for at, box in enumerate(boxes) for vertex in box.members}
    arrows: set[tuple[int, int]] = set()
    sources: dict[int, set[int]] = {}
    for group in (each for each in graph.others.values() if each.is_group and each.children):
        members = [
            vertex for vertex in map(graph.vertex, group.parents) if _needs_arrow(graph, vertex, group)
        ]
        sources[group.id] = {place[each.id] for each in members}
        if len(sources[group.id]) > 1 and len({place[each] for each in group.children}) > 1:
            arrows |= {(each, len(boxes)) for each in sources[group.id]}
            sources[group.id] = {len(boxes)}
            boxes.append(Box(f"g{-group.id}", group.task.name, []))
    for vertex in graph.tasks:
        for parent in vertex.parents:
            starts = sources[parent] if parent in sources else (place[parent],)
            arrows.update((each, place[vertex.id]) for each in starts)
    return Outline(boxes, sorted(each for each in arrows if each[0] != each[1]))


def _needs_arrow(graph: Graph, member: Vertex, group: Vertex) -> bool:
    """Whether a group's member gets an arrow to the group's followers.

    In ALL_TASKS, only the last tasks do.
    """
    if group.task.name != ALL_TASKS:
        return True
    followers = map(graph.vertex, member.children)
    return all(each is group or each.epilogue or not _has_follower(graph, each) for each in followers)


def _has_follower(graph: Graph, child: Vertex) -> bool:
    """Whether `child` is a task, or a group that an ordinary task depends on."""
    return not child.is_group or any(not graph.vertex(each).epilogue for each in child.children)
