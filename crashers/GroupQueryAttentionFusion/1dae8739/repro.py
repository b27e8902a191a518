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

TITLE = 'GroupQueryAttentionFusion makes the model fail to run on MatMul, RotaryEmbedding, GroupQueryAttention in float16'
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
            node('MatMul', ['g', 'i'], ['n']),
            node('MatMul', ['h', 'j'], ['o']),
            node('MatMul', ['a', 'k'], ['p']),
            node('RotaryEmbedding', ['n', 'b', 'l', 'm'], ['q'], domain='com.microsoft', num_heads=1),
            node('RotaryEmbedding', ['o', 'b', 'l', 'm'], ['r'], domain='com.microsoft', num_heads=1),
            node('GroupQueryAttention', ['q', 'r', 'p', 'c', 'd', 'e', 'f'], ['s', 't', 'u'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 2]),
            value('b', T.INT64, [1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [1, 1, 2]),
            value('h', T.FLOAT16, [1, 1, 2]),
        ],
        outputs=[
            value('s', T.FLOAT16, [None, None, None]),
            value('t', T.FLOAT16, [None, None, None, None]),
            value('u', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                0.633, 0.185, -0.835, 0.257, 0.083, 0.086, -0.709, 0.36, -0.7, 0.264, -0.724, -0.95,
                -0.491, 0.838, 0.025, -0.745, -0.363, -0.369, -0.183, -0.055, 0.739, 0.279, -0.764, -0.521,
                0.517, -0.645, 0.422, -0.737, -0.409, 0.645, 0.74, -0.328,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                0.066, 0.536, 0.005, -0.203, -0.068, 0.148, 0.907, 0.008, 0.086, 0.513, -0.558, -0.908,
                -0.155, -0.216, -0.284, -0.612, 0.194, 0.048, 0.754, 0.334, 0.848, -0.705, 0.165, 0.341,
                0.126, 0.048, -0.609, -0.583, -0.064, -0.351, 0.101, 0.085,
            ]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                -0.778, 0.172, -0.402, 0.224, 0.697, -0.229, 0.75, 0.7, 0.625, 0.149, 0.642, 0.744,
                -0.642, 0.625, -0.553, -0.934, -0.595, 0.385, -0.783, -0.334, 0.181, 0.948, 0.953, 0.163,
                0.722, -0.216, -0.386, -0.546, 0.737, 0.296, 0.105, 0.007,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 8], [
                0.254, 0.876, 0.321, 0.772, -0.06, 0.326, -0.226, 0.071, 0.084, -0.274, -0.018, 0.973,
                -0.941, -0.445, 0.774, -0.587, -0.442, 0.94, -0.738, 0.266, -0.838, 0.161, -0.18, 0.248,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 8], [
                0.048, 0.424, -0.072, -0.062, 0.376, 0.329, 0.338, -0.493, 0.116, -0.844, 0.143, -0.778,
                0.887, -0.99, 0.322, 0.63, 0.113, 0.094, -0.393, -0.864, -0.701, 0.951, 0.837, 0.402,
            ]), 'm'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 2], [0.532, -1.836]),
        'b': array(T.INT64, [1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            -0.83, -0.72, -1.332, -0.546, 1.178, 0.004, 1.631, -0.405, -1.707, -0.616, -1.761, -1.24,
            0.733, -1.26, -0.239, -1.816, 0.599, -1.363, -0.578, -0.339, -1.729, 1.349, -0.31, -0.24,
            1.814, 1.926, 0.071, -0.044, -1.472, -0.869, -2.0, -1.785,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            1.601, 1.732, -1.38, -0.746, -0.579, -0.471, -0.661, 0.486, 0.168, -1.973, -0.577, 1.977,
            0.668, 0.15, -1.114, -0.181, -1.052, 0.663, 1.603, -0.933, -0.455, 0.343, 1.012, 1.419,
            -0.426, -0.236, -1.034, -1.877, 1.972, -1.995, 0.445, -1.673,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [1, 1, 2], [0.532, -1.836]),
        'h': array(T.FLOAT16, [1, 1, 2], [0.532, -1.836]),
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
