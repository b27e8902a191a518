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

TITLE = 'QMoE on CUDA gives a wrong result when router_weights is given and normalize_routing_weights is left out'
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
            node('QMoE', ['a', 'b', 'c', 'e', '', 'd', 'f', '', '', '', '', '', '', '', 'g'], ['h'], domain='com.microsoft', activation_type='swiglu', block_size=16, fc1_expert_weight_bits=8, fc3_expert_weight_bits=8, swiglu_fusion=1, weights_prepacked=0),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 16]),
            value('b', T.FLOAT16, [1, 1]),
            value('c', T.UINT8, [1, 32, 16]),
            value('d', T.UINT8, [1, 16, 8]),
            value('e', T.FLOAT16, [1, 32, 1]),
            value('f', T.FLOAT16, [1, 16, 1]),
            value('g', T.FLOAT16, [1, 1]),
        ],
        outputs=[
            value('h', T.FLOAT16, [None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 16], [
            0.357, 0.1652, -1.978, -1.429, -0.0975, -1.499, -0.0949, -1.541, -0.946, -1.275, 0.575, 0.3032,
            1.574, 0.21, 0.0706, 0.737,
        ]),
        'b': array(T.FLOAT16, [1, 1], [-0.9087]),
        'c': array(T.UINT8, [1, 32, 16], [
            78, 53, 126, 2, 26, 83, 105, 247, 114, 249, 52, 186,
            57, 64, 248, 34, 98, 204, 47, 17, 159, 22, 120, 252,
            133, 61, 246, 6, 11, 106, 205, 17, 199, 40, 175, 95,
            208, 85, 37, 126, 67, 203, 252, 230, 132, 131, 47, 39,
            16, 249, 51, 235, 157, 174, 26, 13, 252, 9, 43, 42,
            75, 195, 64, 197, 65, 206, 132, 167, 115, 47, 250, 2,
            140, 123, 227, 204, 100, 94, 60, 190, 137, 49, 108, 185,
            203, 148, 43, 118, 109, 77, 143, 97, 182, 95, 156, 161,
            186, 41, 13, 202, 125, 104, 221, 84, 188, 102, 48, 1,
            75, 122, 30, 97, 158, 193, 6, 57, 204, 163, 4, 198,
            127, 13, 79, 91, 200, 240, 98, 223, 85, 115, 83, 121,
            97, 5, 243, 146, 104, 133, 9, 10, 144, 67, 5, 250,
            254, 38, 237, 99, 108, 63, 226, 56, 235, 249, 58, 52,
            2, 221, 126, 99, 130, 202, 122, 222, 26, 248, 168, 233,
            227, 177, 224, 153, 45, 156, 165, 53, 188, 247, 158, 61,
            201, 66, 56, 47, 151, 9, 207, 222, 212, 238, 25, 249,
            225, 87, 131, 241, 113, 26, 131, 124, 121, 102, 179, 180,
            32, 172, 22, 16, 155, 110, 247, 88, 196, 104, 231, 83,
            56, 43, 212, 137, 189, 246, 146, 150, 71, 212, 32, 244,
            59, 29, 31, 108, 97, 98, 20, 113, 163, 152, 62, 202,
            141, 246, 65, 67, 249, 113, 137, 83, 138, 232, 120, 176,
            55, 150, 234, 56, 187, 110, 135, 69, 192, 40, 120, 24,
            105, 175, 119, 166, 67, 153, 219, 243, 54, 205, 101, 199,
            252, 231, 167, 227, 200, 163, 99, 47, 96, 227, 26, 61,
            238, 51, 243, 131, 134, 65, 212, 165, 207, 90, 21, 4,
            104, 59, 95, 48, 190, 157, 33, 251, 111, 159, 35, 210,
            186, 157, 249, 114, 199, 72, 172, 253, 169, 160, 16, 178,
            158, 6, 230, 236, 170, 84, 252, 242, 168, 240, 255, 47,
            86, 29, 245, 113, 16, 58, 37, 168, 17, 17, 72, 134,
            103, 209, 100, 189, 195, 147, 97, 0, 138, 68, 249, 225,
            190, 101, 132, 198, 59, 154, 150, 166, 85, 72, 101, 20,
            81, 46, 23, 40, 136, 10, 100, 191, 202, 51, 154, 128,
            154, 226, 56, 34, 165, 204, 34, 19, 32, 33, 88, 119,
            61, 149, 168, 60, 136, 40, 2, 5, 146, 218, 40, 82,
            160, 234, 201, 144, 172, 176, 215, 92, 71, 227, 217, 58,
            142, 193, 2, 16, 4, 174, 196, 176, 192, 207, 233, 29,
            74, 149, 17, 109, 222, 83, 68, 243, 45, 66, 94, 162,
            165, 95, 68, 255, 234, 130, 137, 117, 8, 82, 121, 56,
            46, 148, 60, 51, 161, 164, 44, 122, 17, 135, 33, 212,
            8, 175, 38, 251, 168, 239, 168, 233, 31, 113, 108, 193,
            187, 121, 127, 215, 233, 220, 231, 130, 66, 219, 235, 0,
            140, 98, 32, 0, 40, 205, 32, 41, 109, 125, 201, 100,
            56, 28, 38, 130, 68, 204, 245, 234,
        ]),
        'd': array(T.UINT8, [1, 16, 8], [
            37, 190, 66, 194, 237, 176, 66, 35, 11, 109, 85, 182,
            56, 125, 109, 252, 10, 96, 245, 221, 138, 18, 96, 205,
            170, 34, 102, 189, 56, 154, 73, 221, 132, 198, 135, 212,
            213, 15, 102, 45, 227, 179, 83, 193, 238, 157, 111, 140,
            67, 223, 66, 141, 159, 70, 171, 138, 224, 220, 167, 111,
            94, 173, 234, 167, 225, 175, 145, 141, 41, 61, 137, 150,
            16, 30, 193, 81, 101, 105, 13, 106, 100, 174, 234, 3,
            64, 203, 212, 205, 137, 91, 246, 248, 143, 53, 120, 47,
            139, 76, 146, 5, 214, 246, 152, 68, 151, 59, 59, 190,
            193, 211, 15, 155, 13, 45, 44, 39, 34, 88, 184, 138,
            50, 80, 34, 114, 117, 56, 208, 232,
        ]),
        'e': array(T.FLOAT16, [1, 32, 1], [
            0.002405, 0.003077, 0.003746, 0.004093, 0.005337, 0.00457, 0.006306, 0.004223, 0.004528, 0.003704, 0.005943, 0.002432,
            0.002987, 0.003746, 0.005188, 0.002954, 0.002884, 0.002928, 0.003149, 0.002413, 0.0056, 0.005157, 0.00574, 0.004963,
            0.00455, 0.006096, 0.003754, 0.005993, 0.002705, 0.00267, 0.00586, 0.00598,
        ]),
        'f': array(T.FLOAT16, [1, 16, 1], [
            0.05374, 0.04395, 0.04697, 0.05206, 0.05286, 0.04208, 0.0692, 0.0406, 0.05508, 0.07996, 0.05344, 0.07196,
            0.05084, 0.0953, 0.08514, 0.04214,
        ]),
        'g': array(T.FLOAT16, [1, 1], [0.1315]),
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
    actual = run(load(LEVEL))['h']
    # By the float64 reference.
    reference = array(T.DOUBLE, [1, 16], [
        -0.03773048485316102, 0.08447555641359641, -0.3108293308158109, -0.04486049817741126, -0.08034180561376156, 0.0942573660192978, 0.051822802152096836, 0.06700077880219607, 0.07705378242437622, 0.23299546851198558, 0.060341746029873924, -0.1476046304270567,
        0.19640690671286803, 0.28167584851759564, 0.030140776670000705, -0.11800705778177965,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.0121)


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
