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

TITLE = "GroupQueryAttentionPreNormFusion makes the model fail to run when Reshape's data has shape [1, 4, 16]"
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['GroupQueryAttentionPreNormFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Reshape', ['a', 'j'], ['p']),
            node('SimplifiedLayerNormalization', ['p', 'k'], ['q']),
            node('Reshape', ['q', 'l'], ['r']),
            node('Reshape', ['b', 'm'], ['s']),
            node('SimplifiedLayerNormalization', ['s', 'n'], ['t']),
            node('Reshape', ['t', 'o'], ['u']),
            node('GroupQueryAttention', ['r', 'u', 'c', 'd', 'e', 'f', 'g', 'h', 'i'], ['v', 'w', 'x'], domain='com.microsoft', do_rotary=1, kv_num_heads=2, num_heads=4),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 4, 16]),
            value('b', T.FLOAT16, [1, 1, 32]),
            value('c', T.FLOAT16, [1, 1, 32]),
            value('d', T.FLOAT16, [1, 2, 2, 16]),
            value('e', T.FLOAT16, [1, 2, 2, 16]),
            value('f', T.INT32, [1]),
            value('g', T.INT32, []),
            value('h', T.FLOAT16, [4, 8]),
            value('i', T.FLOAT16, [4, 8]),
        ],
        outputs=[
            value('x', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [4], [1, 1, 4, 16]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [16], [
                0.786, 1.341, 0.936, 1.095, 0.512, 1.386, 0.677, 0.656, 1.384, 0.839, 0.763, 0.941,
                1.092, 1.135, 0.542, 0.619,
            ]), 'k'),
            numpy_helper.from_array(array(T.INT64, [3], [1, 1, 64]), 'l'),
            numpy_helper.from_array(array(T.INT64, [4], [1, 1, 2, 16]), 'm'),
            numpy_helper.from_array(array(T.FLOAT16, [16], [
                0.651, 0.633, 1.339, 1.122, 0.541, 0.875, 1.318, 0.5, 1.082, 0.954, 0.768, 1.304,
                1.499, 0.878, 1.247, 0.948,
            ]), 'n'),
            numpy_helper.from_array(array(T.INT64, [3], [1, 1, 32]), 'o'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 4, 16], [
            1.596, -1.295, -1.916, 1.237, 0.286, 0.829, -0.504, 1.137, -1.574, -1.681, 0.02, 0.042,
            -1.136, -1.084, 0.381, 1.063, 0.142, 1.872, -0.149, -0.278, -1.986, -1.386, 1.821, 0.805,
            -1.593, -0.882, -1.273, 0.997, 0.335, -1.034, 0.145, -1.474, -1.972, 1.96, 1.403, 1.601,
            1.164, -1.614, -1.923, -0.57, 0.012, 1.397, 1.324, -0.603, 0.251, 0.604, -0.336, -1.802,
            -0.208, 1.165, 1.665, -0.621, -0.866, 1.425, 0.328, 0.625, -1.239, -0.195, -0.623, 1.756,
            1.138, -0.912, 1.323, 1.757,
        ]),
        'b': array(T.FLOAT16, [1, 1, 32], [
            1.564, -0.093, 0.071, -1.566, -0.214, -0.358, -0.629, 1.499, 1.671, -1.638, -0.022, -1.998,
            -0.406, 1.056, -1.378, -0.147, 1.631, 1.653, -0.677, -1.672, -1.135, -1.023, 1.364, -0.013,
            0.59, 0.492, -0.091, 1.694, -0.395, 0.512, 0.715, -1.453,
        ]),
        'c': array(T.FLOAT16, [1, 1, 32], [
            1.184, -1.631, 1.606, 1.13, -0.123, 1.164, -1.123, -0.068, -1.949, 0.731, -0.391, 1.37,
            1.184, 0.694, 0.502, -1.857, -1.439, 0.686, -0.963, -0.538, -1.037, 0.994, -1.966, 1.586,
            -1.042, -1.846, -0.085, 1.27, 0.9, 0.839, -1.882, 0.856,
        ]),
        'd': array(T.FLOAT16, [1, 2, 2, 16], [
            1.212, 1.265, -1.325, 1.369, -0.912, -1.08, -0.421, 1.628, -0.562, 0.787, -0.117, 1.986,
            -0.967, 0.061, -1.728, -0.609, -0.996, -1.2, 0.433, -1.004, -0.177, -1.051, -0.284, 0.124,
            1.432, -1.379, -1.887, 0.615, -0.23, -0.081, 0.975, 1.079, 0.43, -0.871, -1.439, 1.298,
            0.207, 0.33, -1.124, -1.772, -1.934, -0.789, -0.15, 0.523, 0.004, 1.491, 0.661, 1.742,
            -0.568, -1.26, -0.121, 0.472, 0.605, 1.31, -0.458, 1.346, 1.232, 1.538, -1.237, 1.723,
            -0.151, -1.088, -0.778, 0.06,
        ]),
        'e': array(T.FLOAT16, [1, 2, 2, 16], [
            0.951, -1.036, 1.898, 1.092, -1.903, 0.299, -1.433, 0.443, -1.418, 1.565, -1.494, -0.67,
            -0.636, 0.348, 0.042, -1.649, -0.657, 0.103, -0.171, -0.843, 1.732, -1.596, -1.98, 1.044,
            1.102, 1.016, 1.003, 0.269, -0.17, 1.819, 0.865, 0.982, 0.319, -0.747, 0.654, -1.813,
            -0.338, -1.994, 0.445, -0.817, -1.841, -1.893, 1.659, -1.186, -1.068, -0.598, -0.462, 1.238,
            1.624, 1.785, -1.561, -1.259, -1.269, -1.246, 1.255, -1.412, -0.005, -1.228, -0.719, 0.197,
            0.939, -0.949, -1.778, -1.532,
        ]),
        'f': array(T.INT32, [1], [2]),
        'g': array(T.INT32, [], [3]),
        'h': array(T.FLOAT16, [4, 8], [
            -0.583, -0.822, -0.458, -0.96, 0.078, 0.727, -0.832, 0.604, 0.02, 0.993, 0.756, 0.688,
            0.728, 0.425, 0.969, -0.948, -0.119, 0.874, -0.49, -0.655, 0.756, -0.438, -0.487, 0.47,
            -0.509, 0.986, -0.989, -0.041, -0.892, 0.64, -0.46, 0.961,
        ]),
        'i': array(T.FLOAT16, [4, 8], [
            0.286, -0.228, -0.276, -0.523, 0.014, -0.981, 0.33, -0.624, 0.487, 0.134, 0.571, 0.087,
            0.47, 0.381, 0.93, -0.136, -0.314, 0.315, -0.077, -0.21, 0.167, -0.648, 0.027, 0.45,
            -0.5, 0.483, 0.221, -0.525, 0.326, 0.127, -0.588, -0.104,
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
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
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
