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

TITLE = 'GroupQueryAttentionFusion crashes (SIGABRT) when GQA has head_sink and the rotary is com.microsoft with an offset'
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
            node('MatMul', ['a', 'i'], ['m']),
            node('MatMul', ['a', 'j'], ['n']),
            node('MatMul', ['a', 'k'], ['o']),
            node('RotaryEmbedding', ['m', 'b', 'g', 'h'], ['p'], domain='com.microsoft'),
            node('RotaryEmbedding', ['n', 'b', 'g', 'h'], ['q'], domain='com.microsoft'),
            node('GroupQueryAttention', ['p', 'q', 'o', 'c', 'd', 'e', 'f', '', '', '', '', 'l'], ['r', 's', 't'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1]),
            value('b', T.INT64, [1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [3, 8]),
            value('h', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('t', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.549, -0.606, -0.409, 0.191, -0.288, 0.472, 0.185, -0.586, 0.22, -0.972, -0.777, -0.678,
                -0.293, -0.976, 0.86, -0.521,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.084, 0.702, 0.752, -0.825, 0.483, -0.979, 0.012, -0.989, -0.906, -0.831, 0.265, -0.48,
                0.003, -0.445, -0.792, 0.643,
            ]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.573, -0.075, 0.582, 0.18, 0.839, -0.325, 0.582, 0.079, -0.538, -0.37, -0.362, 0.752,
                -0.026, 0.081, -0.762, -0.724,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [1], [0.038]), 'l'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [-0.809]),
        'b': array(T.INT64, [1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            0.859, 1.388, 1.085, 1.498, -1.444, 0.976, -1.661, -0.585, 1.163, 1.652, 0.437, 1.323,
            1.302, 0.7, -0.086, -0.95, 0.729, 0.631, 1.115, -1.249, -1.152, -1.6, 0.641, -1.507,
            -0.229, 0.504, -0.956, 0.402, 0.176, -1.155, 1.365, -0.58,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.206, -0.533, -0.577, 1.948, 1.676, 1.514, 1.045, -0.059, -1.941, 1.442, -1.812, -1.952,
            -0.312, -0.678, -1.452, 1.628, -1.681, 0.739, -0.371, -0.748, -0.87, -0.658, 1.117, 1.994,
            0.913, -0.871, 1.482, 1.413, 0.532, 1.415, 1.843, -0.942,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [3, 8], [
            -0.888, 0.101, 0.36, 0.192, -0.173, -0.726, 0.91, -0.569, 0.787, -0.733, 0.845, 0.546,
            -0.008, 0.393, 0.847, 0.086, 0.241, -0.898, -0.646, -0.98, -0.909, -0.182, -0.896, 0.047,
        ]),
        'h': array(T.FLOAT16, [3, 8], [
            0.18, 0.624, -0.693, 0.745, -0.177, 0.631, -0.179, -0.809, -0.297, 0.536, 0.677, 0.416,
            0.086, 0.838, -0.857, 0.115, -0.602, 0.066, 0.126, 0.091, 0.617, 0.27, 0.674, -0.928,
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
