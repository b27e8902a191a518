"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.

With --disable, the blamed optimizer is switched off.
"""

import os
import sys


def untested(reason):
    print("Nothing was tested:", reason, file=sys.stderr)
    sys.exit(125)


# Until the test begins, an error means that a package, a file or a provider is absent or too old.
sys.excepthook = lambda kind, error, _: untested(f"{kind.__name__}: {error}")
os.environ.pop("ORT_LOAD_CONFIG_FROM_MODEL", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'AttentionFusion makes the model fail to load when the result of MatMul has another reader'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['AttentionFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('LayerNormalization', ['a', 'd', 'e'], ['u']),
            node('MatMul', ['u', 'f'], ['v']),
            node('Add', ['v', 'g'], ['w']),
            node('Reshape', ['w', 'h'], ['x']),
            node('Transpose', ['x'], ['y'], perm=[0, 2, 1, 3]),
            node('MatMul', ['u', 'i'], ['z']),
            node('Add', ['z', 'j'], ['aa']),
            node('Reshape', ['aa', 'k'], ['ab']),
            node('Transpose', ['ab'], ['ac'], perm=[0, 2, 3, 1]),
            node('MatMul', ['u', 'l'], ['ad']),
            node('Add', ['ad', 'm'], ['ae']),
            node('Reshape', ['ae', 'n'], ['af']),
            node('Transpose', ['af'], ['ag'], perm=[0, 2, 1, 3]),
            node('Unsqueeze', ['b'], ['ah'], axes=[1]),
            node('Unsqueeze', ['ah'], ['ai'], axes=[2]),
            node('Cast', ['ai'], ['aj'], to=1),
            node('Sub', ['o', 'aj'], ['ak']),
            node('Mul', ['ak', 'p'], ['al']),
            node('MatMul', ['y', 'ac'], ['am']),
            node('GatherND', ['am', 'c'], ['an']),
            node('Div', ['am', 'q'], ['ao']),
            node('Add', ['ao', 'al'], ['ap']),
            node('Softmax', ['ap'], ['aq'], axis=3),
            node('MatMul', ['aq', 'ag'], ['ar']),
            node('Transpose', ['ar'], ['as'], perm=[0, 2, 1, 3]),
            node('Reshape', ['as', 'r'], ['at']),
            node('MatMul', ['at', 's'], ['au']),
            node('Add', ['au', 't'], ['av']),
            node('Add', ['av', 'u'], ['aw']),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 8]),
            value('b', T.INT64, [1, 1]),
            value('c', T.INT64, [1, 1]),
        ],
        outputs=[
            value('aw', T.FLOAT, [None, None, None]),
            value('an', T.FLOAT, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [8], [0.394, -0.437, -0.176, -0.702, 0.519, 0.544, -0.832, 0.712]), 'd'),
            numpy_helper.from_array(array(T.FLOAT, [8], [-0.333, -0.427, 0.196, 0.373, 0.547, -0.768, -0.259, 0.27]), 'e'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                -0.689, -0.368, -0.422, -0.782, -0.338, -0.733, 0.277, 0.995, -0.604, -0.886, 0.652, 0.955,
                -0.523, -0.49, -0.703, 0.074, 0.639, 0.558, 0.839, -0.378, 0.785, 0.275, 0.337, 0.483,
                -0.519, 0.895, -0.166, -0.322, -0.683, -0.91, -0.443, -0.475, -0.231, 0.784, 0.619, 0.836,
                -0.284, 0.181, 0.399, -0.565, -0.953, -0.806, -0.45, 0.452, -0.561, 0.514, 0.419, -0.17,
                0.749, -0.956, -0.366, -0.706, -0.271, -0.726, -0.918, -0.482, 0.042, 0.87, 0.607, 0.258,
                0.524, 0.671, 0.53, -0.796,
            ]), 'f'),
            numpy_helper.from_array(array(T.FLOAT, [8], [0.687, 0.603, -0.075, -0.441, -0.767, 0.937, 0.703, 0.133]), 'g'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 2, 4]), 'h'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                0.449, 0.445, 0.093, 0.726, -0.467, 0.732, 0.857, -0.849, 0.342, 0.532, -0.192, -0.719,
                0.757, 0.007, -0.301, -0.403, -0.852, 0.79, 0.466, 0.951, 0.339, 0.588, -0.997, -0.842,
                0.911, -0.724, -0.158, 0.882, -0.413, -0.319, -0.94, -0.021, -0.654, -0.372, 0.587, 0.531,
                0.176, -0.448, 0.931, -0.723, -0.382, 0.583, 0.256, 0.564, -0.849, 0.07, -0.447, -0.436,
                0.94, 0.314, 0.921, 0.33, -0.094, -0.78, -0.583, -0.556, -0.649, 0.892, 0.175, -0.1,
                0.934, 0.147, -0.651, 0.452,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT, [8], [0.819, 0.369, 0.442, -0.889, -0.506, 0.669, -0.592, 0.87]), 'j'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 2, 4]), 'k'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                0.934, -0.886, -0.728, -0.385, -0.536, 0.441, 0.141, 0.485, -0.559, 0.9, 0.007, 0.621,
                -0.914, -0.666, 0.406, 0.048, -0.654, 0.577, -0.586, -0.935, 0.03, -0.972, 0.798, 0.941,
                -0.28, -0.715, -0.026, 0.027, -0.173, 0.649, -0.562, -0.154, 0.456, 0.109, 0.392, -0.294,
                -0.861, 0.69, -0.774, -0.053, 0.135, -0.718, -0.044, -0.293, -0.624, 0.302, -0.72, 0.486,
                0.346, 0.257, 0.781, 0.696, -0.584, 0.752, -0.783, -0.866, 0.267, -0.803, -0.695, 0.516,
                0.531, -0.982, -0.685, -0.535,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT, [8], [-0.463, -0.033, 0.177, 0.623, 0.357, -0.285, -0.008, -0.716]), 'm'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 2, 4]), 'n'),
            numpy_helper.from_array(array(T.FLOAT, [], [1.0]), 'o'),
            numpy_helper.from_array(array(T.FLOAT, [], [-10000.0]), 'p'),
            numpy_helper.from_array(array(T.FLOAT, [], [2.0]), 'q'),
            numpy_helper.from_array(array(T.INT64, [3], [0, 0, 8]), 'r'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                -0.348, -0.389, 0.028, -0.991, 0.242, -0.057, 0.574, -0.53, -0.399, 0.957, -0.855, -0.474,
                -0.086, -0.882, -0.157, 0.328, 0.567, -0.513, -0.895, 0.01, 0.84, 0.481, -0.696, -0.44,
                0.079, 0.877, 0.015, -0.82, 0.207, -0.686, -0.007, -0.947, -0.27, -0.276, -0.856, -0.888,
                -0.183, 0.9, -0.677, 0.359, 0.726, -0.239, 0.087, -0.269, 0.079, -0.078, 0.648, -0.696,
                0.436, -0.081, 0.326, -0.905, -0.216, -0.856, 0.66, -0.459, 0.205, -0.438, 0.411, -0.301,
                0.936, 0.189, -0.319, -0.754,
            ]), 's'),
            numpy_helper.from_array(array(T.FLOAT, [8], [-0.585, 0.173, 0.874, -0.399, -0.799, 0.998, 0.554, -0.266]), 't'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 12)],
    ir_version=10,
)


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return open_session(model.SerializeToString(), options, {})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    load(LEVEL)


if __name__ == "__main__":
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
