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

TITLE = 'QAttention on CUDA gives a wrong result when bias is float16 and input has an axis of size 125'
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
            node('QAttention', ['a', 'b', 'c', 'd', 'e'], ['f'], domain='com.microsoft', num_heads=2),
        ],
        'g',
        inputs=[
            value('a', T.INT8, [3, 2, 125]),
            value('b', T.INT8, [125, 6]),
            value('c', T.FLOAT16, [6]),
            value('d', T.FLOAT16, []),
            value('e', T.FLOAT16, []),
        ],
        outputs=[
            value('f', T.FLOAT16, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.INT8, [3, 2, 125], [
            93, 83, 20, 48, 51, 21, 123, 46, 0, 18, 73, 51,
            20, 53, 23, 52, 10, 113, 2, 126, 32, 36, 92, 13,
            16, 19, 72, 126, 117, 95, 14, 37, 74, 22, 109, 57,
            90, 8, 4, 50, 17, 15, 41, 3, 53, 92, 103, 80,
            104, 88, 20, 117, 118, 57, 109, 21, 0, 78, 46, 84,
            62, 28, 55, 119, 108, 113, 32, 33, 67, 79, 85, 13,
            36, 10, 92, 50, 54, 51, 49, 103, 4, 50, 47, 36,
            20, 49, 8, 25, 90, 99, 125, 60, 82, 76, 63, 38,
            118, 110, 39, 49, 19, 27, 121, 120, 48, 8, 102, 98,
            38, 78, 99, 68, 56, 24, 64, 56, 46, 113, 49, 50,
            119, 12, 60, 37, 97, 96, 82, 39, 63, 103, 77, 115,
            78, 4, 10, 93, 94, 33, 6, 109, 116, 48, 80, 67,
            72, 72, 18, 70, 74, 3, 12, 34, 21, 22, 20, 45,
            28, 83, 98, 39, 95, 121, 83, 64, 91, 32, 120, 56,
            121, 118, 53, 21, 21, 32, 114, 39, 125, 88, 105, 48,
            5, 16, 47, 15, 91, 6, 27, 58, 127, 82, 0, 27,
            34, 99, 121, 99, 25, 120, 57, 77, 116, 120, 110, 124,
            84, 34, 75, 124, 117, 6, 113, 16, 97, 127, 62, 60,
            44, 123, 25, 111, 3, 123, 1, 3, 29, 74, 78, 1,
            43, 26, 19, 109, 76, 7, 25, 86, 114, 48, 118, 78,
            61, 107, 4, 101, 80, 46, 7, 64, 71, 119, 37, 50,
            40, 109, 8, 91, 45, 20, 69, 35, 72, 51, 90, 19,
            76, 47, 22, 93, 85, 106, 115, 118, 10, 64, 64, 102,
            102, 58, 74, 47, 69, 54, 23, 96, 77, 66, 43, 126,
            27, 84, 28, 69, 92, 40, 60, 22, 33, 83, 92, 39,
            29, 118, 66, 27, 96, 18, 85, 56, 2, 69, 79, 82,
            106, 118, 122, 110, 25, 85, 105, 79, 88, 5, 86, 65,
            101, 72, 52, 48, 109, 81, 65, 125, 83, 52, 25, 43,
            36, 46, 96, 82, 37, 119, 1, 50, 19, 74, 118, 62,
            78, 89, 112, 69, 87, 119, 116, 123, 33, 80, 87, 75,
            89, 36, 44, 6, 103, 56, 7, 0, 70, 7, 57, 84,
            30, 46, 78, 92, 29, 127, 111, 61, 105, 53, 104, 85,
            90, 48, 29, 62, 83, 98, 89, 121, 38, 100, 12, 13,
            104, 126, 100, 48, 8, 85, 94, 7, 55, 25, 102, 114,
            45, 78, 8, 119, 74, 109, 52, 71, 23, 86, 51, 35,
            117, 104, 68, 81, 79, 106, 17, 66, 100, 1, 104, 62,
            12, 42, 124, 59, 108, 89, 78, 36, 108, 50, 103, 55,
            10, 78, 35, 32, 95, 88, 32, 15, 115, 6, 46, 88,
            6, 29, 46, 84, 21, 63, 59, 97, 55, 108, 23, 109,
            117, 72, 65, 112, 42, 107, 41, 4, 5, 75, 54, 108,
            117, 53, 85, 16, 100, 46, 36, 111, 40, 92, 28, 13,
            117, 3, 87, 17, 91, 67, 72, 55, 15, 79, 6, 106,
            39, 51, 118, 84, 34, 121, 53, 32, 72, 38, 123, 25,
            99, 110, 0, 48, 97, 92, 119, 9, 36, 71, 66, 62,
            88, 29, 103, 107, 23, 109, 102, 90, 123, 107, 17, 34,
            60, 35, 20, 79, 105, 32, 107, 117, 105, 52, 64, 35,
            95, 40, 31, 100, 104, 3, 112, 93, 11, 78, 123, 35,
            79, 1, 6, 119, 114, 23, 70, 107, 126, 11, 11, 3,
            63, 99, 109, 106, 119, 33, 4, 44, 38, 72, 14, 117,
            65, 76, 34, 110, 18, 93, 77, 63, 116, 127, 38, 23,
            12, 54, 73, 103, 107, 83, 13, 79, 55, 18, 51, 94,
            125, 22, 85, 10, 121, 24, 5, 52, 90, 85, 45, 78,
            4, 43, 11, 12, 79, 71, 102, 30, 92, 63, 29, 12,
            88, 93, 71, 102, 10, 58, 16, 61, 54, 38, 67, 52,
            25, 89, 120, 108, 80, 11, 35, 29, 16, 87, 56, 99,
            39, 15, 66, 14, 79, 75, 69, 96, 104, 41, 21, 47,
            12, 6, 3, 122, 33, 33, 1, 83, 63, 73, 25, 118,
            15, 13, 10, 72, 25, 114, 13, 77, 73, 39, 79, 121,
            52, 37, 4, 85, 47, 106, 124, 126, 12, 32, 32, 62,
            51, 98, 91, 24, 101, 94, 24, 21, 102, 102, 37, 60,
            118, 50, 70, 19, 45, 70, 11, 12, 2, 16, 81, 83,
            117, 51, 26, 1, 4, 36, 66, 39, 47, 11, 119, 81,
            83, 1, 70, 86, 109, 96,
        ]),
        'b': array(T.INT8, [125, 6], [
            -21, 34, 12, -61, 42, 54, 5, 57, -26, 36, 42, 41,
            25, 52, -51, 34, -12, 43, 27, 61, 46, 13, 18, -44,
            38, 45, 32, -61, 7, 49, -55, -64, 25, 27, 27, 38,
            -32, -6, 12, 32, -2, 11, -36, 9, 52, 22, -27, 46,
            -15, 26, 40, 47, -6, -9, 32, -29, -45, -10, -39, 59,
            -21, 52, 36, -47, -28, -44, -28, -40, -15, -59, -37, -46,
            -17, 44, 52, -34, -40, -50, -49, -18, 40, 4, -41, 10,
            -26, -24, 49, -64, 24, 50, 31, -62, -58, -49, 31, 6,
            0, 17, 36, -30, -51, -53, -30, 34, -16, 28, 10, 12,
            63, 54, 64, -8, -24, 33, -22, 16, 21, 10, -55, 17,
            47, 30, -4, -12, 50, 25, -16, -25, -12, 57, -4, -10,
            10, -55, 50, 44, 58, -59, -3, -23, 45, -10, 59, -25,
            36, 47, -56, 63, -25, 28, 18, -20, -35, 34, -1, -24,
            10, 29, 34, -44, -57, 44, 39, -59, -34, -11, -56, 29,
            5, -44, -37, 22, -34, -8, 0, -57, 62, -31, 23, 62,
            8, -27, 51, 59, 35, -43, 50, 35, 22, -22, -63, -32,
            -54, 48, 17, 18, 4, 25, 46, -37, -21, 0, 5, -9,
            -9, -53, -52, 60, -28, -44, -51, 20, 38, -13, -64, -4,
            41, 45, -47, 1, 36, -41, -58, -35, 30, 22, 61, -45,
            -5, 39, 8, 43, 43, -2, -56, 25, 41, -51, -9, 47,
            62, 23, -49, -17, 26, -33, 24, 21, -7, -7, -42, -20,
            39, 63, -31, -63, -64, -63, -21, 52, -20, -20, 45, 23,
            -17, 51, -53, 13, -39, 35, 31, 35, 11, -61, 16, -25,
            -61, 3, 63, 54, 60, 28, -59, -33, -18, 39, 60, 24,
            -19, 42, -41, 8, 37, -54, 23, 18, -5, 61, 2, 0,
            22, -11, 2, -37, -23, -45, -7, -25, -48, 12, 46, 54,
            -14, -10, 41, -32, 51, 1, 3, -64, 51, 17, -21, -4,
            -24, 51, 16, 58, 12, 29, 9, 13, 44, 53, -7, 39,
            52, -6, -16, -51, -23, 20, 29, 60, -2, 14, 47, -62,
            -14, 40, -62, -25, -2, 3, -52, -33, -63, 61, -31, -46,
            -48, 19, -51, -43, -43, 11, 50, 15, 18, -22, -19, -54,
            -9, 14, 58, -12, -19, -4, 34, 52, -53, 50, -36, 12,
            -54, -2, -64, -2, -27, 64, -5, -39, 35, 44, 3, -4,
            45, 13, -47, -55, -41, 53, -44, -7, -14, -64, -19, 10,
            33, 43, -19, 38, -1, -23, 41, 25, -40, -31, -64, 14,
            24, 54, -9, -51, 1, -57, 20, -37, -15, 62, -16, 3,
            -35, -34, -2, -33, 21, -5, 1, 39, -37, -56, 12, -28,
            7, 50, 52, 11, -44, -23, -62, -6, 23, -59, 44, 35,
            -46, -46, -19, -47, -51, -46, 60, -22, 5, 62, 16, 48,
            31, -15, -55, 55, -25, 40, -32, -15, -18, 58, -45, -20,
            12, 26, 36, 41, -19, -3, -33, -32, -15, -43, -13, 27,
            7, -47, -25, 16, -19, 35, 23, -38, -59, -44, -47, -53,
            -17, 4, -37, -43, -5, -27, 26, -54, -34, 61, -51, -58,
            21, -44, -19, -15, -44, 2, 21, -6, 19, -33, 8, -52,
            -2, 0, -28, 20, 64, -53, -62, 20, 30, -49, -31, -14,
            -26, -47, 59, -19, 57, -2, 10, -32, 47, 39, 41, -3,
            -11, -32, 9, 40, -34, 13, -12, 43, -10, 39, 54, 7,
            34, 3, -45, 28, -37, 61, 30, -25, -24, -12, -52, 36,
            -48, -14, -53, 54, -23, -35, 16, 38, -31, -31, -60, -62,
            10, -56, 37, -56, 63, 8, 24, -24, 23, -6, 61, 10,
            -58, -60, 59, -27, 35, 38, 13, -10, -6, -28, -9, -18,
            16, -45, 59, 32, 34, 9, -22, 24, 3, 47, 34, 8,
            -36, 23, -26, -34, -23, 5, -56, -47, 35, 64, -45, -44,
            30, 22, 64, -47, -60, 38, 18, -24, 34, -6, -27, -51,
            30, -5, 29, 11, -37, -26, -61, 64, -59, 16, 17, -13,
            -54, 24, -22, 19, 59, -23, 60, -27, -1, 52, -5, -14,
            30, -52, -33, 19, -42, 62, 58, 52, -32, -11, 10, -10,
            -61, -17, -40, -5, -13, -62, 22, -1, 15, -2, 40, 25,
            1, 26, -53, -26, -62, -10, -26, 62, -9, 9, 50, 47,
            21, 13, -46, 19, -48, -56, 49, 8, -33, 43, -14, -41,
            -5, -17, 27, -52, -1, -38, -4, -44, -30, 41, -43, 35,
            2, 44, -18, -16, 58, 6, -22, -49, 17, 62, 0, -19,
            11, -2, 64, 48, -60, 47,
        ]),
        'c': array(T.FLOAT16, [6], [1.376, 1.803, 1.54, -1.502, -0.33, 1.982]),
        'd': array(T.FLOAT16, [], [0.002094]),
        'e': array(T.FLOAT16, [], [0.002182]),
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
    actual = run(load(LEVEL))['f']
    # By the float64 reference.
    reference = array(T.DOUBLE, [3, 2, 2], [-0.4559790506619977, 1.9386525476309313, -0.45572132831106876, 1.9386441205544795, -0.44827889625374495, 1.8819425490178014, -0.448034057166348, 1.8819465585467396, -0.5764278501509968, 1.8700862904420834, -0.5766862989381731, 1.8693164139915464])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.00655)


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
