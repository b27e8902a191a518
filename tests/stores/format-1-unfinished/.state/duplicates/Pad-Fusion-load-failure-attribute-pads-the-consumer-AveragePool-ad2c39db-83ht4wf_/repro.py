"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone. It exits with 0 if the bug does not show.

With --disable, the blamed optimizer is switched off.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = "Pad_Fusion makes the model fail to load when the consumer is AveragePool and the padding is (1, 0) and Pad's pads is [0,0,1,1,0,0,4,0]"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
DISABLED = ['Pad_Fusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Pad', ['a', 'b'], ['c']),
            node('AveragePool', ['c'], ['d'], kernel_shape=[2, 2]),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 1, 1]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [8], [0, 0, 1, 1, 0, 0, 4, 0]), 'b'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17)],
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
