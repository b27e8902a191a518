"""Moves an attribute off its default, for any operator that onnx has a schema for."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT8, INT32, INT64, UINT8, dtype_name
from ortfuzz.generators.graph import Graph, Node
from ortfuzz.generators.twists import Site, Twisted, TwistKind

# Patterns own these: they are tied to the sizes of other operands, or ask for a precision that the spec leaves open.
_LEFT_ALONE = frozenset(
    "block_size blocksize num_heads q_num_heads kv_num_heads rotary_embedding_dim num_outputs seed stash_type "
    "saturate round_mode precision softmax_precision training_mode momentum qk_matmul_output_mode "
    "left_window_size right_window_size".split()
)
_WORDS = {
    "auto_pad": ("SAME_UPPER", "SAME_LOWER", "VALID"),
    "approximate": ("tanh", "none"),
    ("Pad", "mode"): ("reflect", "edge", "wrap", "constant"),
    ("DepthToSpace", "mode"): ("CRD", "DCR"),
}
_TYPES = (FLOAT, FLOAT16, DOUBLE, INT8, UINT8, INT32, INT64, BOOL)


def _attributes(graph: Graph, node: Node) -> list[tuple[str, str, Any]]:
    """Each one's name, type and default."""
    schema = graph.schema(node)
    specs = sorted(schema.attribute_specs.items()) if schema else []
    return [(name, spec.type, spec.default) for name, spec in specs if name not in _LEFT_ALONE]


def _candidates(node: Node, name: str, kind: str, default: Any, rank: int) -> Iterable[Any]:
    spatial = max(rank - 2, 0)
    match name, kind:
        case "axis" | "start" | "end", "INT":
            return range(-rank, rank + 1)
        case "axes", "INTS":
            return [*((axis,) for axis in range(-rank, rank)), (-2, -1), (-1, 0), tuple(range(rank))]
        case "perm", _:
            every = list(itertools.permutations(range(min(rank, 5))))
            return [*every[:: max(len(every) // 6, 1)], every[-1], every[0], *every[1:3]]
        case "pads", _:
            return [(a,) * spatial + (b,) * spatial for a, b in ((0, 0), (1, 1), (0, 1), (1, 0))]
        case "strides" | "dilations" | "kernel_shape", _:
            return [(1,) * spatial, (2,) * spatial, (3,) * spatial, (*(1,) * (spatial - 1), 2)]
        case "to" | "output_dtype", _:
            return _TYPES
        case "epsilon", _:
            return (0.25, 1e-9)
        case _, "FLOAT":
            return (0.5, 2.0, 0.0, -1.0, 1.0)
        case "group" | "p", "INT":
            return (1, 2)
        case _, "INT" if default in (0, 1) and not name.startswith("default_"):
            return (0, 1)
        case _, "STRING":
            return _WORDS.get(name) or _WORDS.get((node.op, name), ())
    return ()


class Attribute(TwistKind, name="attribute", weight=22):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            if not (graph.schema(node) and node.inputs):
                continue
            rank = len(graph.types[node.inputs[0]].dims)
            for name, kind, default in _attributes(graph, node):
                current = node.attribute(name)
                values = [value for value in _candidates(node, name, kind, default, rank) if value not in (current, ())]
                if name == "output_dtype":
                    values += [graph.types[node.outputs[0]].dtype] * 4
                if values and current is not None:
                    values.append(None)
                # A switch has one other value and an axis has many; repeating the few gives each attribute its turn.
                yield from ((node.name, (name, value)) for value in values * max(6 // max(len(values), 1), 1))

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node, (name, value) = graph.node(where), how
        shown = dtype_name(value) if value and name in ("to", "output_dtype") else value
        shown = str(list(shown)).replace(" ", "") if isinstance(shown, tuple) else shown
        says = f"{node.op} has no {name}" if value is None else f"{node.op} has {name}={shown}"
        return Twisted(graph.replacing(node, node.with_attribute(name, value)), f"attribute {name}", says)


class Switch(Attribute, name="switch", weight=16):
    """An attribute that is either on or off. More public bugs need one than need any other twist."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            for name, kind, default in _attributes(graph, node):
                if _candidates(node, name, kind, default, 0) == (0, 1):
                    yield node.name, (name, 1 - node.attribute(name, default))
