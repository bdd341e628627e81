"""Lays out the boxes and arrows of an outline in layers."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from itertools import pairwise

Arrow = tuple[int, int]
Point = tuple[float, float]

BOX = (184, 52)  # the smallest
_INDENT, _LETTER = 42, 6  # of a caption
_VIEW = (1200, 560)  # the direction in which the graph fits this best is taken
_DENSE = 80  # arrows; with more, those that others imply are left out
_SMALL = 300  # arrows; with more, the layout is rougher and quicker
_BEND = 0.3  # the room that an arrow takes as it passes a layer, where a box takes 1
_MARGIN = 24


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    downwards: bool
    centres: list[Point]
    routes: dict[Arrow, list[Point]]  # the bends of each arrow that is drawn
    backward: frozenset[Arrow]


def unavailable_reason() -> str | None:
    """Why the graph cannot be laid out, or None.

    The library is an extra, since not every Linux has a wheel of it.
    """
    if find_spec("fast_sugiyama"):
        return None
    return "Drawing the graph needs Towline's extra `ui`, which is one package: pip install fast-sugiyama"


def box_for(captions: Iterable[str]) -> Point:
    """A size that holds each caption. It grows in steps, so that a live graph seldom moves."""
    needed = _INDENT + _LETTER * max(map(len, captions), default=0)
    return BOX[0] + 32 * max(0, math.ceil((needed - BOX[0]) / 32)), BOX[1]


@lru_cache(maxsize=32)
def lay_out(boxes: int, arrows: tuple[Arrow, ...], box: Point = BOX) -> Layout:
    backward = _backward(arrows)
    forward = {each[::-1] if each in backward else each for each in arrows}
    if len(forward) > _DENSE:
        forward = _reduced(forward)
    places, chains = _layers(boxes, sorted(forward))
    breadth = max((across for across, _ in places.values()), default=0)
    depth = max((layer for _, layer in places.values()), default=0)

    def size(downwards: bool) -> Point:
        x, y = point(breadth, depth, downwards)
        return x + box[0] / 2 + _MARGIN, y + box[1] / 2 + _MARGIN

    def point(across: float, layer: int, downwards: bool) -> Point:
        x, y = (across * (box[0] + 20), layer * 88) if downwards else (layer * (box[0] + 56), across * 72)
        return round(x + box[0] / 2 + _MARGIN, 1), round(y + box[1] / 2 + _MARGIN, 1)

    def fit(downwards: bool) -> float:
        return min(1, *(room / needed for room, needed in zip(_VIEW, size(downwards), strict=True)))

    # A graph that must be scrolled anyway reads best with its names stacked.
    downwards = fit(True) > max(fit(False), 0.6) or (depth > breadth and fit(False) < 0.6)
    routes = {}
    for arrow in arrows:
        if (chain := chains.get(arrow[::-1] if arrow in backward else arrow)) is not None:
            routes[arrow] = [point(*places[each], downwards) for each in chain]
    centres = [point(*places[str(at)], downwards) for at in range(boxes)]
    return Layout(*size(downwards), downwards, centres, routes, backward)


def _parents(arrows: set[Arrow]) -> dict[int, list[int]]:
    parents = defaultdict(list)
    for source, target in sorted(arrows):
        parents[target].append(source)
    return parents


def _backward(arrows: tuple[Arrow, ...]) -> frozenset[Arrow]:
    """Arrows that, turned round, leave no cycle. Boxes are numbered roughly parents first."""
    forward, turned = set(arrows), set[Arrow]()
    while len(turned) < 20:
        try:
            TopologicalSorter(_parents(forward)).prepare()
            return frozenset(turned)
        except CycleError as error:
            arrow = max(pairwise(error.args[1]), key=lambda each: each[0] - each[1])
            turned.add(arrow)
            forward = forward - {arrow} | {arrow[::-1]}
    return frozenset(each for each in arrows if each[0] > each[1])


def _reduced(arrows: set[Arrow]) -> set[Arrow]:
    """The transitive reduction: the arrows that no other path implies."""
    parents, kept = _parents(arrows), set()
    above: dict[int, set[int]] = {}
    for box in TopologicalSorter(parents).static_order():
        implied = set[int]().union(*(above[each] for each in parents[box]))
        kept |= {(each, box) for each in parents[box] if each not in implied}
        above[box] = implied | set(parents[box])
    return kept


def _layers(
    boxes: int, arrows: list[Arrow]
) -> tuple[dict[str | int, tuple[float, int]], dict[Arrow, list[str | int]]]:
    """The place of each box (by its number, as text) and bend (an int), and the bends of each arrow."""
    from fast_sugiyama import from_edges

    places: dict[str | int, tuple[float, int]] = {}
    chains: dict[Arrow, list[str | int]] = {}
    is_small, offset = len(arrows) <= _SMALL, 0.0
    # Its own numbers for the bends come after those of the boxes, so these must have no gaps.
    linked = sorted({box for arrow in arrows for box in arrow})
    number = {box: at for at, box in enumerate(linked)}
    parts = from_edges(
        [(number[source], number[target]) for source, target in arrows],
        vertex_spacing=100,
        dummy_vertices=True,
        dummy_size=_BEND,
        ranking_type="minimize" if is_small else "up",
        transpose=is_small,
    )
    for positions, _, _, edges in parts if arrows else ():
        name: dict[str | int, str | int] = {
            each: str(linked[int(each)]) if int(each) < len(linked) else len(places) + at
            for at, (each, _) in enumerate(positions)
        }
        levels = {y: layer for layer, y in enumerate(sorted({y for _, (_, y) in positions}, reverse=True))}
        left = min(x for _, (x, _) in positions)
        edge_of: dict[int, float] = {}  # how far each layer is filled
        for each, (x, y) in sorted(positions, key=lambda position: position[1]):
            half = (1 if isinstance(name[each], str) else _BEND) / 2
            across = max(offset + (x - left) / 100, edge_of.get(levels[y], offset - half) + half)
            places[name[each]], edge_of[levels[y]] = (across, levels[y]), across + half
        offset = max(edge_of.values()) + 0.5
        following = {name[source]: name[target] for source, target in edges or ()}
        for source, target in ((name[source], name[target]) for source, target in edges or ()):
            if isinstance(source, str):
                chain: list[str | int] = []
                while isinstance(target, int):
                    chain.append(target)
                    target = following[target]
                chains[int(source), int(target)] = chain
    columns = max(4, 1 + max((layer for _, layer in places.values()), default=0))
    for at, box in enumerate(each for each in range(boxes) if each not in number):
        places[str(box)] = (offset + at // columns, at % columns)
    return places, chains
