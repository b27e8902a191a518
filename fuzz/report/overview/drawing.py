"""Lays out a small graph in layers, for the report to draw as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.signature import attribute_values

MAX_NODES = 40
_ROW_GAP, _LINE, _GAP, _LETTER, _MAX_LABEL, _MAX_NOTES = 26, 16, 14, 7.2, 44, 5


@dataclass(frozen=True)
class Box:
    lines: list[str]
    x: float
    y: float
    width: float
    height: int
    row: int
    mark: str


@dataclass(frozen=True)
class Drawing:
    """Each of `edges` is the data of an SVG path."""

    boxes: list[Box]
    edges: list[str]
    width: float
    height: float


class Node(NamedTuple):
    """`notes` are the lines under its operator. A graph's input or weight is a `leaf`."""

    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    notes: Sequence[str] = ()
    guilty: bool = False
    leaf: bool = False


def described(case: Case, kernel: str | None) -> list[Node]:
    """With types, shapes and attributes. The nodes of `kernel` are guilty."""
    graph = case.model.graph
    if len(graph.node) > MAX_NODES:
        return []
    types, weights = case_types(case).types, {tensor.name for tensor in graph.initializer}

    def typed(name: str) -> list[str]:
        known = types.get(name)
        dims = ",".join("?" if size is None else str(size) for size in known.shape) if known and known.shape else ""
        return [f"{dtype_name(known.dtype)}[{dims}]"] if known and known.dtype else []

    def notes(node: onnx.NodeProto) -> list[str]:
        values = ((name, v) for name, v in attribute_values(node).items() if isinstance(v, int | float | str | list))
        attributes = [f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}" for name, value in values]
        return [*attributes[:_MAX_NOTES], *(f"→ {each}" for name in node.output[:1] for each in typed(name))]

    leaves = dict.fromkeys([*(value.name for value in graph.input), *sorted(weights)])
    return [
        *(Node(f"{name}{' (constant)' * (name in weights)}", (), [name], typed(name), leaf=True) for name in leaves),
        *(Node(n.op_type, [*n.input], [*n.output], notes(n), n.op_type == kernel) for n in graph.node),
    ]


def draw(nodes: Sequence[Node], other: Sequence[Node] | None) -> Drawing | None:
    """The nodes that the `other` graph lacks are marked as changed."""
    if not 0 < sum(not node.leaf for node in nodes) <= MAX_NODES:
        return None
    producer = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    sources = [sorted({producer[name] for name in node.inputs if name in producer}) for node in nodes]
    depths: list[int] = []
    for own in sources:
        depths.append(1 + max((depths[source] for source in own if source < len(depths)), default=-1))
    for index in (index for index, node in enumerate(nodes) if node.leaf):
        # Right above the first node that reads it.
        depths[index] = min((depths[at] for at, own in enumerate(sources) if index in own), default=1) - 1
    lines = [[str(line)[:_MAX_LABEL] for line in (node.operator, *node.notes)] for node in nodes]
    widths = [max(map(len, own)) * _LETTER + 18 for own in lines]
    rows = [[index for index, depth in enumerate(depths) if depth == row] for row in range(max(depths) + 1)]
    extents = [sum(widths[index] + _GAP for index in row) for row in rows]
    # The margin leaves room for edges that bend around the rows they skip.
    width, boxes, y = max(extents) + 90, {}, 2
    for depth, row in enumerate(rows):
        x = (width - extents[depth] + _GAP) / 2
        for index in row:
            node, height = nodes[index], len(lines[index]) * _LINE + 10
            changed = other is not None and not node.leaf and all(node[:3] != each[:3] for each in other)
            mark = "guilty" if node.guilty else "changed" if changed else "leaf" if node.leaf else ""
            boxes[index] = Box(lines[index], round(x, 1), y, round(widths[index], 1), height, depth, mark)
            x += widths[index] + _GAP
        y += max((boxes[index].height for index in row), default=0) + _ROW_GAP
    edges = [_edge(boxes[source], boxes[index]) for index, own in enumerate(sources) for source in own]
    return Drawing(list(boxes.values()), edges, round(width), y - _ROW_GAP + 2)


def _edge(start: Box, end: Box) -> str:
    x1, y1, x2, y2 = start.x + start.width / 2, start.y + start.height, end.x + end.width / 2, end.y
    bend = 80 if end.row - start.row > 1 else 0
    return f"M{x1:.0f} {y1:.0f}C{x1 + bend:.0f} {y1 + 14:.0f} {x2 + bend:.0f} {y2 - 14:.0f} {x2:.0f} {y2:.0f}"
