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

TITLE = "ReshapeFusion makes the model fail to load when Concat's inputs is 0 and Reshape's data is empty along axis 1"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
DISABLED = ['ReshapeFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Concat', ['a', 'c'], ['d'], axis=0),
            node('Reshape', ['b', 'd'], ['e']),
        ],
        'g',
        inputs=[
            value('a', T.INT64, [1]),
            value('b', T.FLOAT, [1, 0, 1]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [1], [0]), 'c'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 13)],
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
