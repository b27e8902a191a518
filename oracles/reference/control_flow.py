"""The operators that run a subgraph."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float, numpy_dtype
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable
from ortfuzz.oracles.reference.tensor import Held, Tensor, depending, why_arbitrary

Enter = Callable[[onnx.GraphProto, Sequence[Held]], list[Held]]

_MAX_TRIPS = 1000


def known(values: list[Held]) -> list[Held]:
    if gap := next((held for held in values if isinstance(held, Unevaluable)), None):
        raise gap
    return values


def _present(operands: list[Held], operator: str) -> list[Held]:
    if any(each is None for each in operands):
        raise InvalidGraph(f"{operator}: an input that it requires is absent")
    return operands


def _one(tensor: Tensor, what: str) -> int:
    if tensor.values.size != 1:
        raise InvalidGraph(f"{what} must be one value")
    return int(tensor.values.item())


def _stacked(column: Sequence[Tensor], declared: onnx.ValueInfoProto, axis: int = 0) -> Tensor:
    if not column:
        item = TensorType.from_proto(declared.type)
        if not item.static or not item.dtype:
            raise Undefined("with no iteration, nothing tells the shape of a scan output")
        dtype = numpy_dtype(item.dtype)
        return Tensor(np.moveaxis(np.zeros((0, *item.dims), np.float64 if is_float(dtype) else dtype), 0, axis), dtype)
    if len({each.values.shape for each in column}) > 1:
        raise InvalidGraph("a scan output must have one shape in every iteration")
    return Tensor(np.stack([each.values for each in column], axis), column[0].dtype, why_arbitrary(column))


def _if(node: onnx.NodeProto, opset: int, operands: list[Held], enter: Enter) -> list[Held]:
    taken = _one(_present(operands, "If")[0], "If: cond")
    return enter(attribute_values(node)["then_branch" if taken else "else_branch"], [])


def _loop(node: onnx.NodeProto, opset: int, operands: list[Held], enter: Enter) -> list[Held]:
    limit, condition, *carried = [*operands, None, None][: max(len(operands), 2)]
    body, going, arbitrary = attribute_values(node)["body"], condition or Tensor.of(np.array(True)), ""
    scans: list[list[Held]] = []
    for trip in range(_one(limit, "Loop: M") if limit else _MAX_TRIPS + 1):
        if not _one(going, "Loop: cond"):
            if condition is None:
                raise Undefined("the spec both ignores and obeys the body's condition where the Loop has none")
            break
        if trip == _MAX_TRIPS:
            raise Unevaluable("a Loop runs for too long")
        going, *results = known(enter(body, [Tensor.of(np.array(trip, np.int64)), going, *carried]))
        carried, arbitrary = results[: len(carried)], arbitrary or why_arbitrary([going])
        scans.append(results[len(carried) :])
    declared = body.output[1 + len(carried) :]
    return depending(
        [*carried, *(_stacked([e[at] for e in scans], each) for at, each in enumerate(declared))], arbitrary
    )


def _scan(node: onnx.NodeProto, opset: int, operands: list[Held], enter: Enter) -> list[Held]:
    if opset < 9:
        return _batched_scan(node, operands, enter)
    attributes = attribute_values(node)
    return _scanned(attributes, _present(operands, "Scan"), attributes.get("scan_input_directions"), enter)


def _scanned(attributes: dict[str, Held], operands: list[Held], backwards: Held, enter: Enter) -> list[Held]:
    body, count = attributes["body"], attributes["num_scan_inputs"]
    states, inputs = operands[:-count], operands[-count:]
    axes, backwards = attributes.get("scan_input_axes") or [0] * count, backwards or [0] * count
    if any(not -each.values.ndim <= axis < each.values.ndim for each, axis in zip(inputs, axes, strict=True)):
        raise InvalidGraph("Scan: an input lacks the axis that is scanned")
    rows = [
        np.moveaxis(each.values, axis, 0)[:: -1 if back else 1]
        for each, axis, back in zip(inputs, axes, backwards, strict=True)
    ]
    if len(set(map(len, rows))) > 1:
        raise InvalidGraph("Scan: the inputs must have one length")
    scans = []
    for trip in range(len(rows[0])):
        slices = [Tensor(row[trip, ...], each.dtype) for row, each in zip(rows, inputs, strict=True)]
        results = known(enter(body, [*states, *slices]))
        states, scanned = results[: len(states)], results[len(states) :]
        scans.append(scanned)
    declared = body.output[len(states) :]
    places, prepends = (attributes.get(f"scan_output_{name}") or [0] * len(declared) for name in ("axes", "directions"))
    stacks = [
        _stacked([trip[at] for trip in scans][:: -1 if prepends[at] else 1], each, places[at])
        for at, each in enumerate(declared)
    ]
    return [*states, *stacks]


def _batched_scan(node: onnx.NodeProto, operands: list[Held], enter: Enter) -> list[Held]:
    """In opset 8 every operand has a batch axis first."""
    (lengths, *rest), attributes = operands, attribute_values(node)
    if lengths is not None or not len(rest[0].values):
        raise Unevaluable("a Scan over ragged or empty batches is not modelled")
    batches = ([Tensor(each.values[at, ...], each.dtype) for each in rest] for at in range(len(rest[0].values)))
    results = [_scanned(attributes, batch, attributes.get("directions"), enter) for batch in batches]
    return [_stacked(column, onnx.ValueInfoProto()) for column in zip(*results, strict=True)]


def _sequence_map(node: onnx.NodeProto, opset: int, operands: list[Held], enter: Enter) -> list[Held]:
    body, length = attribute_values(node)["body"], len(_present(operands, "SequenceMap")[0])
    if any(len(each) != length for each in operands if isinstance(each, list)):
        raise InvalidGraph("SequenceMap: the sequences must have one length")
    items = ([each[at] if isinstance(each, list) else each for each in operands] for at in range(length))
    results = [known(enter(body, arguments)) for arguments in items]
    return [[each[at] for each in results] for at in range(len(body.output))]


OPERATORS = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}
