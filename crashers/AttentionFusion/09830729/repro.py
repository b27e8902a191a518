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

TITLE = 'AttentionFusion makes the model fail to run when the result of Div has another reader'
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
            node('Div', ['am', 'q'], ['an']),
            node('If', ['c'], ['ao'], else_branch=helper.make_graph(
                [
                    node('Max', ['an'], ['ax']),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('ax', T.FLOAT, [None, None, None, None]),
                ],
            ), then_branch=helper.make_graph(
                [
                    node('Identity', ['an'], ['ay']),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('ay', T.FLOAT, [None, None, None, None]),
                ],
            )),
            node('Add', ['an', 'al'], ['ap']),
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
            value('c', T.BOOL, []),
        ],
        outputs=[
            value('aw', T.FLOAT, [None, None, None]),
            value('ao', T.FLOAT, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [8], [-0.673, -0.854, 0.89, -0.611, -0.434, 0.881, -0.68, 0.571]), 'd'),
            numpy_helper.from_array(array(T.FLOAT, [8], [0.524, -0.04, -0.891, -0.818, -0.361, 0.501, -0.516, -0.824]), 'e'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                -0.079, -0.35, -0.365, -0.842, -0.908, -0.921, -0.237, 0.802, 0.938, -0.319, 0.149, 0.685,
                -0.993, -0.47, -0.448, 0.365, 0.573, -0.154, 0.573, -0.415, 0.081, -0.581, -0.862, -0.023,
                -0.329, 0.851, -0.09, -0.516, -0.271, -0.186, -0.923, -0.273, -0.44, -0.204, -0.1, -0.214,
                0.469, -0.889, -0.949, 0.229, 0.094, -0.899, 0.298, 0.54, -0.504, -0.794, 0.951, -0.76,
                0.115, 0.846, 0.468, 0.024, -0.675, -0.897, -0.855, -0.098, 0.406, -0.303, 0.09, -0.145,
                0.06, 0.173, 0.423, -0.687,
            ]), 'f'),
            numpy_helper.from_array(array(T.FLOAT, [8], [0.392, 0.529, -0.123, -0.607, 0.534, -0.601, 0.699, 0.616]), 'g'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 2, 4]), 'h'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                -0.513, 0.959, -0.369, -0.575, -0.404, -0.914, -0.098, -0.342, -0.357, -0.249, -0.514, -0.705,
                0.842, 0.646, -0.865, -0.886, 0.66, -0.533, 0.598, 0.015, 0.731, 0.843, -0.746, 0.806,
                0.929, 0.125, 0.787, -0.235, 0.01, 0.148, 0.766, -0.451, 0.904, 0.053, -0.76, 0.401,
                -0.763, -0.217, 0.446, -0.011, 0.146, -0.17, -0.691, -0.897, 0.143, -0.376, -0.513, 0.732,
                0.59, -0.112, 0.799, 0.664, 0.698, 0.975, -0.505, 0.754, -0.128, -0.304, -0.024, 0.243,
                0.208, -0.882, -0.833, 0.885,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT, [8], [-0.381, -0.901, -0.039, -0.698, 0.008, 0.16, 0.456, 0.672]), 'j'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 2, 4]), 'k'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                -0.831, -0.247, -0.485, -0.695, -0.911, 0.127, -0.78, -0.189, 0.2, 0.318, 0.695, 0.479,
                -0.949, 0.606, 0.412, 0.728, -0.057, 0.12, 0.654, -0.604, 0.229, 0.221, -0.417, 0.939,
                1.0, -0.082, -0.587, 0.212, -0.435, 0.227, 0.814, 0.253, 0.56, 0.957, 0.971, -0.034,
                -0.278, 0.633, -0.35, 0.781, 0.274, -0.482, -0.429, 0.366, 0.07, 0.356, -0.466, -0.136,
                0.677, -0.224, 0.578, -0.17, -0.453, 0.668, 0.789, -0.875, 0.956, 0.468, 0.116, 0.259,
                -0.535, 0.202, 0.301, 0.192,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT, [8], [0.341, -0.554, -0.356, -0.842, -0.63, -0.45, -0.566, -0.357]), 'm'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 2, 4]), 'n'),
            numpy_helper.from_array(array(T.FLOAT, [], [1.0]), 'o'),
            numpy_helper.from_array(array(T.FLOAT, [], [-10000.0]), 'p'),
            numpy_helper.from_array(array(T.FLOAT, [], [2.0]), 'q'),
            numpy_helper.from_array(array(T.INT64, [3], [0, 0, 8]), 'r'),
            numpy_helper.from_array(array(T.FLOAT, [8, 8], [
                -0.239, -0.046, 0.26, -0.196, 0.064, -0.357, 0.424, 0.266, 0.245, -0.664, -0.594, -0.874,
                0.56, 0.969, 0.756, 0.728, 0.153, 0.674, 0.024, -0.656, 0.257, -0.986, 0.005, 0.082,
                0.879, -0.018, -0.627, -0.802, 0.365, -0.224, 0.498, 0.344, 0.23, 0.215, -0.341, -0.813,
                -0.597, -0.542, 0.199, -0.34, -0.623, -0.051, -0.603, -0.963, 0.358, -0.989, 0.999, 0.241,
                -0.554, 0.8, -0.502, 0.069, -0.822, 0.582, 0.328, 0.989, 0.386, 0.092, 0.908, -0.154,
                -0.65, -0.955, 0.165, 0.222,
            ]), 's'),
            numpy_helper.from_array(array(T.FLOAT, [8], [-0.781, 0.747, -0.502, -0.161, 0.485, 0.103, 0.357, 0.15]), 't'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 12)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1, 8], [-1.683, -0.079, 1.999, 1.725, -0.723, -0.747, 0.617, 1.462]),
        'b': array(T.INT64, [1, 1], [1]),
        'c': array(T.BOOL, [], [False]),
    },
]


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


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
    except Exception as earlier:
        untested(earlier)


def show_bug():
    run(load(LEVEL))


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
