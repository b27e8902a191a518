"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.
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

TITLE = 'SkipGroupNorm on CUDA fails to run when X is empty'
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
    'Unsupported model IR version',
    'official released onnx opset',
    'not a registered function/op',
    'This is an invalid model',
    'Invalid tensor data type',
    'NOT_IMPLEMENTED',
    'Failed to find kernel',
    'Provider type for',
]
DISABLED = [] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('SkipGroupNorm', ['a', 'b', 'c', 'd'], ['e'], domain='com.microsoft', activation=0, groups=32),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [0, 1, 1, 320]),
            value('b', T.FLOAT, [320]),
            value('c', T.FLOAT, [320]),
            value('d', T.FLOAT, [0, 1, 1, 320]),
        ],
        outputs=[
            value('e', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [0, 1, 1, 320], []),
        'b': array(T.FLOAT, [320], [
            -0.083, -0.107, 1.083, 0.46, 0.254, -0.872, 1.253, 0.223, 0.53, 1.635, -0.934, -0.455,
            -0.56, 0.48, -1.854, 1.916, -0.192, -0.669, -1.201, 0.859, -0.253, 1.836, 1.523, -0.793,
            -0.868, -0.084, 1.055, 1.846, -0.675, -1.403, 0.883, -1.854, -1.341, 1.4, -0.203, -1.451,
            0.013, 1.186, -1.837, 1.392, 1.636, -1.845, 0.071, 1.231, 1.194, 0.488, -0.938, 1.858,
            0.1, -1.193, 1.118, -0.854, 1.031, 1.217, 1.171, 0.068, 1.208, 1.379, -1.314, -1.585,
            0.825, -0.983, -0.522, -1.462, -0.2, 1.124, -1.262, 1.592, 0.784, 0.639, -0.986, 0.859,
            1.239, 0.651, 0.357, 0.145, 0.493, 1.918, -1.202, 0.819, 1.541, 0.255, -0.914, 1.41,
            1.078, -1.057, -0.167, -1.655, -0.743, 0.351, -1.122, 0.039, -0.734, 0.228, -0.793, -0.573,
            0.295, -0.632, 1.287, -0.136, -1.625, 1.943, -1.863, -0.667, 1.591, -1.768, -0.001, -1.383,
            -0.589, -0.147, -1.175, 0.803, 1.961, 0.24, -0.755, -1.177, 0.303, -1.945, 1.14, -1.685,
            0.174, -0.187, 0.049, -0.684, -1.174, 1.558, 0.914, -1.928, 1.12, 0.1, -1.497, 1.924,
            -1.699, -0.666, -0.134, -1.858, 1.421, -1.968, 0.795, -0.333, 1.615, 1.499, 1.332, -0.202,
            -1.602, -1.961, -1.918, 1.855, 0.276, -0.917, -0.187, -1.496, 0.185, -0.182, -0.983, -1.804,
            -1.393, 1.1, 0.349, -1.257, -1.276, -0.706, 1.873, 1.645, 0.481, 0.153, -1.949, 0.197,
            1.972, 0.581, 1.238, 0.758, -1.172, -0.174, 1.283, -1.997, -0.914, -0.995, -1.08, 1.777,
            1.32, -1.524, -0.476, -0.055, -1.285, -1.235, -0.761, 0.683, -1.032, -1.516, -1.099, -1.221,
            -0.17, 0.95, 1.101, 1.284, 1.283, -0.639, 1.019, -1.579, 1.193, 1.793, -0.433, 1.971,
            -1.479, -1.391, -1.202, 0.343, -0.689, -0.935, 1.005, -1.639, 1.444, -1.23, 0.804, 0.666,
            1.024, -0.463, 0.577, -0.82, 0.156, -0.118, -0.974, -1.461, -0.272, 1.819, 0.805, 0.97,
            1.605, 0.354, -0.19, 1.197, 0.797, -1.544, 0.762, -0.29, -0.276, -0.87, -0.34, 0.76,
            0.513, 0.472, -1.175, 0.511, -0.381, -1.975, -1.441, -1.246, 1.386, 0.846, -0.271, 0.72,
            -0.663, -0.942, -1.758, -1.541, -0.332, 1.329, -1.414, -0.011, -0.527, -0.347, 1.757, 1.54,
            0.977, 1.69, 0.459, -1.481, -0.405, -0.098, -1.642, 0.584, -1.244, -1.689, -0.082, -0.617,
            -1.751, -1.139, 0.559, -0.97, -1.027, 0.223, -0.122, -1.966, 1.525, 0.331, 1.692, 1.021,
            -1.333, -1.887, 0.23, 1.336, 1.459, 0.895, -0.769, -0.852, 0.034, 0.466, 1.952, -0.423,
            -1.754, 0.943, 1.686, -1.882, 0.036, -1.243, 0.519, -1.181, -1.069, 1.038, 0.985, 1.007,
            -1.645, 0.873, 1.661, 1.161, -1.597, 1.196, -0.136, -0.224,
        ]),
        'c': array(T.FLOAT, [320], [
            0.125, 1.066, -1.673, -1.677, -1.459, 1.278, -0.894, -0.821, 1.838, 1.769, 0.453, 1.616,
            0.355, 0.199, 1.871, -0.816, -0.91, -1.024, -1.255, 1.277, -1.608, -1.964, -1.192, 1.306,
            -1.83, -0.435, -1.157, -0.157, 0.274, 0.968, -1.429, 0.772, 1.543, -0.91, -1.26, -0.844,
            1.015, -0.227, 0.809, -0.941, -1.704, -0.7, 0.4, -0.247, -1.599, 0.699, 1.067, -1.59,
            -1.973, 1.184, 1.051, -1.079, 0.26, 1.54, -0.908, 1.514, 0.382, 1.46, -0.472, 1.265,
            -0.38, -1.554, -0.349, -0.131, 0.95, -1.499, 1.916, -1.543, -0.065, -1.428, -0.607, -0.839,
            -1.893, -1.473, 1.73, 1.463, -0.866, 1.672, 0.385, -0.589, -0.141, 1.502, -0.444, -0.998,
            0.994, -1.104, 1.999, 0.285, -1.493, 1.317, 1.668, -1.977, -0.416, 1.553, 0.272, -0.875,
            0.353, -1.855, 0.594, 1.88, 1.106, 1.494, -0.297, 1.995, -1.103, 1.989, -0.614, -0.801,
            0.742, 1.85, -0.391, 0.516, 0.381, 0.731, 1.802, 1.451, 1.991, 0.034, 1.844, 0.43,
            -0.425, -0.434, -1.54, 0.715, 1.194, 0.49, -0.83, 0.345, -0.356, -0.768, 1.482, -0.265,
            -1.574, 0.583, 0.01, -1.376, -1.037, -1.549, -0.715, 1.09, 0.235, -0.57, 0.81, 1.647,
            0.816, -0.0, -1.826, -0.358, -1.787, -1.795, -1.745, 0.893, -0.918, 1.547, 0.434, 1.326,
            -1.971, -0.519, 0.277, 1.361, -0.46, 1.4, 1.225, -0.04, 0.148, 0.035, -1.801, -1.151,
            1.058, -1.757, 0.963, -0.168, 1.58, 0.936, -0.869, 0.074, -1.959, -1.549, -0.455, -1.421,
            0.273, 0.902, -0.761, -1.626, -1.749, 0.949, 0.742, 1.683, -0.334, 1.594, -1.851, -0.582,
            1.936, 0.256, -0.405, -1.931, -0.7, -1.481, -0.894, -1.487, -1.744, 0.571, -0.155, 0.972,
            0.422, -0.863, 0.33, -0.295, 1.5, -0.473, 0.981, 1.72, 0.755, 0.573, -1.379, 0.647,
            -0.459, -0.985, 0.15, -0.074, -0.097, -0.363, 0.294, -0.414, 1.663, -1.377, -0.066, -0.192,
            0.666, -1.096, 0.141, 0.402, 0.424, -0.836, -1.958, -0.88, 1.544, -1.32, 0.023, -1.857,
            0.516, 1.693, -1.458, 0.804, -0.589, 0.173, -0.284, -1.953, -1.911, 0.863, -1.353, 1.977,
            -0.621, 0.525, 1.772, -0.079, 0.458, -0.083, -1.784, 0.328, 1.994, 0.058, -1.098, -1.419,
            0.966, 1.055, 1.278, 0.149, 1.569, 1.659, -0.086, 1.389, -0.139, 0.265, 0.815, 1.579,
            1.276, -0.066, -0.68, 1.128, 0.299, -1.251, 0.275, 1.325, 1.847, 1.741, 0.425, 0.873,
            1.19, 0.913, 0.359, 1.559, -0.097, -1.532, -0.519, -0.907, 0.745, -1.432, -0.453, -1.192,
            -1.253, -0.237, -0.206, -0.465, -1.972, 0.225, 1.93, 1.352, -1.438, -1.482, -1.647, -0.336,
            1.242, 1.419, -0.184, -0.172, 0.936, -0.459, -1.868, 0.764,
        ]),
        'd': array(T.FLOAT, [0, 1, 1, 320], []),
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
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def start_provider():
    """Loads a harmless model, which takes a device, a driver and libraries."""
    x, y = (value(name, T.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([node("Mul", ["x", "x"], ["y"])], "harmless", [x], [y])
    harmless = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    open_session(harmless.SerializeToString(), ort.SessionOptions(), {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    run(load(LEVEL))


if __name__ == "__main__":
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    start_provider()
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
