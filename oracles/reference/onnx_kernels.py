"""onnx's own evaluator as a kernel, for the operators that have none of ours."""

from collections.abc import Sequence

import onnx

from ortfuzz.generators.inference import evaluator
from ortfuzz.generators.value import Value
from ortfuzz.oracles.reference.kernel import Invocation, Kernel, Unevaluable


def onnx_kernel(node: onnx.NodeProto, opset: int) -> Kernel:
    try:
        theirs = evaluator(node, opset)
    except Exception as error:  # a missing implementation is signalled in several ways
        raise Unevaluable(f"there is no reference for {node.op_type}") from error

    def run(_: Invocation, *values: Value) -> Sequence[Value]:
        return list(theirs.run(None, {name: value for name, value in zip(node.input, values, strict=True) if name}))

    return run
