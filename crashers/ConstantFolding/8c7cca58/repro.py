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

TITLE = "ConstantFolding makes the model fail to load when Cast's target type is uint2"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['ConstantFolding'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Cast', ['a'], ['b'], to=25),
        ],
        'g',
        inputs=[],
        outputs=[
            value('b', T.UINT2, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [16, 32], [
                -0.612, -1.693, -0.583, 1.554, -1.995, -1.854, -0.162, 0.551, 1.601, 0.237, 0.296, 0.564,
                -0.651, 1.708, -0.898, 1.782, -1.965, -0.178, -1.459, 0.805, -1.262, -0.068, -1.046, -1.27,
                -1.141, 0.621, -1.549, 0.832, -1.988, 0.849, -0.695, -1.786, -0.607, 0.58, 0.998, 1.106,
                0.95, -1.271, -1.708, -0.547, -1.772, -1.535, -0.247, 1.073, -1.399, 1.278, -0.263, 1.094,
                -1.995, 0.301, 1.351, -0.061, -1.573, 0.733, -0.942, 1.09, 1.175, -0.301, 0.345, -0.413,
                -0.06, -0.066, -0.964, -1.722, -1.792, 0.795, -1.24, -1.362, -0.308, 0.482, -0.414, 1.964,
                1.104, -0.912, 1.913, -1.625, -0.271, -1.009, -1.217, 1.174, 1.68, 1.738, -0.773, -0.151,
                -1.966, 1.821, 1.488, -1.533, -0.966, 0.341, 0.708, 0.878, -1.395, -1.254, 0.91, 1.057,
                -1.172, 0.717, -1.836, 0.657, -1.857, -0.51, 0.303, 0.687, 1.217, 0.475, -0.02, -0.633,
                0.252, 0.51, -1.478, -0.288, 1.038, -1.5, 1.024, 1.354, 0.026, 0.358, -0.918, -0.313,
                -0.661, -0.913, -0.593, 0.391, -0.945, -0.798, -1.469, 0.079, -1.402, 0.443, -0.954, -0.269,
                1.995, 1.295, -1.832, -1.633, 1.319, -1.201, 0.0, 0.595, 0.131, -1.394, -1.825, 1.83,
                -1.176, 1.03, 1.892, 0.916, -1.943, 0.024, -0.219, -1.185, 0.257, 1.552, -0.389, 1.897,
                -1.909, 1.521, -0.841, 1.473, 1.107, 1.565, -1.65, 1.965, -1.118, -0.33, -0.34, -1.384,
                0.606, 0.1, 1.315, 1.009, 1.611, -1.585, 0.402, -0.057, 0.104, -0.732, -0.435, -0.412,
                0.881, -1.682, 1.815, -0.929, -0.502, -0.701, -0.092, -1.675, -1.261, 0.77, -0.337, 0.491,
                -1.381, 0.88, -1.672, -0.699, 1.013, -0.448, -1.574, 1.684, 1.259, -1.967, -1.474, -0.982,
                -0.874, -0.253, -0.097, -0.051, -1.258, -1.263, 1.053, -1.503, 0.825, -0.14, 1.446, -1.493,
                -1.398, -1.428, 0.659, 1.045, -1.499, -0.104, 0.583, -0.341, -0.545, 0.887, 1.681, 0.624,
                0.37, -0.914, 0.956, -0.634, 1.392, 0.121, -1.583, -1.333, -0.4, 0.058, 0.869, 0.114,
                1.67, 0.11, -1.59, -1.158, -1.067, 1.997, -1.131, -0.129, -1.338, -0.476, -0.253, 1.92,
                -1.398, -1.502, -0.005, -1.813, 0.395, 1.213, -1.01, 0.559, 1.594, -0.875, 1.337, -0.309,
                -0.772, -0.672, -0.751, 1.069, 1.098, 0.711, 0.353, -1.25, -1.083, 0.297, -0.673, 0.912,
                1.771, 1.755, -0.553, -0.564, -1.25, 1.977, -0.823, 0.333, 0.452, 1.183, -0.567, 1.14,
                1.733, 1.173, 0.635, 0.567, -1.766, 0.612, 1.939, -1.96, 1.424, 1.071, 0.081, 0.196,
                -1.79, 1.787, -1.467, 0.999, 0.591, 1.481, 0.454, 1.553, -1.916, 0.369, -1.701, 1.663,
                -1.011, -1.766, -1.245, -1.293, -1.844, -0.31, -1.675, -1.323, 1.503, -0.83, 1.229, -0.234,
                1.235, -0.596, 0.538, -0.519, 1.938, -1.442, -0.815, 1.994, 0.02, -0.727, 0.251, 0.188,
                -0.755, 0.358, 0.634, 1.313, -1.957, -0.938, 0.796, 1.36, 1.312, 1.648, 0.569, -0.07,
                -1.754, -1.09, -1.719, 1.797, -0.991, 0.993, 0.505, -1.461, -1.332, -1.592, 1.065, 0.626,
                -1.487, 0.796, -0.604, 0.554, 1.812, -1.043, 0.497, -1.396, 0.14, -0.802, -0.768, -1.017,
                0.672, 1.151, 1.099, -0.807, 1.588, -0.983, -0.933, -0.346, -0.771, -1.896, 0.964, -1.414,
                -1.384, 0.763, 1.833, 0.598, -0.726, 1.853, -0.669, -1.493, 1.947, 0.911, -0.794, -0.774,
                0.919, 1.156, 0.935, 1.084, -0.311, 0.911, -1.89, -1.835, 1.723, -0.479, -0.94, -1.876,
                1.168, -1.857, 1.714, 0.308, 1.517, 0.273, 1.337, 0.031, -1.171, -0.822, 1.662, -0.228,
                0.064, 0.692, 1.244, -0.05, 1.341, -1.656, -0.087, 1.81, -1.164, 1.761, -1.03, -1.203,
                1.103, 0.808, 0.97, -0.344, -0.112, -0.691, -0.065, -0.493, -1.636, -0.28, -1.895, 1.46,
                1.43, -1.46, -0.159, 1.082, -0.874, 1.542, 0.795, -1.429, 0.489, -0.571, -0.39, 0.353,
                0.628, 1.581, 1.628, 0.309, 0.552, -1.726, 1.389, 0.339, -1.823, -1.741, 0.353, -0.15,
                -1.248, -1.69, 1.002, 1.126, -1.579, -1.02, -1.072, 0.577, -0.18, -0.439, 0.473, 1.778,
                1.786, -1.707, -0.593, 1.914, 0.124, 1.624, 1.747, -1.947, 1.178, 0.228, 0.098, -1.181,
                -1.053, 1.472, 2.0, -1.718, -0.602, -1.82, 0.632, -0.012, -0.222, 1.575, 0.635, -0.14,
                0.255, -0.513, 1.199, -1.379, -1.211, -0.364, -0.718, 0.057,
            ]), 'a'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 28)],
    ir_version=14,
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
