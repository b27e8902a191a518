"""Shrinks dimensions, together with the other axes, attributes and constants that are tied to them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.reduce.problem import Edit, Problem
from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.generators import stretching
from ortfuzz.generators.case import Case, split_step
from ortfuzz.generators.editing import edited
from ortfuzz.generators.protos import all_graphs, to_array
from ortfuzz.generators.value import Array, Value, tensors_of

Axis = tuple[str, int]
# The new size for an axis of a value, given its old one.
Resize = Callable[[Axis, int], int]

_COUNT_ATTRIBUTES = frozenset("num_heads kv_num_heads q_num_heads group K N rotary_embedding_dim hidden_size".split())
_MAX_SHAPE_OPERAND = 8
# Below this size, the worker cannot tell whether rows are independent.
_LEAST_STRETCH, _STRETCH_TRIES = 257, 24


def shrink_sizes(problem: Problem) -> None:
    def edits(case: Case) -> Iterator[Edit]:
        values = problem.values
        leaves = [value.name for value in case.model.graph.input] + [each.name for each in case.model.graph.initializer]
        axes = {(name, axis): size for name in leaves for axis, size in enumerate(values.type(name).dims) if size > 1}
        inner = {size for graph in all_graphs(case.model.graph) for tensor in graph.initializer for size in tensor.dims}
        sizes = sorted({*axes.values(), *(size for size in inner if size > 1)}, reverse=True)
        yield from _fewer_heads(case, values)
        for tied in _tied_axes(case, values, axes):
            for smaller in _smaller(axes[min(tied)]):
                yield partial(edited, case, partial(_resize, partial(_only, tied, smaller), {}))
        for mapping in _size_maps(sizes):
            for counts in (mapping, {}):
                yield partial(edited, case, partial(_resize, partial(_mapped, mapping), counts))

    # A race grows rarer as the work shrinks, and each size at which it hides takes seconds to rule out.
    if "threads" not in problem.best.settings.steps:
        problem.exhaust(edits)


def least_stretch(problem: Problem) -> None:
    """Finds the size at which the bug begins. That is often next to a power of two, so those are tried first."""

    def shows(size: int) -> bool:
        return problem.attempt(lambda: stretching.with_size(problem.best, size), any_size=True)

    low, high = _LEAST_STRETCH - 1, stretching.size_of(problem.best)
    for _ in range(_STRETCH_TRIES):
        if high - low < 2:
            break
        round_sizes = [
            each for bits in range(9, 33) for each in (2**bits - 1, 2**bits, 2**bits + 1) if low < each < high
        ]
        size = round_sizes[len(round_sizes) // 2] if round_sizes else (low + high) // 2
        low, high = (low, size) if shows(size) else (size, high)


def _smaller(size: int) -> list[int]:
    """A step is repeated while it works, so a long axis needs some between halving and taking one off."""
    steps = (size - size // 8, size - size // 64) if size > 32 else ()
    return sorted({each for each in (1, 2, 8, 16, 32, size // 2, *steps, size - 1) if 0 < each < size})


def _only(tied: frozenset[Axis], smaller: int, axis: Axis, size: int) -> int:
    return smaller if axis in tied else size


def _mapped(mapping: Mapping[int, int], _: Axis, size: int) -> int:
    return mapping.get(size, size)


def _size_maps(sizes: list[int]) -> Iterator[dict[int, int]]:
    """Every use of one size at once; then every multiple of it, as when a head size shrinks."""
    for size in sizes:
        yield from ({size: smaller} for smaller in _smaller(size))
    for size in sizes:
        multiples = [each for each in sizes if each % size == 0]
        for divisor in (size, size // 8, size // 16, 2):
            if divisor > 1 and size % divisor == 0 and len(multiples) > 1:
                yield {each: each // divisor for each in multiples}


def _fewer_heads(case: Case, values: Values) -> Iterator[Edit]:
    """One head in every attention node, with the widths and cache axes that follow from that."""
    mapping: dict[int, int] = {}
    pasts: set[Axis] = set()
    for node in case.model.graph.node:
        counts = {each.name: each.i for each in node.attribute if each.name.endswith("num_heads") and each.i > 0}
        if "num_heads" not in counts or not node.input or len(shape := values.type(node.input[0]).dims) != 3:
            continue
        heads, kv_heads = counts["num_heads"], counts.get("kv_num_heads", counts["num_heads"])
        packed = "kv_num_heads" in counts and not any(node.input[1:2])
        head_size = shape[2] // (heads + 2 * kv_heads * packed)
        mapping.update(
            {heads * head_size: head_size, kv_heads * head_size: head_size, shape[2]: head_size * (1 + 2 * packed)}
        )
        pasts.update(
            (name, 0 if slot == 11 else 1)
            for slot, name in enumerate(node.input)
            if slot in (3, 4, 10, 11) and "kv_num_heads" in counts
        )

    def change(model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
        _resize(lambda axis, size: 1 if axis in pasts else mapping.get(size, size), mapping, model, feeds)
        for attribute in (each for node in model.graph.node for each in node.attribute):
            if attribute.name.endswith("num_heads"):
                attribute.i = 1

    if mapping:
        yield partial(edited, case, change)


def _tied_axes(case: Case, values: Values, leaf_axes: Mapping[Axis, int]) -> list[frozenset[Axis]]:
    """Groups of input and weight axes that have to stay equal, going by how nodes line their operands up."""
    leader: dict[Axis, Axis] = {}

    def find(axis: Axis) -> Axis:
        while axis in leader:
            axis = leader[axis]
        return axis

    def tie(a: str, at: int, b: str, other: int) -> None:
        first, second = values.type(a).dims, values.type(b).dims
        if -len(first) <= at < len(first) and -len(second) <= other < len(second) and first[at] == second[other]:
            roots = find((a, at % len(first))), find((b, other % len(second)))
            if roots[0] != roots[1]:
                leader[roots[0]] = roots[1]

    for node in case.model.graph.node:
        inputs, outputs = list(filter(None, node.input)), list(filter(None, node.output))
        if node.op_type == "MatMul" and len(inputs) == 2:
            tie(inputs[0], -1, inputs[1], -2)
            tie(inputs[1], -1, outputs[0], -1)
            for axis in range(-6, -1):
                tie(inputs[0], axis, outputs[0], axis)
        elif node.op_type == "Transpose" and node.attribute:
            for axis, source in enumerate(node.attribute[0].ints):
                tie(inputs[0], source, outputs[0], axis)
        else:
            for name in inputs if outputs else ():
                for axis in range(-6, 0):
                    tie(name, axis, outputs[0], axis)
    groups: dict[Axis, set[Axis]] = {}
    for leaf_axis in leaf_axes:
        groups.setdefault(find(leaf_axis), set()).add(leaf_axis)
    return [frozenset(group) for group in groups.values()]


def _resize(resize: Resize, counts: Mapping[int, int], model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    """`counts` also applies to attributes that count channels, and to small integer constants such as shapes."""

    def cropped(name: str, array: Array) -> Array:
        kept = np.asarray(
            array[tuple(slice(resize((name, axis), size)) for axis, size in enumerate(array.shape))], array.dtype
        )
        if counts and kept.dtype == np.int64 and kept.ndim == 1 and kept.size <= _MAX_SHAPE_OPERAND:
            return np.array([counts.get(each, each) for each in array.tolist()], np.int64)
        return kept

    for key, array in tensors_of(feeds).items():
        feeds[key] = cropped(split_step(key)[0], array)
    for graph in all_graphs(model.graph):
        graph.ClearField("value_info")
        for tensor in graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(cropped(tensor.name, to_array(tensor)), tensor.name))
        for value in (*graph.input, *graph.output):
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.HasField("dim_value"):
                    dim.dim_value = resize((value.name, axis), dim.dim_value)
        for attribute in (each for node in graph.node for each in node.attribute if each.name in _COUNT_ATTRIBUTES):
            attribute.i = counts.get(attribute.i, attribute.i)
