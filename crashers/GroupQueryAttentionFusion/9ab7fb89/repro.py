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

TITLE = 'GroupQueryAttentionFusion gives a wrong result when q has a bias and there are zero points'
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
            node('MatMulNBits', ['a', 'i', 'j', 'k', '', 'l'], ['s'], domain='com.microsoft', K=26, N=16, bits=4, block_size=16),
            node('MatMulNBits', ['a', 'm', 'n', 'o'], ['t'], domain='com.microsoft', K=26, N=16, bits=4, block_size=16),
            node('MatMulNBits', ['a', 'p', 'q', 'r'], ['u'], domain='com.microsoft', K=26, N=16, bits=4, block_size=16),
            node('RotaryEmbedding', ['s', 'b', 'g', 'h'], ['v'], domain='com.microsoft', num_heads=1),
            node('RotaryEmbedding', ['t', 'b', 'g', 'h'], ['w'], domain='com.microsoft', num_heads=1),
            node('GroupQueryAttention', ['v', 'w', 'u', 'c', 'd', 'e', 'f'], ['x', 'y', 'z'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 26]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [3, 8]),
            value('h', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('x', T.FLOAT16, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.UINT8, [16, 2, 8], [
                149, 10, 182, 145, 211, 136, 208, 255, 89, 43, 100, 192,
                112, 150, 32, 185, 71, 48, 220, 144, 124, 230, 22, 178,
                83, 44, 172, 92, 84, 241, 51, 131, 6, 41, 226, 202,
                142, 56, 142, 3, 182, 183, 165, 156, 18, 63, 147, 100,
                253, 236, 38, 151, 178, 34, 80, 183, 230, 87, 61, 210,
                149, 122, 65, 18, 4, 148, 48, 249, 27, 115, 101, 59,
                191, 164, 185, 21, 90, 133, 109, 10, 49, 241, 41, 218,
                210, 100, 119, 210, 174, 214, 193, 176, 233, 210, 45, 191,
                22, 109, 101, 51, 240, 24, 1, 82, 253, 67, 212, 44,
                150, 245, 183, 251, 147, 251, 214, 199, 227, 161, 91, 135,
                57, 199, 43, 147, 137, 172, 194, 28, 159, 105, 157, 177,
                149, 187, 133, 118, 73, 58, 177, 178, 50, 248, 171, 135,
                215, 124, 121, 66, 39, 182, 216, 173, 94, 147, 144, 239,
                99, 42, 224, 229, 12, 50, 162, 201, 155, 49, 30, 129,
                208, 55, 19, 141, 49, 17, 197, 210, 101, 75, 70, 92,
                147, 135, 90, 163, 172, 142, 99, 159, 151, 87, 77, 139,
                156, 156, 98, 144, 252, 109, 215, 20, 224, 241, 67, 3,
                123, 46, 248, 229, 245, 154, 131, 213, 167, 63, 239, 112,
                198, 128, 46, 75, 147, 36, 3, 111, 195, 157, 82, 183,
                124, 255, 198, 212, 66, 38, 51, 110, 131, 49, 199, 222,
                80, 130, 152, 184, 37, 71, 187, 145, 230, 114, 104, 78,
                59, 166, 67, 220,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [16, 2], [
                0.032, 0.047, 0.021, 0.052, 0.042, 0.053, 0.047, 0.06, 0.045, 0.046, 0.028, 0.056,
                0.051, 0.042, 0.036, 0.046, 0.046, 0.045, 0.032, 0.057, 0.044, 0.046, 0.052, 0.025,
                0.053, 0.052, 0.031, 0.047, 0.058, 0.03, 0.023, 0.042,
            ]), 'j'),
            numpy_helper.from_array(array(T.UINT8, [16], [
                243, 84, 57, 168, 190, 73, 152, 113, 192, 197, 71, 45,
                202, 72, 34, 113,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [16], [
                0.581, -0.483, 0.98, -0.674, -0.522, -0.242, -0.177, -0.721, 0.442, -0.11, -0.766, -0.683,
                -0.689, 0.685, 0.312, -0.292,
            ]), 'l'),
            numpy_helper.from_array(array(T.UINT8, [16, 2, 8], [
                132, 125, 111, 237, 137, 35, 23, 123, 28, 154, 129, 216,
                166, 232, 168, 209, 143, 122, 205, 220, 139, 229, 135, 182,
                76, 209, 16, 166, 216, 43, 40, 0, 98, 84, 230, 231,
                169, 161, 225, 168, 37, 49, 82, 213, 227, 189, 200, 24,
                156, 151, 73, 253, 3, 84, 199, 82, 19, 166, 107, 70,
                30, 242, 177, 239, 239, 66, 20, 232, 161, 74, 95, 125,
                156, 18, 59, 33, 224, 119, 192, 181, 49, 148, 34, 64,
                187, 79, 185, 59, 215, 174, 196, 222, 142, 65, 119, 6,
                114, 102, 12, 24, 164, 14, 100, 79, 2, 19, 211, 188,
                68, 183, 35, 186, 31, 151, 255, 240, 20, 152, 121, 13,
                180, 129, 160, 34, 49, 182, 237, 91, 251, 56, 48, 186,
                65, 244, 12, 145, 205, 189, 245, 58, 157, 33, 37, 189,
                178, 198, 223, 47, 183, 207, 62, 125, 81, 25, 220, 192,
                2, 102, 209, 245, 62, 243, 119, 12, 3, 24, 141, 254,
                212, 247, 238, 229, 208, 157, 177, 242, 165, 22, 136, 202,
                28, 19, 217, 22, 39, 132, 144, 201, 185, 19, 143, 176,
                253, 204, 230, 83, 133, 13, 204, 151, 178, 255, 209, 57,
                22, 86, 173, 10, 204, 153, 212, 87, 82, 30, 40, 74,
                83, 106, 118, 241, 234, 23, 44, 140, 71, 85, 255, 245,
                22, 169, 244, 50, 147, 115, 43, 197, 220, 221, 128, 72,
                97, 110, 143, 173, 128, 217, 148, 235, 221, 58, 61, 147,
                187, 70, 236, 103,
            ]), 'm'),
            numpy_helper.from_array(array(T.FLOAT16, [16, 2], [
                0.057, 0.04, 0.034, 0.043, 0.031, 0.054, 0.029, 0.026, 0.025, 0.054, 0.059, 0.054,
                0.046, 0.04, 0.044, 0.048, 0.053, 0.037, 0.025, 0.056, 0.052, 0.049, 0.031, 0.057,
                0.058, 0.038, 0.038, 0.052, 0.031, 0.029, 0.041, 0.06,
            ]), 'n'),
            numpy_helper.from_array(array(T.UINT8, [16], [
                152, 71, 37, 123, 185, 117, 153, 163, 85, 196, 227, 56,
                22, 122, 0, 232,
            ]), 'o'),
            numpy_helper.from_array(array(T.UINT8, [16, 2, 8], [
                128, 181, 154, 110, 49, 188, 179, 104, 41, 203, 231, 167,
                121, 230, 77, 125, 255, 47, 175, 118, 198, 254, 149, 188,
                97, 65, 160, 50, 178, 116, 12, 76, 235, 233, 151, 96,
                175, 7, 182, 136, 186, 252, 175, 231, 103, 242, 253, 228,
                20, 19, 215, 203, 14, 17, 206, 80, 92, 100, 5, 139,
                29, 165, 24, 244, 216, 188, 7, 122, 59, 97, 142, 185,
                149, 43, 45, 145, 67, 161, 44, 215, 126, 137, 186, 155,
                213, 53, 205, 201, 53, 15, 32, 114, 141, 59, 122, 108,
                166, 206, 29, 254, 79, 16, 140, 43, 193, 31, 60, 194,
                237, 98, 201, 179, 153, 135, 17, 178, 231, 47, 96, 70,
                74, 162, 57, 133, 243, 36, 178, 48, 59, 12, 201, 11,
                113, 152, 191, 92, 206, 31, 83, 16, 19, 140, 80, 114,
                146, 13, 63, 239, 33, 154, 106, 69, 96, 229, 179, 210,
                102, 19, 81, 194, 137, 199, 50, 197, 52, 190, 159, 14,
                240, 235, 109, 32, 92, 103, 61, 92, 207, 152, 140, 79,
                189, 34, 48, 134, 109, 194, 226, 116, 12, 9, 229, 115,
                47, 74, 63, 136, 60, 191, 248, 187, 224, 180, 31, 255,
                214, 239, 237, 79, 180, 204, 185, 253, 33, 61, 6, 81,
                157, 88, 169, 107, 29, 181, 61, 77, 123, 178, 195, 116,
                54, 233, 219, 94, 44, 217, 186, 206, 126, 218, 18, 212,
                42, 248, 81, 255, 16, 100, 194, 170, 98, 100, 168, 248,
                107, 126, 188, 193,
            ]), 'p'),
            numpy_helper.from_array(array(T.FLOAT16, [16, 2], [
                0.059, 0.03, 0.055, 0.051, 0.054, 0.027, 0.03, 0.057, 0.042, 0.039, 0.028, 0.04,
                0.057, 0.03, 0.022, 0.025, 0.037, 0.032, 0.028, 0.028, 0.058, 0.037, 0.04, 0.024,
                0.021, 0.045, 0.054, 0.035, 0.024, 0.053, 0.036, 0.057,
            ]), 'q'),
            numpy_helper.from_array(array(T.UINT8, [16], [
                5, 241, 5, 130, 172, 37, 154, 119, 80, 210, 251, 80,
                227, 106, 178, 1,
            ]), 'r'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 26], [
            1.708, -1.806, 1.464, -0.519, -1.91, 1.756, 1.096, 1.937, 0.935, 0.291, 0.4, -0.25,
            0.736, 1.052, 1.147, 1.995, 1.322, 0.45, -0.239, -1.125, -1.869, 0.706, 1.086, -1.537,
            0.845, 1.528,
        ]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            1.385, 1.775, -0.668, -1.595, -1.121, -1.294, 1.401, -0.756, -0.664, 1.604, 0.743, -1.153,
            -0.205, -0.22, -0.059, -1.902, 1.113, 0.089, -0.14, -0.114, -1.789, -1.856, -0.198, -1.426,
            1.105, 0.355, -1.587, 0.408, 0.688, -0.773, 0.025, 0.627,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            0.553, -0.266, 0.777, 1.638, 0.319, -1.687, 0.79, 1.065, -0.195, -1.815, -1.111, 0.378,
            -0.525, 1.585, -1.997, -0.062, -0.693, -1.635, 0.456, 1.31, 0.075, -0.726, 1.247, -0.5,
            -1.236, -0.357, 0.771, 0.431, -0.96, -1.338, 0.602, 0.421,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [3, 8], [
            0.468, 0.125, 0.907, 0.703, -0.582, 0.135, 0.884, 0.425, -0.649, -0.762, -0.876, -0.788,
            -0.84, 0.132, -0.934, -0.241, -0.98, -0.882, 0.81, -0.795, -0.706, -0.68, 0.389, -0.337,
        ]),
        'h': array(T.FLOAT16, [3, 8], [
            0.635, -0.512, 0.819, -0.792, -0.2, -0.245, 0.881, 0.399, 0.398, 0.68, -0.118, -0.233,
            -0.547, -0.654, -0.695, -0.014, -0.512, 0.227, 0.638, 0.339, 0.812, -0.584, -0.237, -0.133,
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
    actual = run(load(LEVEL))['x']
    expected = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['x']
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.0496)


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
