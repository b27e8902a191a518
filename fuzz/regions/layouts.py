"""Finds a model's values again in a graph that ORT has turned to channels last, which gives them other names."""

from collections.abc import Mapping

import numpy as np
import onnx

from ortfuzz.generators.value import Array


def lineages(graph: onnx.GraphProto) -> dict[str, int]:
    """For each computed value, a hash of the operators and weights that led to it. Transposes have no part in it."""
    found: dict[str, int] = {}
    for node in graph.node:
        sources = tuple(found.get(name, hash(name)) for name in node.input)
        for slot, name in enumerate(node.output):
            found[name] = (
                sources[0] if node.op_type == "Transpose" else hash((node.op_type.removeprefix("Nhwc"), slot, sources))
            )
    return found


def twins(turned: onnx.GraphProto, plain: Mapping[str, int]) -> dict[str, str]:
    """The name in the `plain` graph of each value that the turned one has only under another."""
    own = lineages(turned)
    names = {lineage: name for name, lineage in reversed([*plain.items()]) if name not in own}
    return {name: names.pop(lineage) for name, lineage in own.items() if lineage in names and name not in plain}


def laid_out_like(turned: Array, plain: Array) -> Array | None:
    """Where its shape would fit either way, the values decide."""
    ways = [turned, *([np.ascontiguousarray(np.moveaxis(turned, -1, 1))] if turned.ndim > 2 else [])]
    fitting = [each for each in ways if (each.shape, each.dtype) == (plain.shape, plain.dtype)]
    return max(fitting, key=lambda each: np.count_nonzero(each == plain), default=None)
