"""Other ways to write a node that mean the same, and that take ORT down another path."""

from collections.abc import Callable, Iterator, Mapping, MutableSequence, Sequence
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.editing import keep_only
from ortfuzz.generators.operators.entries.windows import slides
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import TensorType

Types = Mapping[str, TensorType]
_WIDER: dict[int, int] = {
    TensorProto.FLOAT16: TensorProto.FLOAT,
    TensorProto.BFLOAT16: TensorProto.FLOAT,
    TensorProto.FLOAT: TensorProto.DOUBLE,
    **dict.fromkeys((TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16), TensorProto.INT32),
    **dict.fromkeys((TensorProto.INT32, TensorProto.UINT32), TensorProto.INT64),
}


class Equivalent(NamedTuple):
    """The `nodes` that take one's place. `words` say what was done."""

    words: str
    nodes: Sequence[onnx.NodeProto]


Way = Callable[[onnx.NodeProto, Types], Iterator[Equivalent]]


def _with(node: onnx.NodeProto, **attributes: object) -> onnx.NodeProto:
    """An attribute that is None is left out."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    keep_only(copy.attribute, lambda each: each.name not in attributes)
    copy.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items() if value is not None)
    return copy


def _explicit_pads(node: onnx.NodeProto, types: Types) -> Iterator[Equivalent]:
    """A window with a long stride may need less than no padding, and then none gives the same."""
    attributes = attribute_values(node)
    if not str(attributes.get("auto_pad", "")).startswith("SAME") or "Transpose" in node.op_type:
        return
    weights = types.get(node.input[3 if node.op_type == "QLinearConv" else 1]) if len(node.input) > 1 else None
    window, x = attributes.get("kernel_shape") or (weights.dims[2:] if weights else ()), types.get(node.input[0])
    if x and x.static and len(window) == len(x.dims) - 2:
        axes = slides(attributes, x.dims[2:], window)
        pads = [max(each.before, 0) for each in axes] + [max(each.after, 0) for each in axes]
        words = f"explicit pads in place of auto_pad, which hold for inputs of size {list(x.dims[2:])}"
        yield Equivalent(words, [_with(node, auto_pad=None, pads=pads)])


def _axes_from_the_front(node: onnx.NodeProto, types: Types) -> Iterator[Equivalent]:
    attributes, x = attribute_values(node), types.get(node.input[0]) if node.input else None
    if x and x.shape is not None and node.op_type not in ("Unsqueeze", "OneHot"):
        rank = len(x.shape)
        if attributes.get("axis", 0) < 0:
            yield Equivalent("axis counted from the front", [_with(node, axis=attributes["axis"] + rank)])
        if min(attributes.get("axes") or [0]) < 0:
            axes = [each % rank for each in attributes["axes"]]
            yield Equivalent("axes counted from the front", [_with(node, axes=axes)])


def _without_empty_names(node: onnx.NodeProto, _: Types) -> Iterator[Equivalent]:
    copy = _with(node)
    for names in (copy.input, copy.output):
        while names and not names[-1]:
            del names[-1]
    if copy != node:
        yield Equivalent('no slots named "" at the end', [copy])


def _in_a_wider_type(node: onnx.NodeProto, types: Types) -> Iterator[Equivalent]:
    narrow = types[node.input[0]].dtype if node.input and node.input[0] in types else 0
    if narrow not in _WIDER or node.op_type in ("Cast", "CastLike", "BitCast", "DequantizeLinear"):
        return
    copy, wider = _with(node), _WIDER[narrow]

    def widened(names: MutableSequence[str]) -> Iterator[tuple[str, str]]:
        for slot, name in enumerate(names):
            if name in types and types[name].dtype == narrow:
                names[slot] = f"{name}/{node.output[0]}/{slot}/{dtype_name(wider)}"
                yield name, names[slot]

    before = [helper.make_node("Cast", [name], [wide], to=wider) for name, wide in widened(copy.input)]
    after = [helper.make_node("Cast", [wide], [name], to=narrow) for name, wide in widened(copy.output)]
    yield Equivalent(f"computed in {dtype_name(wider)}, between Casts", [*before, copy, *after])


# The cheapest to run come first.
WAYS: tuple[Way, ...] = (_explicit_pads, _axes_from_the_front, _without_empty_names, _in_a_wider_type)
