"""onnx's own evaluator as a kernel, for the forms of an operator that it really computes."""

from collections.abc import Sequence

import onnx

from ortfuzz.generators.inference import evaluator
from ortfuzz.generators.value import Value
from ortfuzz.oracles.reference.kernel import Invocation, Kernel, Unevaluable

_RECURRENT = ("activation_alpha", "activation_beta", "activations", "clip", "input_forget")
# The attributes, and by position the inputs, that it accepts and then ignores.
_IGNORED: dict[str, tuple[str | int, ...]] = {
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (*_RECURRENT, 4)),
    "CastLike": ("round_mode",),
    "LinearClassifier": ("multi_class",),
    "TreeEnsemble": ("post_transform",),
}


def onnx_kernel(node: onnx.NodeProto, opset: int) -> Kernel:
    given: list[str | int] = [each.name for each in node.attribute if each.i or each.type != each.INT]
    for what in [*given, *(slot for slot, name in enumerate(node.input) if name)]:
        if what in _IGNORED.get(node.op_type, ()):
            words = what if isinstance(what, str) else f"input {what}"
            raise Unevaluable(f"there is no reference for {node.op_type} with {words}")
    try:
        theirs = evaluator(node, opset)
    except Exception as error:  # a missing implementation is signalled in several ways
        raise Unevaluable(f"there is no reference for {node.op_type}") from error

    def run(_: Invocation, *values: Value) -> Sequence[Value]:
        return list(theirs.run(None, {name: value for name, value in zip(node.input, values, strict=True) if name}))

    return run
