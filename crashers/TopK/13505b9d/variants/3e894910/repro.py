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

TITLE = 'TopK on CUDA gives a wrong result when X has equal values'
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
            node('TopK', ['a', 'b'], ['c', 'd']),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 276]),
        ],
        outputs=[
            value('d', T.INT64, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [1], [276]), 'b'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 24)],
    ir_version=12,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 276], [
            1.131, -0.22, -0.069, -1.07, 0.174, 1.462, -1.649, 1.43, 0.625, -0.431, -0.054, 1.579,
            1.31, 1.113, -1.143, -0.552, 0.082, 1.676, 0.724, 1.478, 0.987, -1.731, -0.439, 1.06,
            -0.728, -0.863, 0.322, -1.834, -0.269, -1.656, -1.699, 0.972, 0.01, -0.577, -1.76, -1.27,
            -1.914, -1.974, -0.49, -1.985, 0.551, 0.745, -0.566, -0.633, -1.068, 1.978, 1.16, 0.824,
            -0.901, 0.928, 0.016, 1.628, -0.679, 0.457, -0.454, 1.953, 0.011, 1.125, 1.826, 1.544,
            1.377, -0.325, 0.983, 0.495, 1.907, -0.636, 1.949, -0.696, 0.404, -0.953, 1.048, 0.356,
            0.474, -1.263, 0.081, 0.241, -0.748, 1.8, 0.075, -1.971, -0.985, 1.518, -1.41, -1.163,
            -1.65, 0.988, 1.767, -1.463, 0.878, 0.61, -0.964, 0.525, -0.883, 0.605, -1.29, -1.407,
            0.73, -1.263, 1.233, 1.749, 0.1, -0.493, 0.772, -0.39, 0.594, 1.822, -1.927, -0.499,
            -0.413, -1.8, 1.532, 1.761, -1.877, -1.326, -0.402, 0.144, -1.905, -0.228, 0.932, -0.381,
            -1.067, 0.274, -0.515, -0.106, -1.835, 0.369, 0.459, 0.211, 0.08, -0.971, 0.476, -1.715,
            -1.623, -0.869, 1.719, 0.96, 0.27, -0.347, -0.805, 0.275, -1.452, -0.627, -1.931, -0.869,
            1.39, 1.155, -1.779, 1.268, -0.647, -0.065, -0.63, 1.122, -1.153, 0.532, 1.428, 0.135,
            1.163, 0.425, -0.646, -1.022, -0.118, 1.216, -1.337, 0.872, -0.597, 0.231, 1.453, -0.865,
            -1.32, -1.374, -0.468, -1.061, 1.012, -0.96, -1.58, 0.571, -1.577, -1.365, 1.677, 0.144,
            -1.739, -1.827, -1.556, 0.13, 0.09, -1.599, 1.172, 1.99, -0.74, -0.113, 1.409, -1.277,
            0.874, -1.358, -0.308, -1.701, 0.823, 1.063, 1.834, 0.929, 1.537, 0.911, -1.881, -0.571,
            -1.471, 0.024, 0.878, -1.135, 0.522, 1.277, -0.302, 0.332, -1.494, 1.899, -1.996, -0.712,
            1.127, 1.764, 1.056, 0.054, 0.4, 0.506, -0.638, -0.843, -1.088, 1.404, 0.311, -1.223,
            -0.691, 1.177, 0.998, -0.741, -1.149, 1.484, 0.722, 0.4, -1.931, -1.899, -1.513, -0.305,
            -0.104, -1.467, -1.106, -1.415, 0.387, 1.62, 0.164, -1.983, -0.028, -0.479, 0.81, -1.248,
            1.319, -1.964, 1.364, -0.604, -1.559, 1.541, -0.496, -0.013, -0.661, 1.944, 1.947, -0.626,
            1.053, 0.868, -0.838, 0.053, 1.744, 1.756, -1.448, 0.206, -1.052, -0.57, 0.258, 1.233,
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
    actual = run(load(LEVEL))['d']
    # By the float64 reference and another provider or level.
    reference = array(T.INT64, [1, 276], [
        187, 45, 55, 66, 262, 261, 64, 213, 198, 58, 105, 77,
        86, 217, 111, 269, 99, 268, 134, 178, 17, 51, 245, 11,
        59, 257, 200, 110, 81, 233, 19, 5, 166, 7, 154, 190,
        225, 144, 60, 254, 252, 12, 209, 147, 98, 275, 161, 229,
        186, 156, 46, 145, 0, 216, 57, 151, 13, 197, 23, 218,
        264, 70, 172, 230, 85, 20, 62, 31, 135, 118, 199, 49,
        201, 88, 206, 192, 163, 265, 47, 196, 250, 102, 41, 96,
        18, 234, 8, 89, 93, 104, 175, 40, 153, 91, 208, 221,
        63, 130, 72, 126, 53, 157, 68, 220, 235, 244, 125, 71,
        211, 26, 226, 139, 121, 136, 274, 75, 165, 127, 271, 4,
        246, 115, 179, 155, 183, 100, 184, 16, 74, 128, 78, 219,
        267, 205, 50, 56, 32, 259, 248, 10, 149, 2, 240, 123,
        189, 160, 1, 117, 28, 210, 239, 194, 61, 137, 119, 103,
        114, 108, 9, 22, 54, 170, 249, 38, 101, 258, 107, 122,
        15, 42, 273, 203, 33, 164, 255, 263, 141, 150, 43, 65,
        222, 158, 148, 260, 52, 228, 67, 215, 24, 188, 231, 76,
        138, 266, 223, 25, 167, 133, 143, 92, 48, 69, 173, 90,
        129, 80, 159, 272, 171, 120, 44, 3, 224, 242, 207, 14,
        232, 152, 83, 227, 251, 73, 97, 35, 191, 94, 168, 113,
        162, 193, 177, 169, 95, 82, 243, 270, 140, 87, 241, 204,
        212, 238, 182, 256, 176, 174, 185, 132, 6, 84, 29, 30,
        195, 131, 21, 180, 34, 146, 109, 181, 27, 124, 112, 202,
        237, 116, 36, 106, 142, 236, 253, 79, 37, 247, 39, 214,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object or actual.dtype.kind in "iu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0)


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
