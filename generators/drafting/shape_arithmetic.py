"""Computes a shape operand from the shapes of tensors, as an exported model does."""

import numpy as np
from onnx import helper

from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.scope import FED, Held, Scope
from ortfuzz.generators.operators.checking import operand_of
from ortfuzz.generators.value import Array

_LARGEST_MEASURED = 1024


def computed(scope: Scope, choices: Choices, name: str, array: Array) -> Held:
    """A value that equals `array`, an int64 scalar or vector."""
    sizes = array.ravel().tolist()
    whole = next((each for each in scope.pool if each.static and [*each.operand.shape] == sizes), None)
    if whole and array.ndim:
        result = _node(scope, "Shape", name, whole.name)
    else:
        pieces = [_piece(scope, choices, f"{name}{at}", size, array.ndim) for at, size in enumerate(sizes)]
        result = pieces[0] if len(pieces) == 1 else _node(scope, "Concat", name, *pieces, axis=0)
    return Held(result, "tensor(int64)", operand_of(array))


def _piece(scope: Scope, choices: Choices, name: str, size: int, rank: int) -> str:
    def constant(label: str, values: object) -> str:
        return scope.constant(f"{name}_{label}", np.array(values, np.int64)).name

    if not 0 <= size <= _LARGEST_MEASURED:
        return constant("is", [size] if rank else size)
    measured = next((each for each in scope.pool if each.static and size in each.operand.shape), None)
    measured = measured or scope.constant(f"{name}_like", np.zeros((2, size), np.float32), FED)
    dims, shape = measured.operand.shape, _node(scope, "Shape", name, measured.name)
    ways = ["Gather", "Gather from the back", *["Slice", "Unsqueeze"] * rank * (scope.opsets[""] >= 13), "Sub"]
    way, axis = choices.pick("option", f"{name} by", ways), dims.index(size)
    if way == "Slice":
        return _node(scope, "Slice", name, shape, constant("start", [axis]), constant("end", [axis + 1]))
    if way == "Unsqueeze":
        scalar = _node(scope, "Gather", name, shape, constant("axis", axis))
        return _node(scope, "Unsqueeze", name, scalar, constant("axes", [0]))
    axis -= len(dims) * (way == "Gather from the back" and scope.opsets[""] >= 11)
    piece = _node(scope, "Gather", name, shape, constant("axis", [axis] if rank else axis))
    if way == "Sub":
        return _node(scope, "Sub", name, _node(scope, "Mul", name, piece, constant("two", 2)), piece)
    return piece


def _node(scope: Scope, op: str, name: str, *inputs: str, **attributes: int) -> str:
    result = scope.name(f"{name}_{op}")
    scope.add(helper.make_node(op, inputs, [result], **attributes))  # type: ignore[arg-type]
    return result
