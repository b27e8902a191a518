"""Rules in the text of the ONNX spec that onnx's checker and shape inference leave unchecked."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.tensor_type import Shape, TensorType


class Operands:
    """A node's attributes and types. An absent input has no shape."""

    def __init__(
        self, attributes: Mapping[str, Any], inputs: Sequence[TensorType | None], output: TensorType | None = None
    ) -> None:
        self.attributes, self.inputs = attributes, inputs
        self.output = output.dims if output else ()

    def type(self, slot: int) -> TensorType | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def has(self, slot: int) -> bool:
        return self.type(slot) is not None

    def shape(self, slot: int) -> Shape:
        tensor = self.type(slot)
        return tensor.dims if tensor else ()

    def values(self, slot: int) -> tuple[Any, ...]:
        tensor = self.type(slot)
        return (tensor.values if tensor else None) or ()

    def allow(self, slot: int, *shapes: Shape) -> None:
        require(not self.has(slot) or self.shape(slot) in shapes, f"input {slot} must have a shape in {shapes}")


def require(condition: object, rule: str) -> None:
    if not condition:
        raise InvalidGraph(rule)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def _window(node: Operands, kernel: Sequence[int]) -> None:
    pads = node.attributes.get("pads", [0] * 2 * len(kernel))
    dilations = node.attributes.get("dilations", [1] * len(kernel))
    if node.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        require("pads" not in node.attributes, "pads and auto_pad exclude each other")
    for axis, size in enumerate(node.shape(0)[2:]):
        padded = size + pads[axis] + pads[axis + len(kernel)]
        require((kernel[axis] - 1) * dilations[axis] < padded, "the window must fit in the padded input")


def _conv(node: Operands) -> None:
    x, weights, groups = node.shape(0), node.shape(1), node.attributes.get("group", 1)
    require(len(x) == len(weights) > 2, "input and weights must have one rank")
    require(x[1] == weights[1] * groups and weights[0] % groups == 0, "channels must fit the groups")
    require(tuple(node.attributes.get("kernel_shape", weights[2:])) == weights[2:], "kernel_shape must fit the weights")
    node.allow(2, weights[:1])
    _window(node, weights[2:])


def _pool(node: Operands) -> None:
    kernel = node.attributes["kernel_shape"]
    _window(node, kernel)
    pads = node.attributes.get("pads", ())
    require(all(pad < size for pad, size in zip(pads, kernel * 2, strict=False)), "no window may be padding alone")


def _gemm(node: Operands) -> None:
    inner = node.shape(0)[0 if node.attributes.get("transA") else 1]
    require(inner == node.shape(1)[1 if node.attributes.get("transB") else 0], "inner sizes must agree")
    require(broadcasts_to(node.shape(2), node.output), "C must broadcast to the product")


def _batch_norm(node: Operands) -> None:
    require(len(node.shape(0)) > 1, "the input needs a channel axis")
    for slot in range(1, 5):
        node.allow(slot, node.shape(0)[1:2])


def _layer_norm(node: Operands) -> None:
    x, axis = node.shape(0), node.attributes.get("axis", -1)
    require(-len(x) <= axis < len(x), "axis must be in range")
    require(all(broadcasts_to(node.shape(slot), x) for slot in (1, 2)), "scale and bias must broadcast to the input")


def quantization(node: Operands) -> None:
    x, scale = node.shape(0), node.shape(1)
    node.allow(2, scale)
    require(all(value > 0 for value in node.values(1)), "scales must be positive")
    axis, block = node.attributes.get("axis", 1), node.attributes.get("block_size", 0)
    if block or scale not in ((), (1,)):
        require(-len(x) <= axis < len(x), "axis must be in range")
        blocked = tuple(-(-size // block) if block and at == axis % len(x) else size for at, size in enumerate(x))
        node.allow(1, blocked if block else (x[axis],))


def _scalar_operands(node: Operands) -> None:
    for slot in (1, 2):
        node.allow(slot, ())


def _dropout(node: Operands) -> None:
    _scalar_operands(node)
    require(all(0 <= ratio < 1 for ratio in node.values(1)), "the ratio must be in [0, 1)")


def _gather(node: Operands) -> None:
    size = node.shape(0)[node.attributes.get("axis", 0)]
    require(all(-size <= index < size for index in node.values(1)), "indices must be in range")


def _reshape(node: Operands) -> None:
    source = node.type(0)
    if source and -1 not in node.output and node.values(1):
        require(TensorType(0, node.output).size == source.size, "the element count must stay the same")


def _pad(node: Operands) -> None:
    node.allow(2, ())
    pads, x = node.values(1), node.shape(0)
    if not node.has(3):
        for size, before, after in zip(x, pads, pads[len(x) :], strict=False):
            kept = size + min(before, 0) + min(after, 0)
            repeats = node.attributes.get("mode", "constant") != "constant" and max(before, after) > 0
            require(kept > 0 if repeats else size + before + after >= 0, "there must be something to pad with")


def _split(node: Operands) -> None:
    sizes = node.values(1) or node.attributes.get("split", ())
    require(all(size >= 0 for size in sizes), "no part may have a negative size")


def _resize(node: Operands) -> None:
    require(all(scale > 0 for scale in node.values(2)), "scales must be positive")


def _matmul_integer(node: Operands) -> None:
    node.allow(2, (), (1,), node.shape(0)[-2:-1], (*node.shape(0)[:-1], 1))
    node.allow(3, (), (1,), node.shape(1)[-1:], (*node.shape(1)[:-2], 1, *node.shape(1)[-1:]))


def _attention(node: Operands) -> None:
    require(
        node.attributes.get("softcap", 0) >= 0 and node.attributes.get("scale", 1) > 0, "scores must keep their sign"
    )
    query, key, value = map(node.shape, range(3))
    require(query[0] == key[0] and key[:-1] == value[:-1], "Q, K and V must agree in their batch, heads and length")
    require(len(query) != 4 or query[1] % key[1] == 0, "heads must form whole groups")
    heads = query[1] if len(query) == 4 else node.attributes.get("q_num_heads", 1)
    mask, total = node.shape(3), key[-2] + (node.shape(4)[2] if node.has(4) else 0)
    fits = broadcasts_to(mask[:-1], (query[0], heads, query[-2])) and all(size <= total for size in mask[-1:])
    require(fits, "the mask must broadcast to the scores")


def _cumulative(node: Operands) -> None:
    require(all(-len(node.shape(0)) <= axis < len(node.shape(0)) for axis in node.values(1)), "axis must be in range")


def _global_pool(node: Operands) -> None:
    require(len(node.shape(0)) > 2, "the input needs a batch, channels and a spatial axis")


def _prelu(node: Operands) -> None:
    require(broadcasts_to(node.shape(1), node.shape(0)), "the slope must broadcast to the input")


def _rotary(node: Operands) -> None:
    x = node.shape(0)
    heads = node.attributes.get("num_heads", 0)
    require(len(x) == 4 or (len(x) == 3 and heads and x[2] % heads == 0), "the input must split into heads")
    batch, length, head_size = (x[0], x[2], x[3]) if len(x) == 4 else (x[0], x[1], x[2] // heads)
    rotated = node.attributes.get("rotary_embedding_dim") or head_size
    require(rotated % 2 == 0 and 0 < rotated <= head_size, "an even number of channels must be rotated")
    node.allow(3, (batch, length))
    node.allow(1, (*node.shape(1)[:1], rotated // 2) if node.has(3) else (batch, length, rotated // 2))
    node.allow(2, node.shape(1))
    require(all(0 <= position < node.shape(1)[0] for position in node.values(3)), "positions must be in the caches")


_RULES: dict[str, Callable[[Operands], None]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "BatchNormalization": _batch_norm,
    "Clip": _scalar_operands,
    "CumSum": _cumulative,
    "Dropout": _dropout,
    "Gather": _gather,
    "Reshape": _reshape,
    "Pad": _pad,
    "Resize": _resize,
    "Split": _split,
    "MatMulInteger": _matmul_integer,
    "Attention": _attention,
    "PRelu": _prelu,
    "RotaryEmbedding": _rotary,
    **dict.fromkeys(["AveragePool", "MaxPool", "LpPool"], _pool),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_norm),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], quantization),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], _global_pool),
}


def check(
    op: str,
    opset: int,
    attributes: Mapping[str, Any],
    inputs: Sequence[TensorType | None],
    outputs: Sequence[TensorType | None],
) -> None:
    """Raise InvalidGraph if a node whose input shapes are all known breaks a rule."""
    if op in _RULES and all(tensor is None or tensor.static for tensor in inputs):
        _RULES[op](node := Operands(attributes, inputs, outputs[0]))
        if _RULES[op] is quantization and opset < 13:
            node.allow(1, ())
        require(opset >= 19 or (op, attributes.get("mode")) != ("Pad", "wrap"), "wrap needs opset 19")
