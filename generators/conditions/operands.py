"""Facts about the types, shapes and values that a node is given. They are undone at the leaves that those come from."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.conditions.condition import Condition, Datum, Edit, Fact, Weight, fact_of, kind, spelled
from ortfuzz.generators.conditions.specimen import Operand, Specimen, nodes_of, set_leaves
from ortfuzz.generators.conditions.values import INFINITY, NAN, tamed, within
from ortfuzz.generators.dtypes import (
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT8,
    INT32,
    INT64,
    UINT8,
    dtype_name,
    is_float,
    numpy_dtype,
    onnx_dtype,
)
from ortfuzz.generators.protos import all_graphs
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.value import Array, Value

_USUAL_TYPES = (FLOAT, INT64, INT32, FLOAT16, DOUBLE, UINT8, INT8)
# The constants that optimizers look for.
_USUAL_SCALARS = (2, 1, 0.5, 0)
_ARITHMETIC = ("Add", "Div", "Mul", "Pow", "Sub")
_LONG_AXIS, _MANY_AXES, _LEAST_SPREAD = 8, 5, 1e-20
# Past these, an integer is lost in a double, an int32, a float and an int16. A short sum takes a few bits more.
_INTEGER_BITS, _SPARE_BITS = (53, 31, 24, 15), 3
_ROOM, _MOST_ELEMENTS, _MORE_VALUES = 4, 20_000, 256


def _typed(specimen: Specimen) -> Iterator[tuple[Operand, tuple[int, ...], int]]:
    """The operands whose shape and element type are known."""
    for each in specimen.operands:
        if (known := specimen.types.get(each.name)) and known.dtype and known.static and each.name:
            yield each, known.dims, known.dtype


def _reshaped(specimen: Specimen, operand: Operand, old: tuple[int, ...], new: tuple[int, ...]) -> Edit:
    """The nearest leaf that has the operand's shape gets the new one."""

    def edit() -> Case:
        names = [name for name in specimen.sources(operand.name) if specimen.leaves[name].shape == old][:1]
        return specimen.with_leaves({name: _resized(specimen.leaves[name], new) for name in names})()

    return edit


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    if array.size:
        return np.resize(array, shape)
    return np.full(shape, "a" if array.dtype == object else is_float(array.dtype)).astype(array.dtype)


def roomier(specimen: Specimen) -> Iterator[Case]:
    """The case with longer axes in its first data: all of them, those past the channels, or the last."""
    data = (specimen.leaves[name] for each in specimen.operands[:1] for name in specimen.sources(each.name))
    for shape in [each.shape for each in data if each.ndim][:1]:
        for start in dict.fromkeys(min(each, len(shape) - 1) for each in (0, 2, len(shape))):
            grown = (*shape[:start], *(size and size + _ROOM for size in shape[start:]))
            alike = {name: _resized(array, grown) for name, array in specimen.leaves.items() if array.shape == shape}
            with contextlib.suppress(InvalidGraph):
                if math.prod(grown) <= _MOST_ELEMENTS:
                    yield specimen.with_leaves(alike)()


def with_more_rows(specimen: Specimen) -> Case | None:
    """The case with many rows of ordinary values after those of its first data, if that holds floats."""
    data = (specimen.leaves[name] for each in specimen.operands[:1] for name in specimen.sources(each.name))
    if (first := next(data, None)) is None or not (first.ndim and first.size and is_float(first.dtype)):
        return None
    shape, draw = (_MORE_VALUES // first[0].size + 1, *first.shape[1:]), np.random.default_rng(0).uniform
    alike = {name: a for name, a in specimen.leaves.items() if (a.shape, a.dtype) == (first.shape, first.dtype)}
    with contextlib.suppress(InvalidGraph):
        return specimen.with_leaves(
            {name: np.concatenate([a, draw(-2, 2, shape).astype(a.dtype)]) for name, a in alike.items()}
        )()
    return None


def _emptiness(condition: Condition) -> str:
    axes = tuple(sorted(each for each in condition.failing if each is not None))
    return "is empty" if condition.passing == (None,) else f"is empty along axis {spelled(axes)}"


@kind(_emptiness, rare=True)
def empty(specimen: Specimen) -> Iterator[Fact]:
    hollow = {name: array for name, array in specimen.leaves.items() if not array.size}
    # An empty vector of integers is a list with no entries, such as a scalar's pads.
    tensors = {name: array for name, array in hollow.items() if array.shape != (0,) or array.dtype != np.int64}
    said = set[int]()
    # A bias is mostly empty because its weight is.
    for each, shape, _ in sorted(_typed(specimen), key=lambda each: len(each[1]) < 2):
        if 0 in shape and each.at not in said:
            said.add(each.at)
            filled = (
                {name: _resized(array, tuple(n or size for n in array.shape)) for name, array in arrays.items()}
                for arrays in (tensors, hollow)
                for size in (1, 2)
                if arrays
            )
            edits: list[tuple[Datum, Edit]] = [(None, specimen.with_leaves(arrays)) for arrays in filled]
            for axis in (axis for axis, size in enumerate(shape) if size):
                moved = tuple(0 if at == axis else size or 1 for at, size in enumerate(shape))
                edits.append((axis, _reshaped(specimen, each, shape, moved)))
            yield fact_of(each, edits, shape.index(0))


def _value_facts(specimen: Specimen, telling: bool) -> Iterator[Fact]:
    found: dict[tuple[int, str], tuple[Operand, dict[str, Array]]] = {}
    for each in (each for each in specimen.operands if each.name in specimen.leaves):
        for what, array in tamed(specimen.leaves[each.name], telling):
            found.setdefault((each.at, what), (each, {}))[1][each.name] = array
    for (_, what), (first, arrays) in found.items():
        yield fact_of(first, [(False, specimen.with_leaves(arrays))], part=what)


@kind(lambda condition: f"has {spelled(tuple(sorted(condition.failing)))}")
def not_finite(specimen: Specimen) -> Iterator[Fact]:
    """Either one often turns into the other on its way, so a bug that shows with one is tried with the other."""
    for each in (each for each in specimen.operands if each.name in specimen.leaves):
        array = specimen.leaves[each.name]
        plain = {what: other for what, other in tamed(array, True) if what in (NAN, INFINITY)}
        if len(plain) == 1:
            ((what, finite),) = plain.items()
            other, value = (INFINITY, np.inf) if what == NAN else (NAN, np.nan)
            swapped = np.where(np.isfinite(array.astype(np.float64)), array, np.array(value).astype(array.dtype))
            edits = [
                (None, specimen.with_leaves({each.name: finite})),
                (other, specimen.with_leaves({each.name: swapped})),
            ]
            yield fact_of(each, list(edits), what)


@kind("is the same all along the axes")
def no_spread(specimen: Specimen) -> Iterator[Fact]:
    """Somewhere, or all but so, where a normalization divides by the spread. A single element has none either."""
    for each in (each for each in specimen.operands if not each.slot and "Normalization" in each.node.op_type):
        spec = getattr(specimen.signature(each.node), "attribute_specs", {}).get("axes")
        array = specimen.leaves.get(each.name)
        if spec and array is not None and array.size:
            listed = attribute_values(each.node).get("axes", spec.default)
            axes = tuple({axis % array.ndim for axis in listed if -array.ndim <= axis < array.ndim})
            if (np.ptp(array.astype(np.float64), axes) < _LEAST_SPREAD).any():
                shape = [max(size, 2) if at in axes else size for at, size in enumerate(array.shape)]
                spread = np.resize(array, shape) + np.indices(shape)[list(axes)].sum(0) * (1 + np.abs(array).max())
                yield fact_of(each, [(False, specimen.with_leaves({each.name: spread.astype(array.dtype)}))])


@kind("has {part}")
def special_value(specimen: Specimen) -> Iterator[Fact]:
    return _value_facts(specimen, True)


@kind("reaches about 2^{part}")
def large_integer(specimen: Specimen) -> Iterator[Fact]:
    """One that a node is given, or computes. The first bound that passes is the one that matters."""

    def bits_in(of: Specimen, node: onnx.NodeProto) -> int:
        arrays = (of.values[name] for name in (*node.input, *node.output) if name in of.values)
        ends = (end for each in arrays if each.dtype.kind in "iu" and each.size for end in (each.min(), each.max()))
        return max((abs(int(each)).bit_length() for each in ends), default=0)

    def below(node: onnx.NodeProto, leaves: dict[str, Array], bound: int) -> Case | None:
        # A product or a power needs operands that are far smaller than its result.
        for bits in dict.fromkeys(max(bound // part, 1) for part in (1, 2, 4, 16, 64)):
            case = specimen.with_leaves({name: within(array, bits) for name, array in leaves.items()})()
            if bits_in(specimen.of(case), node) <= bound:
                return case
        return None

    for node in (each for each in specimen.graph.node if bits_in(specimen, each) > min(_INTEGER_BITS) - _SPARE_BITS):
        behind = {name: specimen.leaves[name] for read in node.input for name in specimen.sources(read)}
        leaves = {name: array for name, array in behind.items() if array.dtype.kind in "iu" and array.itemsize > 1}
        for bits in (each for each in _INTEGER_BITS if leaves and bits_in(specimen, node) > each - _SPARE_BITS):
            yield Fact(node.op_type, bits, "an integer", [(False, partial(below, node, leaves, bits - _SPARE_BITS))])


def _cast(array: Array, dtype: int) -> Array:
    with np.errstate(all="ignore"):
        return (np.arange(array.size).reshape(array.shape) if array.dtype == object else array).astype(
            numpy_dtype(dtype)
        )


def _retype(arrays: dict[str, Array], old: int, new: int, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    set_leaves({name: _cast(array, new) for name, array in arrays.items()}, model, feeds)
    for attribute in (
        each for node in nodes_of(model) for each in node.attribute if (each.name, each.i) == ("to", old)
    ):
        attribute.i = new
    for value in (each for graph in list(all_graphs(model.graph))[1:] for each in (*graph.input, *graph.output)):
        if value.type.tensor_type.elem_type == old:
            value.type.tensor_type.elem_type = new


@kind("is {}", Weight.BROAD, rare=True)
def element_type(specimen: Specimen) -> Iterator[Fact]:
    """Of the first operand of each type variable, unless that is float."""
    bound: dict[tuple[int, str, int], list[Operand]] = {}
    for each, _, dtype in _typed(specimen):
        bound.setdefault((each.at, each.formal.type, dtype), []).append(each)
    for (_, variable, dtype), (first, *others) in (each for each in bound.items() if each[0][2] != FLOAT):
        allowed = getattr(specimen.signature(first.node), "constraints", {}).get(variable, ())
        alike = {name: array for name, array in specimen.leaves.items() if onnx_dtype(array.dtype) == dtype}
        behind = {name for each in (first, *others) for name in specimen.sources(each.name)}
        own = {name: array for name, array in alike.items() if name in behind}
        types = [each for each in _USUAL_TYPES if each != dtype and f"tensor({dtype_name(each)})" in allowed]
        edits = [
            (dtype_name(other), specimen.edit(partial(_retype, arrays, dtype, other)))
            for other in types
            for arrays in ([own] if len(own) == len(alike) else [own, alike])
        ]
        yield fact_of(first, list(edits), dtype_name(dtype))


def _axes_in_words(condition: Condition) -> str:
    ranks = tuple(sorted(condition.failing))
    if condition.passing == (0,):
        return "is no scalar"
    return {(0,): "is a scalar", (1,): "has one axis"}.get(ranks, f"has {spelled(ranks)} axes")


def _rank_facts(specimen: Specimen, rare: bool) -> Iterator[Fact]:
    for each, shape, dtype in _typed(specimen):
        is_data = each.slot == 0 or "MatMul" in each.node.op_type
        if rare == (is_data and not 2 <= len(shape) <= _MANY_AXES) and (is_data or dtype != INT64):
            shapes = [(1, *shape), (*shape, 1), *([shape[1:], shape[:-1]] if shape else []), (1, 1, *shape)]
            edits = [(len(other), _reshaped(specimen, each, shape, other)) for other in dict.fromkeys(shapes)]
            alike = {name: array[None] for name, array in specimen.leaves.items() if array.shape == shape}
            yield fact_of(each, [*edits, (len(shape) + 1, specimen.with_leaves(alike))], len(shape))


@kind(_axes_in_words, ordered=True)
def rare_rank(specimen: Specimen) -> Iterator[Fact]:
    return _rank_facts(specimen, True)


@kind(lambda condition: f"is not {spelled(condition.passing)}", Weight.VAGUE)
def scalar(specimen: Specimen) -> Iterator[Fact]:
    """A constant of a pattern, where an optimizer expects another."""
    fed = {each.name for each in specimen.graph.input}
    for each in specimen.operands if len(specimen.nodes) > 1 else ():
        array = specimen.leaves.get(each.name)
        if (
            array is not None
            and array.size == 1
            and is_float(array.dtype)
            and each.name not in fed
            and each.node.op_type in _ARITHMETIC
        ):
            others = (value for value in _USUAL_SCALARS if value != array.item())
            edits = [(value, specimen.with_leaves({each.name: np.full_like(array, value)})) for value in others]
            yield fact_of(each, list(edits), float(f"{array.item():g}"))


@kind("is broadcast", Weight.VAGUE)
def broadcast(specimen: Specimen) -> Iterator[Fact]:
    def spread(operand: Operand, shape: tuple[int, ...], whole: tuple[int, ...]) -> Case:
        names = [name for name in specimen.sources(operand.name) if specimen.leaves[name].shape == shape][:1]
        return specimen.with_leaves({name: np.broadcast_to(specimen.leaves[name], whole).copy() for name in names})()

    for _, of_one_node in itertools.groupby(_typed(specimen), lambda each: each[0].at):
        typed = list(of_one_node)
        for each, shape, dtype in typed:
            if wider := [other for _, other, its in typed if its == dtype and _stretches(shape, other)]:
                yield fact_of(each, [(False, partial(spread, each, shape, np.broadcast_shapes(shape, wider[0])))])


def _stretches(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    pairs = list(zip(reversed(shape), reversed(other), strict=False))
    return all(1 in pair or pair[0] == pair[1] for pair in pairs) and np.broadcast_shapes(shape, other) != shape


@kind(_axes_in_words, Weight.VAGUE, ordered=True)
def rank(specimen: Specimen) -> Iterator[Fact]:
    return _rank_facts(specimen, False)


def _size_in_words(condition: Condition) -> str:
    if max(condition.passing) < min(condition.failing):
        return f"has an axis longer than {max(condition.passing)}"
    return f"has an axis of size {spelled(tuple(sorted(condition.failing)))}"


def _with_size(specimen: Specimen, old: int, new: int) -> Edit:
    def resized(array: Array) -> Array:
        return _resized(array, tuple(new if size == old else size for size in array.shape))

    return lambda: specimen.with_leaves({name: resized(a) for name, a in specimen.leaves.items() if old in a.shape})()


@kind(_size_in_words, Weight.VAGUE)
def size(specimen: Specimen) -> Iterator[Fact]:
    """The longest. Kernels work in vectors and blocks, and what is left over takes code of its own."""
    for each, shape, _ in _typed(specimen):
        if (longest := max(shape, default=0)) > 1:
            rounded_up = (longest + -longest % step for step in (2, 4, 16))
            others = dict.fromkeys([*rounded_up, longest // 2, 1, *([] if longest > _LONG_AXIS else [longest + 1])])
            yield fact_of(
                each, [(new, _with_size(specimen, longest, new)) for new in others if new != longest], longest
            )


@kind("has {part}", Weight.VAGUE)
def common_value(specimen: Specimen) -> Iterator[Fact]:
    return _value_facts(specimen, False)


@kind("has axes of size 1", Weight.VAGUE)
def unit_axes(specimen: Specimen) -> Iterator[Fact]:
    """They are filled with other values, since a copy of one element has no more spread than it had."""
    for each, shape, _ in itertools.islice(_typed(specimen), 1):
        if 1 in shape and each.name in specimen.leaves and is_float((array := specimen.leaves[each.name]).dtype):
            grown = _resized(array, tuple(size + (size == 1) for size in shape))
            spread = (grown + np.arange(grown.size).reshape(grown.shape) % 7 / 4).astype(array.dtype)
            yield fact_of(each, [(False, specimen.with_leaves({each.name: spread}))])


@kind("has certain sizes, such as {}", Weight.INCIDENTAL)
def certain_size(specimen: Specimen) -> Iterator[Fact]:
    """A smaller case than a reduced one always passes, so only larger ones tell."""
    for each, shape, _ in itertools.islice(_typed(specimen), 1):
        for size in sorted({*shape} - {0, 1}, reverse=True):
            edits = [(new, _with_size(specimen, size, new)) for new in (size + 1, size + 2)]
            yield fact_of(each, list(edits), size, part=shape.index(size))


@kind("has {part}", Weight.INCIDENTAL)
def certain_value(specimen: Specimen) -> Iterator[Fact]:
    return (
        each for each in _value_facts(specimen, False) if each.part in ("a negative value", "a zero", "equal values")
    )
