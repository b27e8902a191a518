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

TITLE = 'Conv on CPU fails to run when X is empty along axis 2 and auto_pad is SAME_LOWER'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
DISABLED = [] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Conv', ['a', 'b'], ['c'], auto_pad='SAME_LOWER'),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 0, 1]),
            value('b', T.FLOAT, [1, 1, 1, 1]),
        ],
        outputs=[
            value('c', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 22)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1, 0, 1], []),
        'b': array(T.FLOAT, [1, 1, 1, 1], [1.561]),
    },
]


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


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


if __name__ == "__main__":
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    run(load(LEVEL))
    print("The bug did not show.")
