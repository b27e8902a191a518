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

TITLE = 'GroupNorm on CUDA fails to run when X is empty'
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
            node('GroupNorm', ['a', 'b', 'c'], ['d'], domain='com.microsoft', activation=0, groups=32),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 0, 1, 320]),
            value('b', T.FLOAT, [320]),
            value('c', T.FLOAT, [320]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 0, 1, 320], []),
        'b': array(T.FLOAT, [320], [
            -1.142, -0.4, 1.439, -1.853, 0.171, 0.503, 1.614, 1.582, 1.694, 0.28, -0.842, 1.399,
            0.096, -1.39, -1.578, 1.062, 1.636, -1.117, -1.222, 0.768, 0.692, 0.767, -1.533, 0.967,
            -1.784, 0.427, -0.873, -0.395, 0.538, -1.993, -1.767, -0.662, 0.646, 0.937, 0.422, -0.381,
            0.291, 1.521, 1.461, -0.862, -0.143, -1.403, -0.624, -1.424, 0.439, 0.036, 1.101, -0.621,
            -0.757, 1.292, -1.406, 0.563, 0.205, 0.961, 0.929, -1.741, -0.15, -0.483, 1.037, -0.598,
            -0.82, 1.173, 1.86, 0.212, -1.183, -0.442, -1.311, 1.483, 1.761, -1.574, 0.952, 0.757,
            -0.337, 1.886, -1.441, -0.744, -1.281, -0.252, -1.584, 1.737, 0.98, -0.735, -0.694, 0.103,
            1.82, -1.662, -0.284, -0.193, 1.978, 0.611, -1.959, 0.536, 1.145, -1.208, -0.226, -0.626,
            0.586, -0.738, -0.085, 0.328, -1.098, -0.557, 0.952, -0.853, 0.981, -0.048, 1.53, 0.422,
            0.843, 0.595, 1.515, -1.646, 0.313, -1.109, 1.289, -0.577, 0.781, 0.368, -0.845, 1.336,
            1.983, 1.282, -0.898, -1.011, -0.343, -0.913, -1.725, -1.703, 0.52, -1.715, -1.74, 1.56,
            -1.852, 0.775, -0.646, 0.29, 0.512, -0.062, -0.953, -0.115, -1.067, 0.354, 0.648, 0.422,
            0.585, -0.145, -1.903, -1.562, -0.119, 0.864, -1.214, -1.169, 1.204, -1.585, 1.915, 1.959,
            -0.232, -0.476, -1.943, 1.669, 0.497, -1.431, 1.694, -1.72, -0.155, 1.052, -1.303, -1.513,
            1.073, -1.218, 1.773, -1.001, 1.216, 0.381, 0.506, 1.768, 1.917, 0.482, 1.964, 0.019,
            0.624, -1.976, 1.399, -0.234, 1.755, -0.694, 1.459, 0.737, -0.983, -1.588, 1.999, -1.005,
            -1.737, 1.99, 0.237, -0.035, 1.019, 0.013, 0.121, -1.447, 1.887, -0.175, -1.438, -1.041,
            1.955, -0.868, -1.126, -0.297, 0.845, -1.305, 1.387, -1.223, -0.813, 1.625, 1.354, 1.26,
            1.255, -1.781, 1.613, -1.183, 1.403, 0.847, 0.112, -1.468, -1.128, 1.118, -0.834, -1.617,
            1.149, -1.298, 0.359, 1.777, -1.147, -1.127, 1.884, -1.078, 0.307, -1.459, 1.843, 0.679,
            0.579, -0.274, 0.672, -0.193, -1.233, -0.464, 0.37, -0.987, -1.564, 0.903, 1.817, 1.682,
            -0.755, 0.751, 1.563, 0.728, -0.291, -0.276, -0.651, -1.922, -0.085, 0.673, -0.821, -0.418,
            -0.989, -0.539, 0.879, -1.288, 0.929, -1.536, -1.267, -0.596, -1.41, -0.366, -0.856, -0.533,
            1.766, 1.601, 0.553, 0.548, -1.464, 0.937, -1.168, -0.098, -0.243, -0.666, -0.081, 1.318,
            -0.942, 1.168, -1.835, -1.852, -0.94, 0.142, 1.022, 1.267, 0.78, 1.849, -0.435, 0.54,
            1.585, 0.207, 0.966, -1.842, -0.148, -0.205, -1.257, -1.883, -1.128, 1.118, 1.513, -0.85,
            1.628, 1.29, 1.504, 1.072, -1.016, -1.412, 0.535, -0.868,
        ]),
        'c': array(T.FLOAT, [320], [
            -1.013, 0.5, -0.862, -0.628, 1.07, -0.272, -1.949, -0.43, -0.327, 1.005, -1.807, 0.139,
            0.776, -0.911, 0.342, -1.872, 0.87, -0.603, 0.912, -0.711, -0.881, -0.729, 0.777, -0.563,
            0.179, -0.12, 0.407, 1.399, -0.038, -1.602, 0.505, 0.598, 0.454, -0.576, 0.454, -1.962,
            -0.711, -1.597, 0.317, 1.126, -1.127, 1.444, 0.602, 0.506, -1.795, 1.685, -1.835, 0.262,
            -0.729, 0.74, 0.275, 0.483, 0.938, -0.674, -0.075, 1.533, 1.501, 0.398, 1.216, -0.267,
            1.726, 0.013, 0.242, -0.342, -0.724, -1.149, -1.944, -0.898, 0.301, -0.284, -1.008, -1.836,
            -0.731, 0.305, -0.542, 0.047, -0.754, 0.43, 1.984, -1.274, 0.166, 0.508, 0.557, -1.432,
            1.038, -0.189, 1.994, -1.312, -0.677, 1.268, -1.656, -0.857, 1.743, 1.392, 0.921, -1.379,
            -0.029, 1.899, 0.481, -0.229, -1.432, -0.392, 0.932, 0.603, -1.663, 0.014, -0.984, 1.404,
            0.211, 1.126, 0.108, 0.077, -0.01, 0.483, -0.488, -0.73, -0.868, -0.22, -0.104, -1.645,
            0.751, -1.373, 0.238, 0.183, 1.207, -1.118, -1.045, -0.647, -0.324, 1.568, 0.529, 0.797,
            0.124, -1.941, -0.352, 0.903, -1.805, -0.553, 1.763, -0.355, -0.033, -0.218, -1.963, 1.76,
            -0.398, 1.731, -0.608, 0.296, -1.022, -0.927, -0.587, 1.107, 0.187, 1.483, -0.985, 1.553,
            0.015, 0.717, -1.281, -0.93, 1.418, -1.435, 0.914, 0.949, -1.062, -0.343, 0.198, -0.986,
            1.329, -0.729, -0.058, 0.922, -0.461, -1.84, -1.077, -0.239, -1.596, -1.077, 0.844, 1.336,
            -1.865, 0.937, 0.72, -1.249, 0.979, 1.551, 1.702, 0.723, 1.913, 0.001, 0.115, -1.092,
            1.318, 0.899, -0.992, -1.722, 1.079, 0.419, -0.213, 1.952, -1.384, -0.463, 1.927, -0.453,
            1.186, -0.919, 1.941, -0.319, 1.513, -0.371, 1.315, -0.984, 0.696, 0.256, 0.835, -1.325,
            1.735, 1.786, -1.074, 1.099, 1.355, 1.032, 0.622, -1.519, -0.141, 1.996, 1.82, -0.069,
            -0.733, 0.942, -1.338, -1.893, 0.255, -1.034, 0.248, -1.615, 1.404, -1.765, -0.624, 1.592,
            -1.622, -1.213, 0.119, 1.15, -1.903, 0.813, -0.495, -0.658, 1.883, 0.862, -0.328, 1.33,
            1.36, -0.707, -1.487, 1.979, 1.253, 1.92, 1.305, -1.086, -1.653, 0.605, -0.826, 1.089,
            -0.991, 1.604, 1.23, 0.463, -1.298, 0.943, 0.554, -1.969, -0.812, 1.464, 0.97, 1.928,
            -1.195, -1.646, -0.0, 0.397, 1.032, -1.867, 0.86, 1.4, 0.755, -0.706, 1.595, -1.214,
            -0.248, -1.033, 1.264, 1.699, 0.926, 0.214, -1.195, -1.847, -1.633, 1.932, 1.939, 1.422,
            1.963, -0.298, 1.288, 0.556, -1.668, 0.917, -1.049, -1.153, -1.65, 1.838, 0.913, -1.03,
            1.917, -0.885, -1.661, -1.757, -1.618, -0.256, -0.831, -0.878,
        ]),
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
