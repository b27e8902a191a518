"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone. It exits with 0 if the bug does not show.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'QLinearSigmoid on CPU crashes (SIGABRT) when Y_zero_point is left out'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
DISABLED = [] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('QLinearSigmoid', ['a', 'b', '', 'c'], ['d'], domain='com.microsoft'),
        ],
        'g',
        inputs=[
            value('a', T.UINT8, [1, 1]),
            value('b', T.FLOAT, []),
            value('c', T.FLOAT, []),
        ],
        outputs=[
            value('d', T.UINT8, [None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)


def load(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    providers = [(PROVIDER, {})]
    session = ort.InferenceSession(
        model.SerializeToString(), options, providers, disabled_optimizers=DISABLED, enable_fallback=0
    )
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        print(f"ONNX Runtime fell back from {PROVIDER} to the CPU, so nothing was tested.", file=sys.stderr)
        sys.exit(2)
    return session


if __name__ == "__main__":
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    load(LEVEL)
    print("The bug did not show.")
