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

TITLE = "GroupQueryAttentionFusion makes the model fail to run when MatMul's A is float16"
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['GroupQueryAttentionFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('MatMul', ['g', 'k'], ['n']),
            node('MatMul', ['h', 'l'], ['o']),
            node('MatMul', ['a', 'm'], ['p']),
            node('RotaryEmbedding', ['n', 'b', 'i', 'j'], ['q'], domain='com.microsoft'),
            node('RotaryEmbedding', ['o', 'b', 'i', 'j'], ['r'], domain='com.microsoft'),
            node('GroupQueryAttention', ['q', 'r', 'p', 'c', 'd', 'e', 'f'], ['s', 't', 'u'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [2, 1, 2]),
            value('b', T.INT64, [1]),
            value('c', T.FLOAT16, [2, 1, 2, 16]),
            value('d', T.FLOAT16, [2, 1, 2, 16]),
            value('e', T.INT32, [2]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [2, 1, 2]),
            value('h', T.FLOAT16, [2, 1, 2]),
            value('i', T.FLOAT16, [3, 8]),
            value('j', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('u', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                0.384, 0.587, -0.058, 0.549, 0.241, -0.649, 0.664, -0.309, 0.349, -0.142, 0.841, -0.25,
                -0.707, -0.236, -0.637, 0.739, -0.146, 0.002, 0.64, 0.786, 0.35, 0.161, 0.29, 0.639,
                -0.306, 0.684, 0.982, -0.222, 0.595, 0.647, -0.061, 0.589,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                -0.664, -0.491, -0.619, -0.431, -0.031, -0.856, 0.645, 0.413, 0.784, -0.623, 0.994, -0.012,
                0.269, -0.592, -0.657, -0.759, 0.342, -0.217, 0.536, -0.543, -0.929, -0.736, 0.186, -0.717,
                0.048, -0.622, 0.74, 0.047, -0.545, -0.711, 0.292, 0.213,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                0.13, 0.074, 0.588, -0.446, 0.58, -0.615, -0.442, 0.892, 0.636, 0.019, 0.322, -0.28,
                0.729, -0.827, -0.516, -0.746, 0.273, -0.84, -0.824, 0.043, -0.605, 0.085, -0.61, -0.485,
                -0.242, 0.93, -0.127, 0.179, 0.462, -0.969, 0.463, 0.744,
            ]), 'm'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [2, 1, 2], [0.271, -0.879, 1.359, 0.77]),
        'b': array(T.INT64, [1], [2]),
        'c': array(T.FLOAT16, [2, 1, 2, 16], [
            1.636, 0.62, 1.429, -0.993, 0.754, 0.229, -0.725, 0.058, -0.609, -1.66, 1.367, 0.761,
            0.164, 1.105, -0.865, 0.165, -1.924, -1.494, 0.334, 1.571, -0.423, -1.586, -1.711, -0.784,
            1.235, 0.513, 1.108, 0.517, -1.004, -0.845, -1.098, -1.568, -1.513, -0.714, 1.083, -0.956,
            0.063, -1.245, 0.172, 1.815, -0.808, -1.238, 1.168, -0.44, 1.483, 1.046, -0.245, -0.671,
            1.101, 0.959, 1.363, -0.584, -0.353, 1.492, 0.315, 1.126, -0.435, 1.708, -1.806, 1.464,
            -0.519, -1.91, 1.756, 1.096,
        ]),
        'd': array(T.FLOAT16, [2, 1, 2, 16], [
            -0.926, 1.623, 1.325, 1.894, -1.035, -0.471, 0.885, -0.598, 0.404, 1.668, 1.667, -0.952,
            -1.724, 0.743, 0.819, -1.215, -0.319, -0.194, 0.57, 1.532, 1.52, -1.55, 0.937, 0.046,
            0.913, -1.583, -1.033, -0.722, -0.825, 0.653, 0.451, -0.22, -1.141, 1.821, -0.559, 1.427,
            -1.381, 0.297, -1.095, 1.107, 0.766, -1.929, 1.908, 0.24, 1.775, 1.608, 0.987, 1.091,
            1.176, -1.382, -0.683, 0.954, 0.411, -1.909, 1.876, 2.0, -1.506, -0.159, -1.455, -0.344,
            0.883, -1.337, 1.699, -1.48,
        ]),
        'e': array(T.INT32, [2], [2, 2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [2, 1, 2], [0.271, -0.879, 1.359, 0.77]),
        'h': array(T.FLOAT16, [2, 1, 2], [0.271, -0.879, 1.359, 0.77]),
        'i': array(T.FLOAT16, [3, 8], [
            0.436, 0.098, 0.634, -0.16, -0.857, -0.552, 0.441, 0.98, -0.317, -0.311, -0.115, -0.764,
            0.688, 0.601, -0.766, 0.277, 0.773, 0.719, 0.592, -0.702, 0.956, 0.943, -0.516, -0.808,
        ]),
        'j': array(T.FLOAT16, [3, 8], [
            -0.591, 0.069, 0.463, -0.356, -0.269, 0.989, -0.03, 0.668, 0.12, 0.22, 0.963, 0.314,
            -0.849, 0.371, 0.89, 0.922, -0.569, -0.071, 0.778, 0.706, 0.731, 0.01, -0.12, -0.662,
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
