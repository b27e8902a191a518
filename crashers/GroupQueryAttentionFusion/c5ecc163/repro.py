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

TITLE = 'GroupQueryAttentionFusion makes the model fail to run when the result of RotaryEmbedding has another reader'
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
            node('MatMul', ['a', 'k'], ['n']),
            node('MatMul', ['a', 'l'], ['o']),
            node('MatMul', ['a', 'm'], ['p']),
            node('RotaryEmbedding', ['n', 'b', 'i', 'j'], ['q'], domain='com.microsoft'),
            node('RotaryEmbedding', ['o', 'b', 'i', 'j'], ['r'], domain='com.microsoft'),
            node('LSTM', ['r', 'g', 'h'], ['s'], hidden_size=2),
            node('GroupQueryAttention', ['q', 'r', 'p', 'c', 'd', 'e', 'f'], ['t', 'u', 'v'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [1, 8, 16]),
            value('h', T.FLOAT16, [1, 8, 2]),
            value('i', T.FLOAT16, [3, 8]),
            value('j', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('v', T.FLOAT16, [None, None, None, None]),
            value('s', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.896, 0.839, 0.247, -0.98, 0.288, 0.849, 0.695, -0.776, 0.521, 0.871, -0.925, 0.224,
                -0.119, 0.886, 0.076, -0.795,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.144, -0.87, 0.405, -0.607, -0.683, 0.803, 0.606, -0.534, 0.875, 0.623, -0.56, 0.236,
                0.664, -0.047, 0.024, -0.133,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.609, 0.802, 0.962, -0.974, -0.695, -0.176, 0.596, -0.824, -0.495, -0.259, 0.657, 0.466,
                -0.409, -0.422, -0.803, -0.989,
            ]), 'm'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [-1.559]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.771, -1.294, 0.87, -0.043, 1.649, 0.417, -0.551, 0.242, -0.566, 0.623, -1.144, -0.749,
            0.975, -0.623, -1.68, -0.795, 0.618, -0.288, 1.368, -1.906, -1.001, 0.406, 0.385, -1.619,
            0.142, 0.892, -1.945, -1.122, -1.068, -1.147, 0.872, 0.808,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.432, 0.458, 0.872, -0.242, 1.826, 0.15, 1.326, -0.339, 0.377, -0.94, 0.227, -0.727,
            -0.188, 1.247, -0.559, 0.998, -0.369, -0.878, 1.232, -0.362, -0.098, 0.264, 1.35, 1.02,
            -1.636, 1.761, -1.806, -0.899, -1.797, 0.604, 1.363, 0.186,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [1, 8, 16], [
            -0.0686, 0.139, -0.3682, 0.2507, 0.262, 0.03656, 0.05383, -0.3345, -0.3057, 0.136, 0.2756, 0.0384,
            -0.07196, 0.3423, 0.3052, -0.3633, -0.012634, -0.2408, -0.1709, -0.0828, 0.0358, -0.0958, 0.3066, -0.2715,
            0.06696, -0.1294, -0.1072, -0.03044, -0.1109, 0.2054, 0.1743, 0.1017, -0.07385, -0.35, -0.1242, -0.2413,
            0.2864, -0.3113, 0.1936, -0.2002, 0.3599, -0.1613, -0.337, 0.2402, -0.06143, 0.02432, -0.2688, -0.09576,
            -0.12067, 0.1018, 0.2686, 0.3193, -0.2189, -0.02206, 0.3132, 0.1971, 0.3545, 0.11554, -0.2764, -0.2242,
            -0.2413, -0.3262, 0.2664, 0.313, 0.3564, 0.2795, -0.1752, 0.09357, -0.02611, -0.0708, -0.2725, -0.05093,
            -0.1246, 0.09033, -0.1294, 0.1183, 0.10986, -0.10815, 0.04443, -0.1221, 0.1276, 0.02232, 0.04382, 0.00422,
            0.221, 0.0979, -0.1654, -0.0902, 0.06915, 0.3284, -0.3674, -0.3408, 0.1934, 0.2329, 0.3582, 0.3728,
            -0.3572, 0.2405, 0.0195, 0.324, 0.2458, 0.0354, -0.01779, -0.01183, -0.1886, 0.25, 0.2786, 0.08093,
            0.00802, 0.3215, -0.2227, 0.2493, 0.1625, -0.3105, 0.3425, -0.1458, -0.3276, 0.0136, -0.03415, 0.3389,
            -0.3345, -0.1517, -0.2042, -0.2744, 0.1461, 0.1897, 0.29, -0.00817,
        ]),
        'h': array(T.FLOAT16, [1, 8, 2], [
            0.325, -0.653, 0.604, -0.908, 0.03137, 0.4727, 0.2343, 0.5854, -0.9087, -0.2637, 0.822, 0.2979,
            0.813, -0.00798, 0.985, -0.502,
        ]),
        'i': array(T.FLOAT16, [3, 8], [
            0.581, 0.029, 0.584, -0.766, -0.151, 0.737, 0.645, -0.898, -0.583, 0.712, 0.917, 0.206,
            0.34, 0.179, 0.089, -0.439, 0.493, -0.348, -0.586, -0.587, -0.273, 0.815, -0.554, -0.11,
        ]),
        'j': array(T.FLOAT16, [3, 8], [
            0.439, -0.831, 0.564, -0.544, -0.324, -0.343, 0.886, -0.275, -0.179, -0.681, 0.531, -0.215,
            0.511, -0.634, -0.782, 0.46, 0.469, -0.958, 0.74, 0.225, -0.817, 0.285, 0.674, 0.618,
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
