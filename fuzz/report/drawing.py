"""Lays out a small graph in layers, for the report to draw as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MAX_NODES = 40
_ROW, _HEIGHT, _GAP, _LETTER, _MAX_LABEL = 52, 26, 14, 7.2, 30


@dataclass(frozen=True)
class Box:
    label: str
    x: float
    y: float
    width: float
    changed: bool


@dataclass(frozen=True)
class Drawing:
    """Each of `edges` is the data of an SVG path."""

    boxes: list[Box]
    edges: list[str]
    width: float
    height: float


def draw(nodes: Sequence[Sequence[Any]], other: Sequence[Sequence[Any]] | None) -> Drawing | None:
    """A node is (operator, inputs, outputs). Those that the `other` graph lacks are marked as changed."""
    if not 0 < len(nodes) <= MAX_NODES:
        return None
    producer = {name: index for index, (_, _, outputs) in enumerate(nodes) for name in outputs if name}
    sources = [sorted({producer[name] for name in inputs if name in producer}) for _, inputs, _ in nodes]
    depths: list[int] = []
    for own in sources:
        depths.append(1 + max((depths[source] for source in own if source < len(depths)), default=-1))
    labels = [str(node[0])[:_MAX_LABEL] for node in nodes]
    widths = [len(label) * _LETTER + 18 for label in labels]
    rows = [[index for index, depth in enumerate(depths) if depth == row] for row in range(max(depths) + 1)]
    extents = [sum(widths[index] + _GAP for index in row) for row in rows]
    # The margin leaves room for edges that bend around the rows they skip.
    width, boxes = max(extents) + 90, {}
    for depth, row in enumerate(rows):
        x = (width - extents[depth] + _GAP) / 2
        for index in row:
            changed = other is not None and list(nodes[index]) not in [list(node) for node in other]
            boxes[index] = Box(labels[index], round(x, 1), depth * _ROW + 2, round(widths[index], 1), changed)
            x += widths[index] + _GAP
    edges = [_edge(boxes[source], boxes[index]) for index, own in enumerate(sources) for source in own]
    return Drawing(list(boxes.values()), edges, round(width), len(rows) * _ROW - _ROW + _HEIGHT + 4)


def _edge(start: Box, end: Box) -> str:
    x1, y1, x2, y2 = start.x + start.width / 2, start.y + _HEIGHT, end.x + end.width / 2, end.y
    bend = 80 if y2 - y1 > _ROW else 0
    return f"M{x1:.0f} {y1:.0f}C{x1 + bend:.0f} {y1 + 14:.0f} {x2 + bend:.0f} {y2 - 14:.0f} {x2:.0f} {y2:.0f}"
